"""Takes members out of a solid archive."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from hans.core.errors import ParameterError
from hans.core.pending_file import PARTIAL_SUFFIX, sync_folder
from hans.files.container.batches import Options
from hans.files.container.records import SUFFIX
from hans.files.folders.claiming import discard
from hans.files.folders.manifest import read_manifest
from hans.files.folders.members import unfinished
from hans.files.folders.names import MANIFEST, UNFINISHED, find_entry, folded
from hans.files.io.roots import roots_of
from hans.files.io.suffixes import SOLID_MARK
from hans.files.solid.debts import Debts, containers_under, real
from hans.files.solid.holding import held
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
    paths = [_locate(archive, name) for name in names]
    outermost = roots[-1]
    with held(dict.fromkeys([*roots, *(root for path in paths for root in roots_of(path))])):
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
    """By its name in the original, or as it is stored. It is found in any spelling, and through no link."""
    relative = Path(name)
    if relative.is_absolute() or ".." in relative.parts or not relative.parts:
        raise ParameterError(f"{name} is no path within {archive}")
    if folded(relative.name) in (UNFINISHED, SOLID_MARK) and not Listing.around(archive / relative):
        raise ParameterError(f"{name} is no member, but part of the archive itself")
    for spelling in (f"{relative}{SUFFIX}", str(relative)):
        if (path := find_entry(archive, spelling)) and folded(path.name) != MANIFEST:
            if real(path.parent) != path.parent:
                raise ParameterError(f"{name} lies behind a link: name it by the folder that holds it")
            return path
    listing, packed = Listing.around(archive / relative), archive / f"{relative}{SUFFIX}"
    if listing and listing.member_at(packed):
        return packed
    if folded(relative.name) == MANIFEST:
        raise ParameterError(f"{name} is no member, but part of the archive itself")
    return archive / relative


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
