"""Writes new files so that they borrow from each other, and from those that are stored already."""

import os
from collections.abc import Callable, Hashable, Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from hans.core.errors import HansError
from hans.core.pending_file import PendingFile
from hans.files.container.batches import Options
from hans.files.container.lenders import Shelf, read_spot
from hans.files.container.loans import Loan, Loans, Spot, is_lender_name, parse_key
from hans.files.container.records import Kind
from hans.files.io.roots import roots_of
from hans.files.io.sources import Source, open_source
from hans.files.io.walk import identity
from hans.files.solid.costs import estimate_costs
from hans.files.solid.debts import chain_from, link_of
from hans.files.solid.kinship import find_relatives
from hans.files.solid.offers import Offer, Use, accept, bases_for, offer
from hans.files.solid.parts import Content, Costs, File, Part, find_parts, take_samples
from hans.files.solid.ranks import choose_ranks
from hans.files.solid.smallest import level_for_deltas, pack_smallest
from hans.files.solid.twins import group_twins

if TYPE_CHECKING:
    from hans.files.solid.predictors import Predictors

Naming = Callable[[Path, Path], str | None]  # a lender's name for a borrower; None if it is out of reach

MAX_DEPTH = 1  # deltas that reading a tensor may take. With two, it can take four times a plain read


def name_in_archive(lender: Path, borrower: Path) -> str | None:
    """A compressed folder that lies within an archive is another archive, which knows of no borrowers."""
    root = next((root for root in roots_of(borrower) if root in roots_of(lender)), None)
    return lender.relative_to(root).as_posix() if root else None


def new_file(source: Path, container: Path) -> File:
    return File(container, lambda: open_source(source))


