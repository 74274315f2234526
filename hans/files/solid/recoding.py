"""Frees files of an archive from their borrowers, which are coded anew.

Each borrower is replaced in one step, by a container that restores to the same bytes and borrows only from
files that stay. So whoever borrows from it in turn needs no change, and a kill at any point costs nothing.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

from hans.core.errors import CorruptDataError, HansError
from hans.core.pending_file import PARTIAL_SUFFIX, PendingFile, sync_folder
from hans.files.container.batches import Options
from hans.files.container.in_place import Container
from hans.files.container.lenders import Shelf
from hans.files.container.records import Kind
from hans.files.container.unpacking import unpack
from hans.files.folders.manifest import Kind as MemberKind
from hans.files.folders.members import fingerprint
from hans.files.io.sources import FileSource
from hans.files.solid.debts import Debts, chain_from, links_in, real
from hans.files.solid.lending import Lending, Naming, name_in_archive
from hans.files.solid.listing import Listing, discard_partials, listed
from hans.files.solid.parts import File


def release(
    debts: Debts, going: set[Path], options: Options, lends: Callable[[Path], bool] = bool
) -> list[Path]:
    """Afterwards nothing that stays borrows from `going`. Returns what was coded anew.

    `lends` limits the files that are looked at, to take their place.
    """
    for path, error in debts.unreadable.items():
        if path not in going:
            raise type(error)(
                f"{error}, so it is not known what it needs: remove it as well, or put it right"
            )
    borrowers = {each for path in going for each in debts.borrowers.get(path, ())} - going
    if not borrowers:
        return []
    if lost := sorted(borrowers & debts.broken()):
        raise CorruptDataError(
            f"{lost[0]} cannot be coded anew, as a file that it needs is missing or damaged"
        )
    unsettled = debts.above(going) | debts.broken()
    names = _with_their_other_names(borrowers)
    for folder in {path.parent for path in borrowers}:
        discard_partials(folder)
    with closing(Shelf()) as shelf:
        heights = _heights(debts.above(borrowers) - borrowers - going - debts.broken(), shelf)
        stored = listed(path for path in debts.containers if path not in unsettled and lends(path))
        recode(names, heights, stored, shelf, options)
    return list(names)


def recode(
    names: dict[Path, list[Path]],
    heights: dict[Path, dict[int, int]],
    stored: list[Path],
    shelf: Shelf,
    options: Options,
    name_for: Naming = name_in_archive,
) -> None:
    """Each container comes with its hard links. Afterwards they borrow only from `stored`, and each other."""
    files = [_anew(path, shelf, heights.get(path, {})) for path in names]
    lending = Lending(files, stored, shelf, options, name_for=name_for)
    for file in lending.order:
        with PendingFile(file.path) as pending:
            lending.write(file, pending, file.path.stat(), shelf.open(file.path).level or "small", options)
            _compare(pending, shelf.open(file.path), options)
            _swap_in(pending, names[file.path])
        shelf.forget(file.path)
        lending.keep(file)


def _swap_in(pending: PendingFile, other_names: list[Path]) -> None:
    """Meanwhile, the manifest accepts both the old container and the new."""
    listing = Listing.around(pending.target)
    member = listing and listing.holder_at(pending.target)
    size, check = mark = fingerprint(pending.path, MemberKind.CONTAINER)
    if listing and member:
        now = fingerprint(pending.target, MemberKind.CONTAINER)
        if member.successor == now:  # from a run that was killed
            member = replace(member, size=now[0], check=now[1])
        listing.update([replace(member, successor=mark)])
    pending.commit(overwrite=True, durable=True)
    for name in other_names:
        link = name.with_name(f".{name.name[:48]}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
        os.link(pending.target, link)
        link.replace(name)
        sync_folder(name.parent)
    if listing and member:
        listing.update([replace(member, size=size, check=check, successor=None)])


def _anew(path: Path, shelf: Shelf, heights: dict[int, int]) -> File:
    return File(path, lambda: nullcontext(shelf.open(path)), heights=heights)


def _with_their_other_names(paths: set[Path]) -> dict[Path, list[Path]]:
    """A manifest's hard links go on sharing one container."""
    names: dict[Path, list[Path]] = {}
    for path in sorted(paths):
        listing = Listing.around(path)
        first, *others = listing.names_of(path) if listing else [path]
        names[first] = others
    return names


def _heights(borrowers: set[Path], shelf: Shelf) -> dict[Path, dict[int, int]]:
    heights: dict[Path, dict[int, int]] = defaultdict(dict)
    for path in borrowers:
        for first in links_in(shelf.open(path)):
            height = 0
            for link in chain_from(first, shelf):
                height += link.kind == Kind.FRAME
                its = heights[real(link.lender)]
                its[link.offset] = max(its.get(link.offset, 0), height)
    return heights


def _compare(pending: PendingFile, original: Container, options: Options) -> None:
    """The old container is the only other copy."""
    position = 0

    def compare(data: memoryview) -> None:
        nonlocal position
        original.fill(position, memoryview(theirs := bytearray(len(data))))
        if theirs != data:
            raise HansError(f"{pending.target} was coded anew, but does not read back, so it was kept")
        position += len(data)

    with FileSource(pending.file, str(pending.target), owned=False) as new:
        new.path = pending.target
        unpack(new, compare, None, options._replace(progress=lambda _: None))
    if position != original.size:
        raise HansError(f"{pending.target} was coded anew, but is cut short, so it was kept")
