"""Random access to the original bytes of a container."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Protocol

from hans.codec._checksum import checksum
from hans.codec._frame_decoder import Frame
from hans.core.errors import CorruptDataError, MismatchError, ParameterError
from hans.core.memory import Scratch
from hans.core.pool import run_tasks
from hans.core.view import TensorView, view_of
from hans.files import records
from hans.files.index import find_index
from hans.files.records import Kind, Record
from hans.files.sources import Source

_FRAME_HEADER = 1024  # bytes; enough for the most segments that a record can have


class BaseReader(Protocol):
    def read_into(self, name: str, offset: int, buffer: memoryview) -> None: ...


def new_buffer(size: int) -> memoryview:
    return memoryview(Scratch(size))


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
        raise missing_base(source)
    (offset,), name = records.BASE_NOTE.unpack_from(record.note), record.note[records.BASE_NOTE.size :]
    buffer = new_buffer(size)
    try:
        base.read_into(name.decode(errors="surrogatepass"), offset + start, buffer)
    except UnicodeDecodeError:
        raise CorruptDataError(
            f"{source.name} has an impossible record at byte {record.payload_start}"
        ) from None
    return view_of(buffer, "base")


def missing_base(source: Source) -> MismatchError:
    return MismatchError(f"{source.name} was compressed against a base, and none was given")


class Container(Source):
    """Reads and decodes only the segments that a request touches. It keeps no state between reads."""

    size: int

    def __init__(self, file: Source, base: BaseReader | None, threads: int | None) -> None:
        if file.size is None:
            raise ParameterError(f"{file.name} is a pipe, and reading in place needs a seekable file")
        self.file, self.name, self._base, self._threads = file, file.name, base, threads
        self.needs_base = bool(records.read_flags(file) & records.HAS_BASE)
        index = find_index(file)
        self.contents, self._checks = index.contents, index.checks
        self._offsets = list(accumulate(index.sizes, initial=0))
        self._positions = list(accumulate(index.lengths, initial=records.PREAMBLE.size))
        self.size = self._offsets[-1]

    def read_into(self, offset: int, buffer: memoryview, *, may_copy: bool = True) -> int:
        end = min(offset + len(buffer), self.size)
        pieces = self._pieces(offset, end)

        def read_piece(task: int, _seat: int) -> None:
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
        total = 0
        for piece in self._pieces(start, end):
            first, last = self._offsets[piece : piece + 2]
            length = self._positions[piece + 1] - self._positions[piece]
            total += length * (min(end, last) - max(start, first)) // (last - first)
        return total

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
        self.file.close()

    def _record(self, piece: int, may_copy: bool = True) -> Record:
        record = records.read_record(self.file, self._positions[piece], self._offsets[piece])
        is_listed = (record.offset + record.size, record.content) == (
            self._offsets[piece + 1],
            self._checks[piece],
        )
        if not is_listed or (record.kind == Kind.COPY and not may_copy):
            raise CorruptDataError(f"{self.name} has a misplaced record at byte {self._positions[piece]}")
        return record

    def _pieces(self, start: int, end: int) -> range:
        return range(
            bisect_right(self._offsets, start) - 1, bisect_left(self._offsets, end) if start < end else 0
        )

    def _read_frame(self, record: Record, start: int, part: memoryview) -> None:
        header = new_buffer(min(record.payload_size, _FRAME_HEADER))
        self.file.fill(record.payload_start, header)
        frame = open_frame(self.file, record, header)
        first, last = start // frame.segment_size, -(-(start + len(part)) // frame.segment_size)
        payload = new_buffer(frame.start_of(last) - frame.start_of(first))
        self.file.fill(record.payload_start + frame.start_of(first), payload)
        begin = first * frame.segment_size
        size = min(last * frame.segment_size, record.size) - begin
        whole = part if size == len(part) else new_buffer(size)
        base = base_part(self.file, record, self._base, begin, size)
        frame.decode(
            view_of(payload, "payload"),
            frame.start_of(first),
            first,
            view_of(whole, "out"),
            base,
            self._threads,
        )
        if whole is not part:
            part[:] = whole[start - begin :][: len(part)]
