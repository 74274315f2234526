"""Random access to the original bytes of a container."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate

from hans.codec import Frame, FrameSet, checksum
from hans.core.errors import CorruptDataError, ParameterError
from hans.core.lazy_numpy import np
from hans.core.pool import run_tasks
from hans.core.view import TensorView, view_of
from hans.files.container import records
from hans.files.container._runs import Record, check_listed, decode_frames, listed_records, read_record
from hans.files.container.base_hint import missing_base
from hans.files.container.index import find_index
from hans.files.container.loans import CHUNK, BaseReader, chunk_checks
from hans.files.container.records import Kind
from hans.files.io.sources import Range, Source, new_buffer

_FRAME_HEADER = 1024  # bytes; enough for the most segments that hans puts in a record
_FRAME = Kind.FRAME.value
_MAX_WASTE = 320 << 10  # bytes of a remote record that are fetched in vain, to save a request
_REMOTE_RUNS = 32  # decoded at a time, so that the threads stay within what has been fetched
_NO_SEGMENT = 0, memoryview(b"")


def reader_for(
    file: Source, flags: int, base: BaseReader | None, names: Iterable[str] = ()
) -> BaseReader | None:
    """A member of a solid archive finds its lenders itself. `names` are those that its index lists."""
    if not flags & records.HAS_LENDERS:
        return base
    from hans.files.container.lenders import Lenders, open_lenders  # which are containers in their turn

    lenders = base if isinstance(base, Lenders) else open_lenders(file, names)
    lenders.listed = frozenset(names) or None
    return lenders


def read_base(base: BaseReader | None, name: str, record: Record, start: int, buffer: memoryview) -> None:
    """What a record's bytes, from `start` on, were coded against. `name` is the container's."""
    if base is None:
        raise missing_base(name)
    try:
        tensor, offset = records.parse_base_note(record.note)
    except UnicodeDecodeError:
        raise CorruptDataError(f"{name} has an impossible record at byte {record.payload_start}") from None
    base.read_into(tensor, offset + start, buffer)


def restore_blocks(
    record: Record, payload: memoryview, base: Callable[[Record, int, memoryview], None], data: memoryview
) -> None:
    from hans.files.container.quantised._fields import join  # only such files need this kernel

    join(record, view_of(payload, "payload"), partial(base, record, 0), view_of(data, "out"))


def restore_repeat(
    name: str,
    record: Record,
    payload: bytes | memoryview,
    base: Callable[[Record, int, memoryview], None],
    start: int,
    part: memoryview,
) -> None:
    """The record's bytes from `start` on. Whole chunks are read, so that they can be checked."""
    if checksum(payload) != record.content:
        raise CorruptDataError(f"{name} is damaged in the record at byte {record.start}")
    first, last = start // CHUNK, -(-(start + len(part)) // CHUNK)
    size = min(last * CHUNK, record.size) - first * CHUNK
    base(record, first * CHUNK, whole := part if size == len(part) else new_buffer(size))
    if chunk_checks(whole) != bytes(payload[4 * first : 4 * last]):
        lender = records.parse_base_note(record.note)[0].partition("\0")[0]
        raise CorruptDataError(f"{name} depends on {lender}: another file has taken that name")
    if whole is not part:
        part[:] = whole[start - first * CHUNK :][: len(part)]


