"""Takes members out of a solid archive."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path

from hans.core.errors import ParameterError
from hans.core.pending_file import PARTIAL_SUFFIX, sync_folder
from hans.files.container.batches import Options
from hans.files.container.records import SUFFIX
from hans.files.folders.claiming import discard, locked
from hans.files.folders.manifest import read_manifest
from hans.files.folders.members import unfinished
from hans.files.folders.names import MANIFEST, UNFINISHED, folded, restored_name
from hans.files.io.roots import roots_of
from hans.files.io.spelling import as_on_disk
from hans.files.io.suffixes import SOLID_MARK
from hans.files.solid.debts import Debts, containers_under, real
from hans.files.solid.listing import Listing, discard_partials
from hans.files.solid.recoding import release


def remove_members(
    archive: Path, names: Iterable[str], options: Options, lends: Callable[[Path], bool] = bool
) -> list[Path]:
    """Returns the files that were coded anew. A member may be one that has been deleted by hand."""
    os.stat(archive)
    archive = real(archive)
    if not archive.is_dir() or not (roots := roots_of(archive / "_")):
        raise ParameterError(f"{archive} is no compressed folder")
    outermost = roots[-1]
    paths = [_locate(as_on_disk(outermost, archive), name) for name in names]
    with ExitStack() as cleanup:
        for root in dict.fromkeys([*roots, *(root for path in paths for root in roots_of(path))]):
            cleanup.enter_context(locked(root, root))
        listings: dict[Path, Listing] = {}
        dropped: dict[Path, set[str]] = defaultdict(set)
        for path in paths:
            listing = Listing.around(path)
            if listing and (error := unfinished(listing.root)):
                raise error
            if listing and (member := listing.member_at(path)):
                listings[listing.root] = listing
                within = (name for name in listing.manifest.members if name.startswith(f"{member.name}/"))
                dropped[listing.root] |= {member.name, *within}
            elif not os.path.lexists(path):
                raise ParameterError(f"{archive} has no member {path.relative_to(archive)}")
        for root, listing in listings.items():  # to refuse before any work is done
            listing.without(dropped[root])
        debts = Debts(containers_under(outermost))
        going = {file for file in debts.containers if any(file.is_relative_to(path) for path in paths)}
        recoded = release(debts, going, options, lends)
        for root, listing in listings.items():
            listing.manifest = read_manifest(root) or listing.manifest
            listing.write(listing.without(dropped[root]))
            discard_partials(root)
        for folder in {path.parent for path in paths if path.parent.is_dir()}:
            discard_partials(folder)
        _delete(paths, debts, going)
    return recoded


def _locate(archive: Path, name: str) -> Path:
    """By its name in the original, or as it is stored. Never a namesake in its stead, nor through a link."""
    relative = Path(name)
    if relative.is_absolute() or ".." in relative.parts or not relative.parts:
        raise ParameterError(f"{name} is no path within {archive}")
    stored, packed = _entry(archive, str(relative)), _entry(archive, f"{relative}{SUFFIX}")
    if packed and (packed.is_dir() or (stored and stored.is_dir())):  # `a` and `a.hans` are unrelated
        packed = None
    if stored and packed and restored_name(stored.name):
        raise ParameterError(f"{name} may mean two members: say {restored_name(name)}, or {name}{SUFFIX}")
    path = packed or stored or archive / relative
    if folded(path.name) in (MANIFEST, UNFINISHED) or (
        folded(path.name) == SOLID_MARK and not Listing.around(path)
    ):
        raise ParameterError(f"{name} is no member, but part of the archive itself")
    if real(path.parent) != path.parent:
        raise ParameterError(f"{name} lies behind a link: name it by the folder that holds it")
    return path


def _entry(archive: Path, stored: str) -> Path | None:
    """What has this name on disk. Or else in the manifest, for a copy may have respelt it, or it is gone."""
    if os.path.lexists(path := archive / stored):
        return as_on_disk(archive, path)
    if not (listing := Listing.around(path)):
        return None
    member = listing.member_at(path)
    is_listed = member and listing.root / listing.manifest.stored_name(member) == path
    return listing.path_of(member) if member and is_listed else None


def _delete(paths: list[Path], debts: Debts, going: set[Path]) -> None:
    """Borrowers go first, and a folder goes in one step, so that a kill leaves nothing that is broken."""

    def borrowers(path: Path) -> int:
        return len(debts.above(file for file in going if file.is_relative_to(path)))

    for path in sorted(paths, key=borrowers):
        if os.path.lexists(path):
            hidden = path.with_name(f".{path.name[:48]}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
            path.rename(hidden)
            sync_folder(path.parent)
            discard(hidden)
