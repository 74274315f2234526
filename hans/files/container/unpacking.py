"""Restores the original from a container, in one forward pass that checks every byte of it."""

import tempfile
from bisect import bisect_right
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from hans.codec import FrameSet, checksum
from hans.core.errors import CorruptDataError, MismatchError
from hans.core.pool import run_tasks
from hans.core.view import view_of
from hans.files.container import records
from hans.files.container.base import Base
from hans.files.container.base_hint import missing_base, wrong_base
from hans.files.container.batches import MAX_BATCH_RECORDS, Batches, Options
from hans.files.container.in_place import Records, base_part, open_frame
from hans.files.container.index import Index, find_hint, read_index
from hans.files.container.records import Kind, Record
from hans.files.io.outputs import Write
from hans.files.io.sources import FileSource, PipeSource, Source, new_buffer


@dataclass(slots=True)
class _Job:
    record: Record
    payload: memoryview
    data: memoryview


def unpack(
    source: Source,
    write: Write,
    base: Base | None,
    options: Options,
    *,
    written: Source | None = None,
    max_output_size: int | None = None,
) -> Index:
    """`written` reads back what `write` was given. Without it, a pipe with repeats in it is spooled.

    `max_output_size` caps only the index: the rest goes through `write`, which can refuse it.
    """
    flags = records.read_flags(source)
    if flags & records.HAS_BASE and base is None:
        raise missing_base(source.name, find_hint(source, max_output_size))
    if isinstance(source, PipeSource):
        source.stop_remembering()
    with ExitStack() as cleanup:
        passed = None
        if flags & records.HAS_COPIES and written is None:
            source = source if source.size is not None else spool(source, cleanup)
            written = passed = Records(source, base, options.threads)  # so a damaged index costs no data
        batches = cleanup.enter_context(Batches(write, options.threads))
        record = records.read_record(source, records.PREAMBLE.size, 0, flags)
        seen: list[tuple[int, int, int]] = []
        copies: list[Record] = []
        while record.kind != Kind.INDEX:
            start = record.payload_start
            if record.kind == Kind.COPY:
                _check_repeats_no_copy(source, record, copies)
                copies.append(record)
                batches.wait()
            jobs, following = _next_batch(source, record, flags, batches)
            try:
                run_tasks(partial(_decode, source, jobs, base, written), len(jobs), options.threads)
            except MismatchError as error:
                raise wrong_base(error, find_hint(source, max_output_size)) from None
            batches.send([batches.output[: sum(job.record.size for job in jobs)]])
            if isinstance(following, CorruptDataError):
                raise following
            record = following
            for job in jobs:
                seen.append((job.record.size, job.record.length, job.record.content))
                if passed:
                    passed.add(*seen[-1])
            options.progress(record.payload_start - start)
        index = read_index(source, record, max_output_size)
        if list(zip(index.sizes, index.lengths, index.checks, strict=True)) != seen:
            raise CorruptDataError(f"{source.name} has an index that does not match its records")
    return index


def spool(source: Source, cleanup: ExitStack) -> Source:
    file, buffer, position = cleanup.enter_context(tempfile.TemporaryFile()), new_buffer(1 << 20), 0  # noqa: SIM115
    while count := source.read_into(position, buffer):
        position += file.write(buffer[:count])
    file.flush()
    return FileSource(file, source.name)


def _check_repeats_no_copy(source: Source, record: Record, copies: list[Record]) -> None:
    """Reading in place could not follow a chain of them."""
    (original,) = records.COPY_NOTE.unpack(record.note)
    following = bisect_right(copies, original, key=lambda copy: copy.offset + copy.size)
    if following < len(copies) and copies[following].offset < original + record.size:
        raise CorruptDataError(f"{source.name} has an impossible record at byte {record.end - record.length}")


def _next_batch(
    source: Source, record: Record, flags: int, batches: Batches
) -> tuple[list[_Job], Record | CorruptDataError]:
    """The batch, and the record after it; or what is wrong with that, which must not cost the batch.

    A copy starts a batch of its own, so that what it repeats has been written.
    """
    jobs: list[_Job] = []
    start, used = record.offset, 0
    while True:
        payload = batches.input[used : used + record.payload_size]
        if source.size is None:
            source.fill(record.payload_start, payload)
        jobs.append(_Job(record, payload, batches.output[record.offset - start :][: record.size]))
        used += record.payload_size
        try:
            record = records.read_record(source, record.end, record.offset + record.size, flags)
        except CorruptDataError as error:
            return jobs, error
        is_full = max(used, record.offset - start) >= batches.limit or len(jobs) >= MAX_BATCH_RECORDS
        if is_full or record.kind != Kind.FRAME:
            return jobs, record


def _decode(
    source: Source, jobs: list[_Job], base: Base | None, written: Source | None, task: int, _worker: int
) -> None:
    record, payload, data = jobs[task].record, jobs[task].payload, jobs[task].data
    if record.kind == Kind.COPY:
        (original,) = records.COPY_NOTE.unpack(record.note)
        if (
            written is None
            or written.read_into(original, data) < len(data)
            or checksum(data) != record.content
        ):
            raise CorruptDataError(f"{source.name} is damaged: a repeated tensor fails its checksum")
        return
    if source.size is not None:
        source.fill(record.payload_start, payload)
    earlier = base_part(source, record, base, 0, record.size)
    frames = FrameSet()
    frames.add_part(open_frame(source, record, payload), 0, record.size, lambda offset, _: payload[offset:])
    frames.read_into(0, view_of(data, "out"), earlier, 1)