class Records(Source):
    """Reads and decodes only the segments that a request touches, among the records added so far."""

    size: int

    def __init__(self, file: Source, base: BaseReader | None, threads: int | None) -> None:
        if file.size is None:
            raise ParameterError(f"{file.name} is a pipe, and reading in place needs a seekable file")
        self.file, self.name, self._threads = file, file.name, threads
        self.is_remote = file.is_remote
        self.base = base
        self._flags = records.read_flags(file)
        self.needs_base = bool(self._flags & records.HAS_BASE)
        self.size, self._offsets, self._positions = 0, [0], [records.PREAMBLE.size]
        self._checks: list[int] = []
        # Where it starts in the original, and its bytes. Thousands of tiny tensors can share a segment.
        self._last_segment = _NO_SEGMENT

    def record_at(self, offset: int) -> Record:
        return self._record(bisect_right(self._offsets, offset) - 1)

    def add(self, size: int, length: int, check: int) -> None:
        self.size += size
        self._offsets.append(self.size)
        self._positions.append(self._positions[-1] + length)
        self._checks.append(check)

    def expect(self, ranges: Iterable[Range], *, at_once: bool = False) -> None:
        if not self.is_remote:
            return
        offsets, positions = self._offsets, self._positions
        stored, repeats = [], []
        for start, end in ranges:
            for piece in self._pieces(start, min(end, self.size)):
                first, last = max(start, offsets[piece]), min(end, offsets[piece + 1])
                length = positions[piece + 1] - positions[piece]
                if not at_once or length - self.stored_size(first, last) <= _MAX_WASTE:
                    stored.append((positions[piece], positions[piece + 1]))
                if at_once and length == records.MIN_RECORD:
                    repeats.append((piece, first - offsets[piece], last - offsets[piece]))
        self.file.expect(stored, at_once=at_once)
        for piece, first, last in repeats:
            if (record := self._record(piece)).kind == Kind.COPY:
                (original,) = records.COPY_NOTE.unpack(record.note)
                if pieces := self._pieces(min(original + first, self.size), min(original + last, self.size)):
                    stored.append((positions[pieces.start], positions[pieces.stop]))
        if repeats:
            self.file.expect(stored, at_once=True)

    def read_into(self, offset: int, buffer: memoryview, *, may_copy: bool = True) -> int:
        end = min(offset + len(buffer), self.size)
        begin, segment = self._last_segment
        if begin <= offset < end <= begin + len(segment):
            buffer[: end - offset] = segment[offset - begin : end - begin]
            return end - offset
        pieces = self._pieces(offset, end)
        self.expect([(offset, end)], at_once=True)

        def read_piece(task: int, _worker: int) -> None:
            record = self._record(pieces[task], may_copy)
            start, stop = max(offset, record.offset), min(end, record.offset + record.size)
            read = self._read_frame if record.kind == Kind.FRAME else self._read_other
            read(record, start - record.offset, buffer[start - offset : stop - offset])

        run_tasks(read_piece, len(pieces), self._threads)
        return max(end - offset, 0)

    def read_batch(
        self,
        starts: list[int],
        targets: list[TensorView],
        run_size: int = records.RUN,
        threads: int | None = None,
    ) -> None:
        """Fill contiguous targets, whose bytes are in order and disjoint. Records are fetched whole."""
        ends = [start + target.nbytes for start, target in zip(starts, targets, strict=True)]
        runs, threads = list(self._runs(starts, ends, run_size)), threads or self._threads
        self.expect(zip(starts, ends, strict=True))
        longest = max((self._positions[run[-1] + 1] - self._positions[run[0]] for run in runs), default=0)
        rooms: dict[int, memoryview] = {}  # by worker; one for each run would fragment the heap

        def read_run(first: int, task: int, worker: int) -> None:
            numbers = runs[first + task]
            position = self._positions[numbers[0]]
            rooms[worker] = rooms.get(worker) or new_buffer(longest)
            self.file.fill(position, buffer := rooms[worker][: self._positions[numbers[-1] + 1] - position])
            stored = view_of(buffer, "records")
            run = listed_records(
                self.name, stored, self._positions, self._offsets, self._checks, numbers, self._flags
            )
            if frames := [record for record in run if record.kind == _FRAME]:
                met = meeting(frames[0], frames[-1])
                decode_frames(frames, stored, position, starts[met], targets[met], self._read_base, threads)
            for other in (record for record in run if record.kind != _FRAME):
                met, payload = (
                    meeting(other, other),
                    buffer[other.payload_start - position : other.end - position],
                )
                for start, target in zip(starts[met], targets[met], strict=True):
                    data = np.asarray(target).reshape(-1).view(np.uint8).data
                    part = data[max(other.offset - start, 0) : other.offset + other.size - start]
                    self._read_other(other, max(start - other.offset, 0), part, payload)

        def meeting(first: Record, last: Record) -> slice:
            return slice(bisect_right(ends, first.offset), bisect_left(starts, last.offset + last.size))

        step = _REMOTE_RUNS if self.is_remote else len(runs) + 1
        for first in range(0, len(runs), step):
            run_tasks(partial(read_run, first), min(step, len(runs) - first), threads)

    def stored_size(self, start: int, end: int) -> int:
        """About how many of the container's bytes hold this part of the original."""
        return self._position_of(end) - self._position_of(start)

    def spans(self, start: int, end: int) -> list[tuple[int, int]]:
        """This part of the original, cut where records begin."""
        offsets = self._offsets
        return [(max(start, offsets[i]), min(end, offsets[i + 1])) for i in self._pieces(start, end)]

    def frames(self, start: int, end: int) -> list[bytes] | None:
        """The frames that hold exactly these bytes, as they are stored; None if there are none such."""
        pieces, frames = self._pieces(start, end), []
        if not pieces or (self._offsets[pieces.start], self._offsets[pieces.stop]) != (start, end):
            return None
        self.expect([(start, end)], at_once=True)
        for record in map(self._record, pieces):
            if record.kind != Kind.FRAME or record.note:
                return None
            frames.append(self.file.read(record.payload_start, record.payload_size))
            record.open_frame(frames[-1])
            if len(frames[-1]) < record.payload_size:
                raise CorruptDataError(f"{self.name} is truncated")
        return frames

    def close(self) -> None:
        self._last_segment = _NO_SEGMENT
        self.file.__exit__()

    def _read_base(self, record: Record, start: int, buffer: memoryview) -> None:
        read_base(self.base, self.name, record, start, buffer)

    def _record(self, piece: int, may_copy: bool = True) -> Record:
        record = read_record(self.file, self._positions[piece], self._offsets[piece], self._flags)
        check_listed(record, self._offsets[piece + 1], self._positions[piece + 1], self._checks[piece])
        if record.kind == Kind.COPY and not may_copy:
            raise CorruptDataError(f"{self.name} has a misplaced record at byte {self._positions[piece]}")
        return record

    def _position_of(self, offset: int) -> int:
        if offset >= self.size:
            return self._positions[-1]
        piece = bisect_right(self._offsets, offset) - 1
        (first, last), (start, end) = self._offsets[piece : piece + 2], self._positions[piece : piece + 2]
        return start + (end - start) * (offset - first) // (last - first)

    def _pieces(self, start: int, end: int) -> range:
        return range(
            bisect_right(self._offsets, start) - 1, bisect_left(self._offsets, end) if start < end else 0
        )

    def _runs(self, starts: list[int], ends: list[int], size: int) -> Iterator[list[int]]:
        """The numbers of the records that these ranges touch, in runs that are each worth a task."""
        numbers: list[int] = []
        done = covered = 0
        for start, end in zip(starts, ends, strict=True):
            number = (
                numbers[-1] + 1 if numbers and start <= covered else bisect_right(self._offsets, start) - 1
            )
            while covered < end:
                numbers.append(number)
                number, covered = number + 1, self._offsets[number + 1]
        while done < len(numbers):
            first = numbers[done]
            end = min(bisect_right(at, at[first] + size) for at in (self._offsets, self._positions)) - 1
            run = numbers[done : bisect_left(numbers, end, done + 1)]
            done += len(run)
            yield run

    def _read_other(
        self, record: Record, start: int, part: memoryview, payload: memoryview | None = None
    ) -> None:
        if record.kind == Kind.BLOCKS:
            self._read_blocks(record, start, part, payload)
        elif record.kind == Kind.REPEAT:
            checks = payload or self.file.read(record.payload_start, record.payload_size)
            restore_repeat(self.name, record, checks, self._read_base, start, part)
        else:
            self._read_copy(record, start, part)

    def _read_blocks(self, record: Record, start: int, part: memoryview, payload: memoryview | None) -> None:
        """They are decoded all together, so they are kept for whoever reads the rest."""
        begin, whole = self._last_segment
        if (begin, len(whole)) != (record.offset, record.size):
            if payload is None:
                self.file.fill(record.payload_start, payload := new_buffer(record.payload_size))
            whole = part if len(part) == record.size else new_buffer(record.size)
            restore_blocks(record, payload, self._read_base, whole)
            if whole is part:
                return
            self._last_segment = record.offset, whole
        part[:] = whole[start : start + len(part)]

    def _read_copy(self, record: Record, start: int, part: memoryview) -> None:
        (original,) = records.COPY_NOTE.unpack(record.note)
        self.read_into(original + start, part, may_copy=False)
        if len(part) == record.size and checksum(part) != record.content:
            raise CorruptDataError(f"{self.name} is damaged: a repeated tensor fails its checksum")

    def _open_frame(self, record: Record, header_size: int = _FRAME_HEADER) -> Frame:
        header = new_buffer(min(record.payload_size, header_size))
        self.file.fill(record.payload_start, header)
        try:
            return record.open_frame(header)
        except CorruptDataError:
            if header_size >= record.payload_size:
                raise
        return self._open_frame(record, record.payload_size)

    def _read_frame(self, record: Record, start: int, part: memoryview) -> None:
        def fetch(offset: int, size: int) -> memoryview:
            self.file.fill(record.payload_start + offset, payload := new_buffer(size))
            return payload

        frames = FrameSet()
        frames.add_part(self._open_frame(record), start, start + len(part), fetch)
        size, base = frames.stop - frames.start, None
        if record.note:
            self._read_base(record, frames.start, earlier := new_buffer(size))
            base = view_of(earlier, "base")
        if frames.count > 1 or size == len(part):
            frames.read_into(start, view_of(part, "out"), base, self._threads)
            return
        frames.read_into(frames.start, view_of(whole := new_buffer(size), "out"), base, 1)
        part[:] = whole[start - frames.start :][: len(part)]
        self._last_segment = record.offset + frames.start, whole


