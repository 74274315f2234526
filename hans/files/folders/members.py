"""Finds single members of a folder, and checks them against its manifest without reading them through."""

import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

from hans.codec import checksum
from hans.core.errors import CorruptDataError, HansError
from hans.files.container import records
from hans.files.container.index import find_index_record
from hans.files.folders.manifest import Kind, Manifest, Member, read_manifest
from hans.files.folders.names import MANIFEST, UNFINISHED, find_entry, folded, is_litter, restored_name
from hans.files.io.sources import open_source

_MAX_FAULTS = 20  # in one message


def fingerprint(file: Path, kind: Kind) -> tuple[int, int]:
    """A member's size and check. A container's check is that of its index, which covers every record."""
    with open_source(file) as source:
        size, check = source.size or 0, 0
        if kind is Kind.COPY:
            for piece in source.pieces(0, size):
                check = checksum(piece, check)
            return size, check
        return size, find_index_record(source, records.read_flags(source)).content


def unfinished(folder: Path) -> CorruptDataError | None:
    if mark := find_entry(folder, UNFINISHED):
        return CorruptDataError(
            f"{folder} is unfinished: repeat the command that wrote it, "
            f"or remove {mark.name} to take it as it is"
        )
    return None


def unfinished_above(folder: Path) -> CorruptDataError | None:
    """A part of a compressed folder is no more finished than the whole."""
    parents = (parent for parent in folder.resolve().parents if restored_name(parent.name))
    return next(filter(None, map(unfinished, parents)), None)


def missing_member(file: Path) -> CorruptDataError:
    return CorruptDataError(f"{file} is missing, though the folder's manifest lists it")


def foreign_member(file: Path) -> CorruptDataError:
    return CorruptDataError(
        f"{file} is not the file that the folder's manifest lists; if that is meant, remove {MANIFEST}"
    )


def joined(faults: list[HansError], *remarks: str) -> HansError:
    """One error, of the first one's type."""
    more = [f"and {len(faults) - _MAX_FAULTS} more"] if len(faults) > _MAX_FAULTS else []
    return type(faults[0])("; ".join([*map(str, faults[:_MAX_FAULTS]), *more, *remarks]))


def find_member(folder: Path, name: str) -> Path | None:
    """The file that holds the original `name`, compressed or else plain, whatever its case or link."""
    for stored in (name + records.SUFFIX, name):
        if (file := find_entry(folder, stored)) and file.is_file():
            return file
    for root, manifest, prefix in _manifests(folder):  # a copy may have dropped the links
        member = _lookup(manifest, prefix + name)
        file = find_entry(root, manifest.stored_name(manifest.holder(member))) if member else None
        if file and file.is_file():
            return folder / os.path.relpath(file, folder.resolve())
    return None


def is_listed(folder: Path, name: str) -> bool:
    """Whether a manifest says that the folder had the original `name`, be it there now or not."""
    return any(_lookup(manifest, prefix + name) for _, manifest, prefix in _manifests(folder))


def listed_above(folder: Path) -> dict[str, Member] | None:
    """For a part of a compressed folder: each stored name under it, with the file or folder that it means."""
    for _, manifest, way in _manifests(folder):
        if way and (part := _lookup(manifest, way.removesuffix("/"))):
            prefix = f"{manifest.holder(part).name}/"
            return {
                manifest.stored_name(member).removeprefix(prefix): manifest.holder(member)
                for member in manifest.members.values()
                if member.name.startswith(prefix)
            }
    return None


def check_members(folder: Path, names: Iterable[str]) -> None:
    """Raises if the folder is unfinished, or one of these files is missing or is not the listed container.

    Names are relative, as on disk. A file that was added, or a plain one that was edited, gives a warning.
    The manifest may be that of a folder further up. Without one, only that the files exist is checked.
    """
    if error := unfinished(folder) or unfinished_above(folder):
        raise error
    root, manifest, prefix = next(_manifests(folder), (folder, None, ""))
    for name in names:
        file = find_entry(folder, name) or folder / name
        member = manifest and listed_as(manifest, os.path.normpath(prefix + name))
        if not file.is_file():
            raise missing_member(file) if member else CorruptDataError(f"{file} is missing")
        if manifest and member:
            _check(file, manifest.holder(member))
        elif manifest and not is_litter(file) and folded(name) != MANIFEST:
            warnings.warn(f"{file} was added after {root} was compressed", stacklevel=2)


def _check(file: Path, member: Member) -> None:
    if member.kind is Kind.FOLDER or not member.is_matched_by(fingerprint(file, member.kind)):
        if member.kind is not Kind.COPY:
            raise foreign_member(file)
        warnings.warn(f"{file} was changed after its folder was compressed", stacklevel=3)


def _manifests(folder: Path) -> Iterator[tuple[Path, Manifest, str]]:
    """The folder's manifest, and those above that list it; each with its own folder and the way down."""
    real = folder.resolve()
    if manifest := read_manifest(folder):
        yield real, manifest, ""
    for root in real.parents:
        if os.access(root / MANIFEST, os.R_OK) or restored_name(root.name):
            way = real.relative_to(root).as_posix()
            if (manifest := read_manifest(root)) and _lookup(manifest, way):
                yield root, manifest, f"{way}/"


def listed_as(manifest: Manifest, stored: str) -> Member | None:
    for name in filter(None, (restored_name(stored), stored)):
        member = _lookup(manifest, name)
        if member and (manifest.holder(member).kind is Kind.CONTAINER) == (name != stored):
            return member
    return None


def _lookup(manifest: Manifest, name: str) -> Member | None:
    """Follows links to folders on the way."""
    member, parent = None, ""
    for part in name.split("/"):
        if not (member := manifest.members.get(parent + part) or manifest.by_fold.get(folded(parent + part))):
            return None
        parent = f"{manifest.holder(member).name}/"
    return member
