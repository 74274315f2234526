"""Compares a compressed folder with its manifest, to find what it can still restore."""

import os
import warnings
from dataclasses import replace
from pathlib import Path

from hans.core.errors import CorruptDataError, HansError, ParameterError
from hans.core.pending_file import is_partial
from hans.files.folders.manifest import FILES, LINKS, Kind, Manifest, Member, read_manifest
from hans.files.folders.members import (
    fingerprint,
    foreign_member,
    listed_above,
    missing_member,
    unfinished,
    unfinished_above,
)
from hans.files.folders.names import (
    MANIFEST,
    UNFINISHED,
    find_entry,
    folded,
    has_litter_name,
    is_litter,
    restored_name,
)
from hans.files.folders.plan import Plan
from hans.files.io.walk import identity
from hans.files.transfer import Action

_MAX_NAMED = 5


class Survey:
    """Containers are identified here, and not read through. Folders within may have their own manifests."""

    def __init__(self, root: Path) -> None:
        self.plan = Plan(Action.DECOMPRESS, root)
        self.missing: list[Path] = []
        self.changed: list[Path] = []
        self.added: list[Path] = []
        self.lost_links: list[Path] = []
        self.unlisted: list[Path] = []  # in folders without a manifest
        self.spares: list[Path] = []  # containers that are not restored, such as links that became copies
        self.has_manifest = False
        self.plan.faults += filter(None, [unfinished_above(root)])
        self._visit(root, "", frozenset(), is_added=False)
        if not self.plan.faults and not find_entry(root, MANIFEST):
            try:
                self._check_part(root, listed_above(root))
            except CorruptDataError as error:
                self.plan.faults.append(error)

    def warn(self) -> None:
        for files, finding in (
            (self.changed, "changed since it was compressed"),
            (self.added, "added since it was compressed"),
            (self.lost_links, "links that are gone, and that restoring makes again"),
            (self.plan.left_out, "not restored, as another member has that name"),
        ):
            if names := self.relative(files):
                more = f" and {len(names) - _MAX_NAMED} more" * (len(names) > _MAX_NAMED)
                warnings.warn(
                    f"{self.plan.root}: {finding}: {', '.join(names[:_MAX_NAMED])}{more}", stacklevel=2
                )

    def relative(self, files: list[Path]) -> list[str]:
        return [file.relative_to(self.plan.root).as_posix() for file in files]

    def _visit(self, folder: Path, prefix: str, ancestors: frozenset[Path], is_added: bool) -> None:
        if (real := folder.resolve()) in ancestors:
            raise ParameterError(f"{folder} is a link to a folder that holds it")
        manifest, fault = None, unfinished(folder)
        try:
            manifest = None if fault else read_manifest(folder)
        except CorruptDataError as error:
            fault = error
        self.plan.faults += [fault] if fault else []
        self.has_manifest |= bool(manifest)
        ours = {find_entry(folder, MANIFEST), find_entry(folder, UNFINISHED)} if manifest or fault else set()
        found, others = locate(folder, manifest or Manifest(()))
        if manifest:
            self._take_listed(folder, prefix, manifest, found)
        is_added |= bool(manifest)
        for name, path in others:
            is_ours = path in ours or (is_partial(path.name) and (is_added or fault or path.is_dir()))
            # Without a manifest, litter may be the original's own, unless it passes for a container.
            if not is_ours and not (is_litter(path) and (is_added or restored_name(path.name))):
                self._take_unlisted(path, prefix + name, ancestors | {real}, is_added)

    def _check_part(self, root: Path, listed: dict[str, Member] | None) -> None:
        """Against the manifest of the folder that `root` is a part of, if it is one."""
        if listed is None:
            return
        known = {find_entry(root, stored) for stored in listed}
        self.added += (path for path in self.unlisted if path not in known and not is_litter(path))
        self.has_manifest, self.unlisted = True, []
        for stored, holder in listed.items():
            if holder.kind is Kind.FOLDER or _is_dispensable(holder):
                continue
            if not (path := find_entry(root, stored)) or not path.is_file():
                self.missing.append(root / stored)
                self.plan.faults.append(missing_member(root / stored))
            elif not (mark := _mark(path, holder.kind)) or holder.is_matched_by(mark):
                continue
            elif holder.kind is Kind.CONTAINER:
                self.plan.faults.append(foreign_member(path))
            else:
                self.changed.append(path)

    def _take_unlisted(self, path: Path, name: str, ancestors: frozenset[Path], is_added: bool) -> None:
        if not path.is_dir() and not path.is_file():
            raise ParameterError(
                f"{path} is {'neither a file nor a folder' if path.exists() else 'a broken link'}"
            )
        is_container = path.is_file() and restored_name(path.name)
        name = str(restored_name(name)) if is_container else name
        if name in self.plan.manifest.members:
            self.plan.left_out.append(path)
            self.spares += [path] if is_container else []
        elif path.is_dir():
            self.plan.add(Member(Kind.FOLDER, name), path)
            self._visit(path, f"{name}/", ancestors, is_added)
        else:
            self.plan.watch(path)
            self.plan.add(Member(Kind.CONTAINER if is_container else Kind.COPY, name), path)
            (self.added if is_added else self.unlisted).append(path)

    def _take_listed(self, folder: Path, prefix: str, manifest: Manifest, found: dict[str, Path]) -> None:
        marks: dict[str, tuple[int, int] | None] = {}  # of the files that will be restored
        for member in sorted(manifest.members.values(), key=_holders_first):
            path, holder = found.get(member.name), manifest.holder(member)
            name, stored = prefix + member.name, folder / manifest.stored_name(member)
            if member.kind is Kind.FOLDER:
                if not path:  # git keeps no empty folder; what it held is missed by name
                    path = folder
                self.plan.add(Member(Kind.FOLDER, name), path)
                continue
            if member.kind in LINKS:
                is_there = bool(path and path.exists() and not _is_link_as_text(path, manifest, member))
                if holder.kind is Kind.FOLDER and not is_there and stored.is_dir():
                    continue  # a copy followed the link, so its files count as added
                is_whole = holder.kind is Kind.FOLDER or prefix + member.target in self.plan.manifest.members
                if is_whole and (not is_there or self._repeats(path, found.get(holder.name), holder, marks)):
                    self.lost_links += [] if is_there else [stored]
                    self.plan.add(Member(member.kind, name, target=prefix + member.target))
                    continue
                path = path if is_there else None
            if path and path.is_file():
                self.plan.watch(path)
                marks[member.name] = mark = _mark(path, holder.kind)
                self._take_file(replace(holder, name=name), path, mark)
            elif not _is_dispensable(member):
                self.missing.append(stored)
                self.plan.faults.append(missing_member(stored))

    def _take_file(self, member: Member, path: Path, mark: tuple[int, int] | None) -> None:
        if mark and not member.is_matched_by(mark):
            if member.kind is Kind.CONTAINER:
                self.plan.faults.append(foreign_member(path))
                self.spares.append(path)
                return
            self.changed += [] if _is_dispensable(member) else [path]
        self.plan.add(member, path)

    def _repeats(
        self,
        path: Path | None,
        original: Path | None,
        holder: Member,
        marks: dict[str, tuple[int, int] | None],
    ) -> bool:
        """Whether what stands in a link's place has the contents that the link would have."""
        if holder.kind is Kind.FOLDER:
            return True
        if not path or not original or not path.is_file() or not original.is_file():
            return False
        if identity(path) == identity(original):
            return True
        mark = _mark(path, holder.kind)
        is_same = bool(mark) and mark == marks.get(holder.name)
        self.spares += [path] if is_same and holder.kind is Kind.CONTAINER else []
        return is_same