class Container(Records):
    """All of a container's records, as its index lists them."""

    def __init__(
        self, file: Source, base: BaseReader | None, threads: int | None, max_output_size: int | None = None
    ) -> None:
        super().__init__(file, base, threads)
        index = find_index(file, self._flags, max_output_size)
        self.contents, self.base_hint = index.contents, index.base
        self.lenders, self.level = index.lenders, index.level
        self.base = reader_for(file, self._flags, base, index.lenders)
        self._offsets = list(accumulate(index.sizes, initial=0))
        self._positions = list(accumulate(index.lengths, initial=records.PREAMBLE.size))
        self.size, self._checks = self._offsets[-1], index.checks

    def read_into(self, offset: int, buffer: memoryview, *, may_copy: bool = True) -> int:
        if self.is_remote and may_copy and self._read_evident_repeat(offset, buffer):
            return len(buffer)
        return super().read_into(offset, buffer, may_copy=may_copy)

    def _read_evident_repeat(self, start: int, buffer: memoryview) -> bool:
        """Saves the request for a repeat's own records, if only one tensor can be what it repeats.

        The index has the checksums that those records would give.
        """
        end, offsets = start + len(buffer), self._offsets
        if not self._flags & records.HAS_COPIES or not self._are_copies(start, end):
            return False
        alike = {t.offset for t in self.contents.tensors if t.nbytes == len(buffer) and t.end <= start}
        originals = [at for at in alike if not self._are_copies(at, at + len(buffer))]
        if len(originals) != 1:
            return False
        super().read_into(originals[0], buffer)
        return all(
            checksum(buffer[offsets[i] - start : offsets[i + 1] - start]) == self._checks[i]
            for i in self._pieces(start, end)
        )

    def _are_copies(self, start: int, end: int) -> bool:
        """Whether whole records hold just these bytes, and are too short for anything else."""
        pieces = self._pieces(start, end) if end <= self.size else range(0)
        if not pieces or (self._offsets[pieces.start], self._offsets[pieces.stop]) != (start, end):
            return False
        return (
            self._positions[pieces.stop] - self._positions[pieces.start] == len(pieces) * records.MIN_RECORD
        )
