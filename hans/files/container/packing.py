"""Writes a container, in one forward pass."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from hans.codec import checksum
from hans.core.pool import run_tasks
from hans.files import formats
from hans.files.container import coding, records
from hans.files.container.base import Base
from hans.files.container.batches import MAX_BATCH_RECORDS, Batches, Options
from hans.files.container.guards import check_input
from hans.files.container.index import Index, pack_index
from hans.files.container.pieces import Piece, Plan
from hans.files.formats.contents import Contents
from hans.files.io.changes import Witness, changed, check_unchanged
from hans.files.io.outputs import Write
from hans.files.io.sources import PipeSource, Source, new_buffer


@dataclass(slots=True)
class _Job:
    piece: Piece
    data: memoryview
    records: memoryview  # room for them at first, then the records themselves
    entries: Sequence[coding.Entry] = ()
    checksum: int = 0  # of the data, if it is a copy or has one


def pack(
    source: Source,
    write: Write,
    level: str,
    base: Base | None,
    place: str,
    options: Options,
    contents: Contents | None = None,
) -> None:
    """`place` is the source's path within its folder, which helps to find its tensors in a base.

    `contents` is for a source whose header cannot change.
    """
    witness = Witness(source)
    index = Index(contents or formats.read_contents(witness), [], [], [])
    check_input(source, index.contents, base)
    plan = Plan(source, index.contents, base, place)
    if isinstance(source, PipeSource):
        source.stop_remembering()
    if base and plan.has_blocks and not plan.has_base:
        warnings.warn(
            f"{source.name}: no tensor has its name and dtype in the base {base.name}", stacklevel=2
        )
    write(
        memoryview(records.preamble(records.HAS_COPIES * plan.has_copies | records.HAS_BASE * plan.has_base))
    )
    pieces = iter(plan)
    repeated: dict[int, int] = {}
    with Batches(write, options.threads) as batches:
        while jobs := _next_batch(source, pieces, batches):
            run_tasks(partial(_encode, source, jobs, level, base), len(jobs), options.threads)
            size = sum(job.piece.size for job in jobs)
            witness.compare(jobs[0].piece.offset, batches.input[:size])
            if plan.has_copies:
                _check_copies(source, jobs, repeated)
            batches.send([job.records for job in jobs])
            entries = [entry for job in jobs for entry in job.entries]
            index.sizes += (entry.size for entry in entries)
            index.lengths += (entry.length for entry in entries)
            index.checks += (entry.content for entry in entries)
            options.progress(size)
    check_unchanged(source)
    if base and plan.has_base:
        base.check_unchanged()
        index.base = base.hint
    index.contents.fit_to(sum(index.sizes))
    if index.contents.is_suspect:
        warnings.warn(f"{source.name}: {index.contents.problem}", stacklevel=2)
    write(memoryview(pack_index(index, records.PREAMBLE.size + sum(index.lengths), source.name)))


def _next_batch(source: Source, pieces: Iterator[Piece], batches: Batches) -> list[_Job]:
    """A pipe is read here, in order; other sources are read by the workers."""
    jobs: list[_Job] = []
    taken = used = 0
    while used < batches.limit and len(jobs) < MAX_BATCH_RECORDS:
        piece = next(pieces)
        data = batches.input[taken : taken + piece.size]
        size = source.read_into(piece.offset, data) if source.size is None else source.size - piece.offset
        if size <= 0:
            break
        if size < piece.size:
            piece, data = replace(piece, size=size, shape=()), data[:size]
        room = coding.room_for(piece)
        jobs.append(_Job(piece, data, batches.output[used : used + room]))
        taken, used = taken + piece.size, used + room
    return jobs


def _encode(source: Source, jobs: list[_Job], level: str, base: Base | None, task: int, _worker: int) -> None:
    job = jobs[task]
    piece, data, earlier = job.piece, job.data, None
    if source.size is not None and source.read_into(piece.offset, data) < piece.size:
        raise changed(source)
    if piece.is_repeated or piece.copy_of is not None:
        job.checksum = checksum(data)
    if piece.is_unparsed:
        job.entries = coding.write_unparsed(piece, data, job.records, level)
        job.records = job.records[: sum(entry.length for entry in job.entries)]
        return
    if piece.copy_of is not None:
        entry = coding.write_copy(piece, piece.copy_of, job.checksum, job.records)
    else:
        if base and piece.base_key is not None:
            earlier = new_buffer(piece.size)
            base.read_into(piece.base_key, piece.base_offset, earlier)
        entry = coding.write_frame(piece, data, job.records, level, earlier)
    job.entries, job.records = (entry,), job.records[: entry.length]


def _check_copies(source: Source, jobs: list[_Job], repeated: dict[int, int]) -> None:
    """That each copy equals the very bytes that were coded. `repeated` holds their checksums, by offset."""
    for job in jobs:
        if job.piece.is_repeated:
            repeated[job.piece.offset] = job.checksum
        elif job.piece.copy_of is not None and job.checksum != repeated[job.piece.copy_of]:
            raise changed(source)
