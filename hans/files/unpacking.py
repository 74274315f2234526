"""Restores the original from a container, in one forward pass that checks every byte of it."""

import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from hans.codec._checksum import checksum
from hans.core.errors import CorruptDataError
from hans.core.pool import run_tasks
from hans.core.results import check_output_size
from hans.core.view import view_of
from hans.files import records
from hans.files.base import Base
from hans.files.batches import MAX_BATCH_RECORDS, Batches, Options, Write
from hans.files.container import Container, base_part, missing_base, new_buffer, open_frame
from hans.files.index import Index, read_index
from hans.files.records import Kind, Record
from hans.files.sources import FileSource, PipeSource, Source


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
    """`written` reads back what `write` was given. Without it, a pipe with repeats in it is spooled."""
    flags = records.read_flags(source)
    if flags & records.HAS_BASE and base is None:
        raise missing_base(source)
    if isinstance(source, PipeSource):
        source.stop_remembering()
    with ExitStack() as cleanup:
        if flags & records.HAS_COPIES and written is None:
            source = source if source.size is not None else spool(source, cleanup)
            written = Container(source, base, options.threads)
        batches = cleanup.enter_context(Batches(write, options.threads))
        record = records.read_record(source, records.PREAMBLE.size, 0)
        seen: list[tuple[int, int]] = []
        while record.kind != Kind.INDEX:
            start = record.payload_start
            jobs, record = _next_batch(source, record, batches)
            check_output_size(record.offset, max_output_size)
            if jobs[0].record.kind == Kind.COPY:
                batches.wait()
            run_tasks(partial(_decode, source, jobs, base, written), len(jobs), options.threads)
            batches.send([batches.output[: record.offset - jobs[0].record.offset]])
            seen += ((job.record.size, job.record.content) for job in jobs)
            options.progress(record.payload_start - start)
        index = read_index(source, record)
        if list(zip(index.sizes, index.checks, strict=True)) != seen:
            raise CorruptDataError(f"{source.name} has an index that does not match its records")
    return index


def spool(source: Source, cleanup: ExitStack) -> Source:
    file, buffer, position = cleanup.enter_context(tempfile.TemporaryFile()), new_buffer(1 << 20), 0  # noqa: SIM115
    while count := source.read_into(position, buffer):
        position += file.write(buffer[:count])
    file.flush()
    return FileSource(file, source.name)


def _next_batch(source: Source, record: Record, batches: Batches) -> tuple[list[_Job], Record]:
    """A copy starts a batch of its own, so that what it repeats has been written."""
    jobs: list[_Job] = []
    start, used = record.offset, 0
    while True:
        payload = batches.input[used : used + record.payload_size]
        if source.size is None:
            source.fill(record.payload_start, payload)
        jobs.append(_Job(record, payload, batches.output[record.offset - start :][: record.size]))
        used += record.payload_size
        record = records.read_record(source, record.end, record.offset + record.size)
        is_full = max(used, record.offset - start) >= batches.limit or len(jobs) >= MAX_BATCH_RECORDS
        if is_full or record.kind != Kind.FRAME:
            return jobs, record


def _decode(
    source: Source, jobs: list[_Job], base: Base | None, written: Source | None, task: int, _seat: int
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
    open_frame(source, record, payload).decode(
        view_of(payload, "payload"), 0, 0, view_of(data, "out"), earlier, 1
    )
