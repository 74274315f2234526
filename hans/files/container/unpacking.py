"""Restores the original from a container, in one forward pass that checks every byte of it."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from hans.codec import checksum
from hans.core.errors import CorruptDataError, MismatchError
from hans.core.pool import run_tasks
from hans.core.view import view_of
from hans.files.container import records
from hans.files.container._runs import Record, decode_frames, read_records
from hans.files.container.base_hint import missing_base, wrong_base
from hans.files.container.batches import MAX_BATCH_RECORDS, Batches, Options
from hans.files.container.in_place import Records, read_base, reader_for, restore_blocks, restore_repeat
from hans.files.container.index import Index, find_hint, find_lenders, read_index
from hans.files.container.loans import BaseReader
from hans.files.container.records import Kind
from hans.files.io.outputs import Write
from hans.files.io.sources import FileSource, PipeSource, Source, new_buffer


class _Job(NamedTuple):
    """A run of frames' records, or one record of another kind."""

    run: list[Record]
    stored: memoryview  # from the first one's payload on
    data: memoryview


def unpack(
    source: Source,
    write: Write,
    base: BaseReader | None,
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
    base = reader_for(source, flags, base, find_lenders(source, flags, max_output_size))
    source.expect([(0, source.size or 0)])
    if isinstance(source, PipeSource):
        source.stop_remembering()
    with ExitStack() as cleanup:
        passed = None
        if flags & records.HAS_COPIES and written is None:
            source = source if source.size is not None else spool(source, cleanup)
            written = passed = Records(source, base, options.threads)  # so a damaged index costs no data
        batches = cleanup.enter_context(Batches(write, options.threads))
        ahead = read_records(source, records.PREAMBLE.size, flags)
        record = next(ahead)
        seen: list[records.Entry] = []
        copies: list[Record] = []
        while record.kind != Kind.INDEX:
            start = record.payload_start
            if record.kind == Kind.COPY:
                _check_repeats_no_copy(source, record, copies)
                copies.append(record)
                batches.wait()
            jobs, following = _next_batch(source, record, ahead, batches)
            try:
                run_tasks(partial(_decode, source, jobs, base, written), len(jobs), options.threads)
            except MismatchError as error:
                if flags & records.HAS_LENDERS and _can_seek_lenders(source):
                    raise CorruptDataError(f"{error}; another file may have taken a lender's name") from None
                raise wrong_base(error, find_hint(source, max_output_size)) from None
            batches.send([batches.output[: sum(len(job.data) for job in jobs)]])
            if isinstance(following, CorruptDataError):
                raise following
            record = following
            entries = [each.entry for job in jobs for each in job.run]
            seen += entries
            if passed:
                for entry in entries:
                    passed.add(*entry)
            options.progress(record.payload_start - start)
        index = read_index(source, record, flags, max_output_size)
        if list(zip(index.sizes, index.lengths, index.checks, strict=True)) != seen:
            raise CorruptDataError(f"{source.name} has an index that does not match its records")
    return index


def spool(source: Source, cleanup: ExitStack) -> Source:
    import tempfile  # slow to load, and seldom needed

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
        raise CorruptDataError(f"{source.name} has an impossible record at byte {record.start}")


def _next_batch(
    source: Source, record: Record, ahead: Iterator[Record], batches: Batches
) -> tuple[list[_Job], Record | CorruptDataError]:
    """The batch, and the record after it; or what is wrong with that, which must not cost the batch.

    A copy starts a batch of its own, so that what it repeats has been written.
    """
    runs: list[list[Record]] = []
    offset, position, run_end = record.offset, record.payload_start, 0
    following: Record | CorruptDataError = record
    for _ in range(MAX_BATCH_RECORDS):
        if source.size is None:
            source.fill(
                record.payload_start, batches.input[record.payload_start - position : record.end - position]
            )
        if record.offset + record.size > run_end or record.kind != Kind.FRAME:
            runs.append([])
            run_end = record.offset + records.RUN if record.kind == Kind.FRAME else 0
        runs[-1].append(record)
        try:
            following = record = next(ahead)
        except CorruptDataError as error:
            following = error
            break
        is_full = max(record.start - position, record.offset - offset) >= batches.limit
        if is_full or record.kind in (Kind.COPY, Kind.INDEX):
            break
    jobs = [
        _Job(
            run,
            batches.input[run[0].payload_start - position : run[-1].end - position],
            batches.output[run[0].offset - offset : run[-1].offset + run[-1].size - offset],
        )
        for run in runs
    ]
    return jobs, following


def _decode(
    source: Source, jobs: list[_Job], base: BaseReader | None, written: Source | None, task: int, _worker: int
) -> None:
    job, first = jobs[task], jobs[task].run[0]
    if first.kind == Kind.COPY:
        (original,) = records.COPY_NOTE.unpack(first.note)
        is_whole = written is not None and written.read_into(original, job.data) == first.size
        if not is_whole or checksum(job.data) != first.content:
            raise CorruptDataError(f"{source.name} is damaged: a repeated tensor fails its checksum")
        return
    if source.size is not None:
        source.fill(first.payload_start, job.stored)
    if first.kind == Kind.REPEAT:
        restore_repeat(source.name, first, job.stored, partial(read_base, base, source.name), 0, job.data)
        return
    if first.kind == Kind.BLOCKS:
        restore_blocks(first, job.stored, partial(read_base, base, source.name), job.data)
        return
    stored, targets = view_of(job.stored, "records"), [view_of(job.data, "out")]
    decode_frames(
        job.run,
        stored,
        first.payload_start,
        [first.offset],
        targets,
        partial(read_base, base, source.name),
        1,
    )


def _can_seek_lenders(source: Source) -> bool:
    from hans.files.container.lenders import starting_point  # only a solid archive needs that module

    return starting_point(source) is not None
