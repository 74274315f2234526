"""Writes a container, in one forward pass."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise
from operator import itemgetter

from hans.codec import checksum
from hans.core.pool import run_tasks
from hans.core.view import TensorView, view_of
from hans.files import formats
from hans.files.container import coding, records
from hans.files.container._runs import write_frames
from hans.files.container.base import Base
from hans.files.container.batches import MAX_BATCH_RECORDS, Batches, Options
from hans.files.container.guards import check_input
from hans.files.container.index import Index, pack_index
from hans.files.container.loans import BaseReader, Loans
from hans.files.container.pieces import Piece, Plan
from hans.files.container.records import Entry
from hans.files.formats.contents import Contents
from hans.files.io.changes import Witness, changed, check_unchanged
from hans.files.io.outputs import Write
from hans.files.io.sources import PipeSource, Source, new_buffer


@dataclass(slots=True)
class _Job:
    """A run of pieces that each become a frame, or one other piece."""

    pieces: list[Piece]
    data: memoryview
    records: memoryview  # room for them at first, then the records themselves
    entries: Sequence[Entry] = ()
    checksum: int = 0  # of the data, if it is a copy or has one


def pack(
    source: Source,
    write: Write,
    level: str,
    base: Base | None,
    place: str,
    options: Options,
    contents: Contents | None = None,
    loans: Loans | None = None,
) -> None:
    """`place` is the source's path within its folder, which helps to find its tensors in a base.

    `contents` is for a source whose header cannot change. `loans` take the place of a base.
    """
    witness = Witness(source)
    index = Index(contents or formats.read_contents(witness), [], [], [])
    check_input(source, index.contents, base)
    plan = Plan(source, index.contents, base, place, level, loans)
    reader = loans.reader if loans else base
    if loans:
        index = index._replace(lenders=tuple(loans.lenders()), level=level)
    if isinstance(source, PipeSource):
        source.stop_remembering()
    if base and plan.has_blocks and not plan.has_base:
        warnings.warn(
            f"{source.name}: no tensor has its name and dtype in the base {base.name}", stacklevel=2
        )
    flags = records.HAS_COPIES * plan.has_copies | records.HAS_BASE * plan.has_base
    flags |= records.HAS_LONG_NOTES * plan.has_long_notes | records.HAS_BLOCKS * plan.has_quantised
    flags |= records.HAS_LENDERS * bool(index.lenders)
    write(memoryview(records.preamble(flags)))
    pieces = iter(plan)
    repeated: dict[int, int] = {}
    with Batches(write, options.threads) as batches:
        while jobs := _next_batch(source, pieces, batches):
            run_tasks(partial(_encode, source, jobs, level, reader), len(jobs), options.threads)
            size = sum(len(job.data) for job in jobs)
            witness.compare(jobs[0].pieces[0].offset, batches.input[:size])
            if plan.has_copies:
                _check_copies(source, jobs, repeated)
            batches.send([job.records for job in jobs])
            for job in jobs:
                index.extend(job.entries)
            options.progress(size)
    check_unchanged(source)
    if base and plan.has_base:
        base.check_unchanged()
        index = index._replace(base=base.hint)
    index.contents.fit_to(sum(index.sizes))
    if index.contents.is_suspect:
        warnings.warn(f"{source.name}: {index.contents.problem}", stacklevel=2)
    write(memoryview(pack_index(index, records.PREAMBLE.size + sum(index.lengths), source.name)))


def _next_batch(source: Source, pieces: Iterator[Piece], batches: Batches) -> list[_Job]:
    """A pipe is read here, in order; other sources are read by the workers."""
    runs: list[list[Piece]] = []
    starts: list[tuple[int, int]] = []  # of each run, in the input and in the output
    taken = used = run_end = 0
    for piece in islice(pieces, MAX_BATCH_RECORDS):
        if source.size is None:
            size = source.read_into(piece.offset, batches.input[taken : taken + piece.size])
        else:
            size = source.size - piece.offset
        if size <= 0:
            break
        if size < piece.size:
            piece = replace(piece, size=size, shape=(), quantised=None)
        is_alone = piece.is_unparsed or piece.is_repeated or piece.copy_of is not None or piece.quantised
        if is_alone or piece.repeats or taken + piece.size > run_end:
            runs.append([])
            starts.append((taken, used))
            run_end = 0 if is_alone or piece.repeats else taken + records.RUN
        runs[-1].append(piece)
        taken, used = taken + piece.size, used + coding.room_for(piece)
        if used >= batches.limit:
            break
    return [
        _Job(run, batches.input[start[0] : end[0]], batches.output[start[1] : end[1]])
        for run, (start, end) in zip(runs, pairwise([*starts, (taken, used)]), strict=True)
    ]


def _encode(
    source: Source, jobs: list[_Job], level: str, base: BaseReader | None, task: int, _worker: int
) -> None:
    job = jobs[task]
    first, data = job.pieces[0], job.data
    if source.size is not None and source.read_into(first.offset, data) < len(data):
        raise changed(source)
    if first.is_repeated or first.copy_of is not None:
        job.checksum = checksum(data)
    if base and first.repeats and (entry := coding.write_repeat(first, data, base, job.records)):
        job.entries = [entry]
    elif first.is_unparsed:
        job.entries = coding.write_unparsed(first, data, job.records, level)
    elif first.copy_of is not None:
        job.entries = [coding.write_copy(first, first.copy_of, job.checksum, job.records)]
    elif first.quantised:
        from hans.files.container.quantised.writing import write_blocks

        plain = partial(_write_frames, job, level, base)
        job.entries = write_blocks(first, first.quantised, data, job.records, level, base, plain)
    else:
        job.entries = _write_frames(job, level, base)
    job.records = job.records[: sum(map(itemgetter(1), job.entries))]


def _write_frames(job: _Job, level: str, base: BaseReader | None) -> list[Entry]:
    earlier = _read_bases(base, job) if base and any(piece.note for piece in job.pieces) else None
    if all(piece.level for piece in job.pieces):
        level = job.pieces[0].level or level
    return write_frames(job.pieces, view_of(job.data, "data"), earlier, view_of(job.records, "room"), level)


def _read_bases(base: BaseReader, job: _Job) -> TensorView:
    earlier = new_buffer(len(job.data))
    for piece in job.pieces:
        if piece.note:
            part = earlier[piece.offset - job.pieces[0].offset :][: piece.size]
            base.read_into(*records.parse_base_note(piece.note), part)
    return view_of(earlier, "base")


def _check_copies(source: Source, jobs: list[_Job], repeated: dict[int, int]) -> None:
    """That each copy equals the very bytes that were coded. `repeated` holds their checksums, by offset."""
    for job in jobs:
        piece = job.pieces[0]
        if piece.is_repeated:
            repeated[piece.offset] = job.checksum
        elif piece.copy_of is not None and job.checksum != repeated[piece.copy_of]:
            raise changed(source)
