"""Random access to the original bytes of a container."""

from bisect import bisect_left, bisect_right
from typing import Protocol

from hans.codec import Frame, FrameSet, checksum
from hans.core.errors import CorruptDataError, ParameterError
from hans.core.pool import run_tasks
from hans.core.view import TensorView, view_of
from hans.files.container import records
from hans.files.container.base_hint import missing_base
from hans.files.container.index import find_index
from hans.files.container.records import Kind, Record
from hans.files.io.sources import Source, new_buffer

_FRAME_HEADER = 1024  # bytes; enough for the most segments that hans puts in a record
_NO_SEGMENT = 0, memoryview(b"")


class BaseReader(Protocol):
    def read_into(self, name: str, offset: int, buffer: memoryview) -> None: ...


def open_frame(source: Source, record: Record, start: memoryview) -> Frame:
    frame = Frame(view_of(start, "frame"), f"{source.name}, in the record at byte {record.payload_start},")
    frame.check_length(record.payload_size)
    if (frame.nbytes, frame.checksum, frame.has_base) != (record.size, record.content, bool(record.note)):
        raise CorruptDataError(f"{source.name} has a misplaced frame at byte {record.payload_start}")
    return frame


def base_part(
    source: Source, record: Record, base: BaseReader | None, start: int, size: int
) -> TensorView | None:
    """What `size` bytes of a record, from `start` on, were coded against."""
    if not record.note:
        return None
    if base is None:
        raise missing_base(source.name)
    (offset,), name = records.BASE_NOTE.unpack_from(record.note), record.note[records.BASE_NOTE.size :]
    buffer = new_buffer(size)
    try:
        base.read_into(name.decode(errors="surrogatepass"), offset + start, buffer)
    except UnicodeDecodeError:
        raise CorruptDataError(
            f"{source.name} has an impossible record at byte {record.payload_start}"
        ) from None
    return view_of(buffer, "base")


class Records(Source):
    """Reads and decodes only the segments that a request touches, among the records added so far."""

    size: int

    def __init__(self, file: Source, base: BaseReader | None, threads: int | None) -> None:
        if file.size is None:
            raise ParameterError(f"{file.name} is a pipe, and reading in place needs a seekable file")
        self.file, self.name, self._base, self._threads = file, file.name, base, threads
        self._flags = records.read_flags(file)
        self.needs_base = bool(self._flags & records.HAS_BASE)
        self.size, self._offsets, self._positions = 0, [0], [records.PREAMBLE.size]
        self._checks: list[int] = []
        # Where it starts in the original, and its bytes. Thousands of tiny tensors can share a segment.
        self._last_segment = _NO_SEGMENT

    def add(self, size: int, length: int, check: int) -> None:
        self.size += size
        self._offsets.append(self.size)
        self._positions.append(self._positions[-1] + length)
        self._checks.append(check)

    def read_into(self, offset: int, buffer: memoryview, *, may_copy: bool = True) -> int:
        end = min(offset + len(buffer), self.size)
        begin, segment = self._last_segment
        if begin <= offset < end <= begin + len(segment):
            buffer[: end - offset] = segment[offset - begin : end - begin]
            return end - offset
        pieces = self._pieces(offset, end)

        def read_piece(task: int, _worker: int) -> None:
            record = self._record(pieces[task], may_copy)
            start, stop = max(offset, record.offset), min(end, record.offset + record.size)
            part = buffer[start - offset : stop - offset]
            if record.kind == Kind.FRAME:
                self._read_frame(record, start - record.offset, part)
                return
            (original,) = records.COPY_NOTE.unpack(record.note)
            self.read_into(original + start - record.offset, part, may_copy=False)
            if len(part) == record.size and checksum(part) != record.content:
                raise CorruptDataError(f"{self.name} is damaged: a repeated tensor fails its checksum")

        run_tasks(read_piece, len(pieces), self._threads)
        return max(end - offset, 0)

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
        for record in map(self._record, pieces):
            if record.kind != Kind.FRAME or record.note:
                return None
            frames.append(self.file.read(record.payload_start, record.payload_size))
            open_frame(self.file, record, memoryview(frames[-1]))
            if len(frames[-1]) < record.payload_size:
                raise CorruptDataError(f"{self.name} is truncated")
        return frames

    def close(self) -> None:
        self._last_segment = _NO_SEGMENT
        self.file.close()

    def _record(self, piece: int, may_copy: bool = True) -> Record:
        record = records.read_record(self.file, self._positions[piece], self._offsets[piece], self._flags)
        is_listed = (record.offset + record.size, record.end, record.content) == (
            self._offsets[piece + 1],
            self._positions[piece + 1],
            self._checks[piece],
        )
        if not is_listed or (record.kind == Kind.COPY and not may_copy):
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

    def _open_frame(self, record: Record, header_size: int = _FRAME_HEADER) -> Frame:
        header = new_buffer(min(record.payload_size, header_size))
        self.file.fill(record.payload_start, header)
        try:
            return open_frame(self.file, record, header)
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
        size = frames.stop - frames.start
        base = base_part(self.file, record, self._base, frames.start, size)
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
        for entry in zip(index.sizes, index.lengths, index.checks, strict=True):
            self.add(*entry)
