"""A compressed folder's manifest, changed a few members at a time."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from hans.core.errors import ParameterError
from hans.core.pending_file import PARTIAL_SUFFIX, PendingFile
from hans.files.folders.claiming import discard
from hans.files.folders.manifest import FILES, Kind, Manifest, Member, read_manifest
from hans.files.folders.members import listed_as
from hans.files.folders.names import MANIFEST, find_entry
from hans.files.io.roots import roots_of

_LEFTOVER = re.compile(rf"\..*\.[0-9a-f]{{8}}{re.escape(PARTIAL_SUFFIX)}", re.DOTALL)


class Listing:
    def __init__(self, root: Path, manifest: Manifest) -> None:
        self.root, self.manifest = root, manifest

    @classmethod
    def around(cls, path: Path) -> "Listing | None":
        """That of the nearest compressed folder above a real path."""
        roots = roots_of(path)
        manifest = read_manifest(roots[0]) if roots else None
        return cls(roots[0], manifest) if manifest else None

    def member_at(self, path: Path) -> Member | None:
        """In any spelling, unless the member is another entry than this."""
        member = listed_as(self.manifest, path.relative_to(self.root).as_posix())
        if not member or self.root / self.manifest.stored_name(member) == path:
            return member
        return member if _is_same_entry(self.path_of(member), path) else None

    def holder_at(self, path: Path) -> Member | None:
        member = self.member_at(path)
        return member and self.manifest.holder(member)

    def path_of(self, member: Member) -> Path:
        name = self.manifest.stored_name(member)
        if not (path := find_entry(self.root, name)) or path == self.root / name:
            return self.root / name
        other = listed_as(self.manifest, path.relative_to(self.root).as_posix())
        is_taken = other and self.root / self.manifest.stored_name(other) == path
        return self.root / name if is_taken else path

    def names_of(self, path: Path) -> list[Path]:
        """The files on disk that are listed as one with this, its holder first."""
        if not (holder := self.holder_at(path)):
            return [path]
        links = [m for m in self.manifest.members.values() if m.target and self.manifest.holder(m) == holder]
        paths = map(self.path_of, [holder, *links])
        return [each for each in paths if each.is_file() and not each.is_symlink()] or [path]

    def update(self, members: Iterable[Member]) -> None:
        self.write((self.manifest.members | {member.name: member for member in members}).values())

    def write(self, members: Iterable[Member]) -> None:
        manifest = Manifest(members)
        with PendingFile(find_entry(self.root, MANIFEST) or self.root / MANIFEST) as pending:
            pending.file.write(manifest.as_bytes())
            pending.commit(overwrite=True, durable=True)
        self.manifest = manifest

    def without(self, names: set[str]) -> list[Member]:
        """A file that goes hands its contents to the first of its hard links that stays."""
        members = []
        heirs: dict[str, str] = {}
        for member in self.manifest.members.values():
            if member.name in names:
                continue
            if member.target in heirs:
                member = replace(member, target=heirs[member.target])
            elif member.target in names:
                target = self.manifest.members[member.target]
                if member.kind is Kind.LINK or target.kind not in FILES or not self.path_of(member).is_file():
                    raise ParameterError(
                        f"{member.name} is a link to {member.target}, and would lead nowhere: remove both"
                    )
                heirs[member.target], member = member.name, replace(target, name=member.name)
            members.append(member)
        return members


def listed(paths: Iterable[Path]) -> list[Path]:
    """Those that are members. A stray file must not lend, since nobody expects it to be needed."""
    listings: dict[Path, Listing | None] = {}
    members = []
    for path in paths:
        for root in roots_of(path)[:1]:
            if root not in listings:
                listings[root] = Listing.around(path)
            if (listing := listings[root]) and listing.member_at(path):
                members.append(path)
    return members


def discard_partials(folder: Path) -> None:
    """What a killed run left there. The caller holds the archive's lock."""
    for path in [path for path in folder.iterdir() if _LEFTOVER.fullmatch(path.name)]:
        if (listing := Listing.around(path)) and not listing.member_at(path):
            discard(path)


def _is_same_entry(first: Path, second: Path) -> bool:
    try:
        return os.path.samestat(first.lstat(), second.lstat())
    except OSError:
        return False