def locate(root: Path, manifest: Manifest) -> tuple[dict[str, Path], list[tuple[str, Path]]]:
    """Where each member is, in any spelling; and the other entries, each with the name that it would have."""
    children: dict[str, dict[str, Member]] = {"": {}}
    for member in manifest.members.values():
        parent, _, stored = manifest.stored_name(member).rpartition("/")
        children[parent][stored] = member
        if member.kind is Kind.FOLDER:
            children[member.name] = {}
    found, others = {"": root}, []
    for parent, listed in children.items():
        if parent not in found:
            continue
        entries = sorted(os.listdir(found[parent]))
        absent = {folded(stored): listed[stored] for stored in listed.keys() - set(entries)}
        for entry in entries:
            path, match = found[parent] / entry, listed.get(entry) or absent.pop(folded(entry), None)
            if match and _can_be(path, match, manifest):
                found[match.name] = path
            else:
                others.append((f"{parent}/{entry}" if parent else entry, path))
    del found[""]
    return found, others


def _can_be(path: Path, member: Member, manifest: Manifest) -> bool:
    if manifest.holder(member).kind in FILES:
        return not path.is_dir()
    return path.is_dir() if member.kind is Kind.FOLDER else path.is_symlink() or path.is_file()


def _holders_first(member: Member) -> int:
    return {Kind.HARD_LINK: 1, Kind.LINK: 2}.get(member.kind, 0)


def _mark(path: Path, kind: Kind) -> tuple[int, int] | None:
    """None for a damaged container, of which reading it will say more."""
    try:
        return fingerprint(path, kind)
    except HansError:
        return None


def _is_link_as_text(path: Path, manifest: Manifest, link: Member) -> bool:
    """Where there are no links, git writes a file that holds the link's text."""
    target = manifest.stored_name(manifest.members[link.target])
    text = os.fsencode(os.path.relpath(target, os.path.dirname(link.name) or "."))
    return path.is_file() and path.stat().st_size == len(text) and path.read_bytes() == text


def _is_dispensable(member: Member) -> bool:
    """macOS rewrites and removes its own files as it likes."""
    name = os.path.basename(member.name)
    return has_litter_name(name) and (member.kind is Kind.COPY or bool(restored_name(name)))