class Lending:
    """Bases are always read from their containers, so a source that changes cannot spoil another file.

    `stored` are containers that may lend, and one that cannot be read is passed over.
    """

    def __init__(
        self,
        new: list[File],
        stored: Iterable[Path],
        shelf: Shelf,
        options: Options,
        *,
        name_for: Naming = name_in_archive,
        borrowers: dict[Path, int] | None = None,
    ) -> None:
        self._shelf, self._name_for = shelf, name_for
        self._depths: dict[Part, int] = {}  # of the stored parts that hold their own bytes
        self._repeats: dict[Part, tuple[Hashable, int]] = {}  # and where those of the others are
        files = []
        for path in stored:
            with suppress(HansError, OSError, UnicodeDecodeError):
                files.append(self._stored_file(path, (borrowers or {}).get(path, 0)))
        for file in new:
            with file.original() as source:
                file.parts = find_parts(file, source)
                take_samples(file.parts, source)
        self._parts = [part for file in [*files, *new] for part in file.parts if part not in self._repeats]
        contents = group_twins(self._parts, options.threads)
        self._note_stored()
        costs = estimate_costs(find_relatives(contents))
        self._examples = {content.costs: content for content in contents}
        tops = {file: max(MAX_DEPTH - max(file.heights.values(), default=0), 0) for file in new}
        self._ranks = choose_ranks(tops, costs, self._depth_of)
        self._predictors: Predictors | None = None
        self.order = sorted(new, key=self._turn)

    def write_like(
        self, file: File, status: os.stat_result, level: str, options: Options, overwrite: bool = True
    ) -> None:
        """Into its place, with the permissions and the time of its source."""
        with PendingFile(file.path, status.st_mode & 0o777) as pending:
            self.write(file, pending, status, level, options)
            pending.commit(overwrite=overwrite, durable=True)

    def write(
        self, file: File, pending: PendingFile, status: os.stat_result, level: str, options: Options
    ) -> None:
        """Files are written in `order`, and `keep` follows once one is in its place for good."""
        with file.original() as source:
            accepted = accept({part: self._offers(part, source) for part in file.parts})
            names = {
                lender: name
                for lender in dict.fromkeys(each.holder.file for each in accepted.values())
                if (name := self._name_for(lender.path, file.path)) and is_lender_name(name)
            }
            accepted = {part: each for part, each in accepted.items() if each.holder.file in names}
            reader = _Reader({name: lender.path for lender, name in names.items()}, self._shelf)
            loans = Loans(reader, {}, {}, {})
            for part, each in accepted.items():
                kept = {Use.REPEAT: loans.repeats, Use.BASE: loans.bases, Use.WEIGHTS: loans.weights}
                kept[each.use][part.block.offset] = _loan(part, each, names[each.holder.file])
            deltas = [part.block for part, each in accepted.items() if each.use is Use.BASE]
            loans = loans._replace(level=level_for_deltas(source, deltas, loans, level))
            has_borrowed = pack_smallest(source, pending.file, loans, level, options)
        for part in file.parts:
            self._depths[part] = accepted[part].depth if has_borrowed and part in accepted else 0
        file.is_written = True
        pending.file.flush()
        with suppress(OSError):
            os.utime(pending.path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def keep(self, file: File) -> None:
        """Later files may borrow from it."""
        for part in file.parts:
            if not part.content.holder:
                part.content.holder, part.content.depth = part, self._depths[part]

    def _stored_file(self, path: Path, borrowers: int) -> File:
        container = self._shelf.open(path)
        file = File(path, lambda: nullcontext(container), True, borrowers=borrowers)
        for part in find_parts(file, container):
            record = container.record_at(part.block.offset)
            chain = list(chain_from(link_of(container, record), self._shelf))
            if record.kind == Kind.REPEAT and chain:
                self._repeats[part] = identity(chain[0].lender), chain[0].offset
            elif record.kind == Kind.COPY:
                continue
            else:
                self._depths[part] = sum(link.kind != Kind.REPEAT for link in chain)
            file.parts.append(part)
        take_samples([part for part in file.parts if part in self._depths], container)
        return file

    def _note_stored(self) -> None:
        stored = [part for part in self._parts if part.file.is_stored]
        for part in stored:
            if not part.content.holder or self._depths[part] < part.content.depth:
                part.content.holder, part.content.depth = part, self._depths[part]
        identities = {file: identity(file.path) for file in {part.file for part in stored}}
        places = {(identities[part.file], part.block.offset): part for part in stored}
        for part, place in self._repeats.items():  # only their names are of use
            if place in places:
                part.content = places[place].content
                self._parts.append(part)

    def _depth_of(self, costs: Costs, file: File) -> int:
        return self._examples[costs].relatives[file].depth

    def _turn(self, file: File) -> tuple[bool, int, int]:
        """Quantised files come last, the most precise first, to be predicted from what came before."""
        quantised = sum(part.block.nbytes for part in file.parts if part.block.declared)
        return quantised > 0, self._ranks[file], -quantised

    def _offers(self, part: Part, source: Source) -> list[Offer]:
        content: Content = part.content
        # What others borrow stays where it is, or their way to it would grow with each removal.
        if content.holder and part.block.offset not in part.file.heights:
            return [offer(Use.REPEAT, part, content, 0)]
        offers = list(bases_for(part, self._ranks[part.file]))
        if part.block.declared:
            from hans.files.solid.predictors import Predictors  # only such files need its kernel

            if not self._predictors:
                self._predictors = Predictors(self._parts, lambda file: self._shelf.open(file.path))
            # Blocks that nothing stands on may go one deeper, so as always to reach their original.
            most = self._ranks[part.file] - 1 if part.block.offset in part.file.heights else MAX_DEPTH
            found = self._predictors.offers(part, source, most)
            offers += (offer(Use.WEIGHTS, part, weights, share, label) for weights, label, share in found)
        return offers


class _Reader:
    """The lenders of a file that is not in its place yet."""

    def __init__(self, paths: dict[str, Path], shelf: Shelf) -> None:
        self._paths, self._shelf = paths, shelf

    def read_into(self, name: str, offset: int, buffer: memoryview) -> None:
        spot = parse_key(name)
        assert spot
        read_spot(self._shelf.open(self._paths[spot.lender]), spot, offset, buffer)


def _loan(part: Part, accepted: Offer, lender: str) -> Loan:
    theirs, dtype = accepted.holder.block, part.block.dtype
    if accepted.use is not Use.BASE or theirs.dtype == dtype:
        return Loan(Spot(lender, theirs.offset), theirs.nbytes, accepted.label)
    return Loan(Spot(lender, theirs.offset, (theirs.dtype, dtype)), accepted.holder.count * dtype.itemsize)
