"""Writes a container, in one forward pass."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from hans.codec._checksum import checksum
from hans.codec._frame_decoder import Frame
from hans.codec._frame_encoder import encode_frame, frame_bound
from hans.core.errors import HansError
from hans.core.pool import run_tasks
from hans.core.view import view_of
from hans.files import formats, records
from hans.files.base import Base
from hans.files.batches import MAX_BATCH_RECORDS, Batches, Options, Write
from hans.files.container import new_buffer
from hans.files.index import Index, pack_index
from hans.files.pieces import Piece, Plan
from hans.files.sources import FileSource, PipeSource, Source


@dataclass(slots=True)
class _Job:
    piece: Piece
    data: memoryview
    record: memoryview  # room for it at first, then the record itself
    content: int = 0


def pack(
    source: Source, write: Write, thorough: bool, base: Base | None, place: str, options: Options
) -> None:
    """`place` is the source's path within its folder, which helps to find its tensors in a base."""
    index = Index(formats.read_contents(source), [], [], [])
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
    with Batches(write, options.threads) as batches:
        while jobs := _next_batch(source, pieces, batches):
            run_tasks(partial(_encode, source, jobs, thorough, base), len(jobs), options.threads)
            batches.send([job.record for job in jobs])
            index.sizes += (job.piece.size for job in jobs)
            index.lengths += (len(job.record) for job in jobs)
            index.checks += (job.content for job in jobs)
            options.progress(sum(job.piece.size for job in jobs))
    if isinstance(source, FileSource) and source.has_changed():
        raise HansError(f"{source.name} changed while it was being compressed")
    index.contents.fit_to(sum(index.sizes))
    if index.contents.is_suspect:
        warnings.warn(f"{source.name}: {index.contents.problem}", stacklevel=2)
    write(memoryview(pack_index(index, records.PREAMBLE.size + sum(index.lengths), source.name)))


def _next_batch(source: Source, pieces: Iterator[Piece], batches: Batches) -> list[_Job]:
    """A pipe is read here, in order; other sources are read by the workers."""
    jobs: list[_Job] = []
    used = 0
    while used < batches.limit and len(jobs) < MAX_BATCH_RECORDS:
        piece = next(pieces)
        data = batches.input[used : used + piece.size]
        size = source.read_into(piece.offset, data) if source.size is None else source.size - piece.offset
        if size <= 0:
            break
        if size < piece.size:
            piece, data = replace(piece, size=size, shape=()), data[:size]
        room = records.HEADER.size + len(piece.base_note) + frame_bound(piece.size)
        jobs.append(_Job(piece, data, batches.output[used : used + room]))
        used += room
    return jobs


def _encode(
    source: Source, jobs: list[_Job], thorough: bool, base: Base | None, task: int, _seat: int
) -> None:
    job = jobs[task]
    piece, note, length = job.piece, job.piece.base_note, 0
    if source.size is not None:
        source.fill(piece.offset, job.data)
    if piece.copy_of is not None:
        kind, note = records.Kind.COPY, records.COPY_NOTE.pack(piece.copy_of)
        job.content = checksum(job.data)
    else:
        kind, earlier = records.Kind.FRAME, None
        if base and piece.base_key is not None:
            earlier = new_buffer(piece.size)
            base.read_into(piece.base_key, piece.base_offset, earlier)
        frame = view_of(job.record[records.HEADER.size + len(note) :], "record")
        length = encode_frame(
            view_of(job.data, "data"),
            piece.dtype,
            piece.shape,
            thorough or piece.is_quantised,
            None if earlier is None else view_of(earlier, "base"),
            1,
            into=frame,
            always_try_zstd=piece.is_quantised,
        )
        job.content = Frame(frame, source.name).checksum
    header = records.record_header(kind, note, length, piece.offset, piece.size, job.content)
    job.record[: len(header)] = header
    job.record = job.record[: len(header) + length]
