"""Records for the pieces that are no tensors: repeats, and bytes in which floats may be found."""

from hans.codec import checksum, frame_bound
from hans.core.view import view_of
from hans.files.container import records
from hans.files.container._runs import record_header, write_frames
from hans.files.container.loans import BaseReader, chunk_checks
from hans.files.container.pieces import Piece
from hans.files.container.records import Entry
from hans.files.formats import floats
from hans.files.io.sources import new_buffer

_INDEX_ENTRY = 16  # bytes; at most what a record adds to the compressed index
_REACH = 256 << 10  # bytes; how far the codec finds a repeat, within one record
_SAMPLE = 32 << 10
_SPARE = 1024  # bytes of room, for the short records before a long one


def room_for(piece: Piece) -> int:
    notes = len(piece.note) + len(piece.repeats)
    return records.HEADER.size + _SPARE * piece.is_unparsed + notes + frame_bound(piece.size)


def cost_of(entries: list[Entry]) -> int:
    return sum(length + _INDEX_ENTRY for _, length, _ in entries)


def write_copy(piece: Piece, original: int, content: int, room: memoryview) -> Entry:
    note = records.COPY_NOTE.pack(original)
    header = record_header(records.Kind.COPY, note, 0, piece.offset, piece.size, content)
    room[: len(header)] = header
    return piece.size, len(header), content


def write_repeat(piece: Piece, data: memoryview, lenders: BaseReader, room: memoryview) -> Entry | None:
    """None unless what the lender has stored proves to be these very bytes."""
    theirs = bytearray(len(data))  # which is compared far faster than a view is
    lenders.read_into(*records.parse_base_note(piece.repeats), memoryview(theirs))
    if theirs != data:
        return None
    content = checksum(payload := chunk_checks(data))
    record = record_header(
        records.Kind.REPEAT, piece.repeats, len(payload), piece.offset, piece.size, content
    )
    room[: len(record) + len(payload)] = record + payload
    return piece.size, len(record) + len(payload), content


def write_frame(piece: Piece, data: memoryview, room: memoryview, level: str) -> Entry:
    return write_frames([piece], view_of(data, "data"), None, view_of(room, "room"), level)[0]


def write_unparsed(piece: Piece, data: memoryview, room: memoryview, level: str) -> list[Entry]:
    """Floats must do better than plain bytes, which are tried unless samples rule them out."""
    parts = floats.split(data, with_rows=level == "small")
    entries = _write_parts(piece.offset, parts, data, room, level)
    if not entries:
        return [write_frame(piece, data, room, level)]
    spare = new_buffer(len(room))
    if _are_clearly_better(parts, entries, data, spare, level):
        return entries
    _, plain_length, _ = plain = write_frame(piece, data, spare, level)
    if cost_of(entries) < plain_length:
        return entries
    room[:plain_length] = spare[:plain_length]
    return [plain]


def _write_parts(
    offset: int, parts: list[floats.Part], data: memoryview, room: memoryview, level: str
) -> list[Entry]:
    """Gives up, with no entries, once they would take more room than plain bytes can."""
    entries: list[Entry] = []
    for part in parts:
        piece = Piece(offset + part.start, part.end - part.start, part.dtype, part.shape)
        if room_for(piece) > len(room):
            return []
        entries.append(write_frame(piece, data[part.start : part.end], room, level))
        room = room[entries[-1][1] :]
    return entries


def _are_clearly_better(
    parts: list[floats.Part], entries: list[Entry], data: memoryview, spare: memoryview, level: str
) -> bool:
    """Nearly all must be long runs of weights, and the longest must beat its middle as plain bytes."""
    long = [part for part in parts if part.is_weights and part.end - part.start >= _SAMPLE]
    if 16 * sum(part.end - part.start for part in long) < 15 * len(data):
        return False
    if level == "small" and any(_recurs(part, data) for part in long):
        return False
    part, (size, length, _) = max(zip(parts, entries, strict=True), key=lambda pair: pair[1][0])
    sample = data[(part.start + part.end - _SAMPLE) // 2 :][:_SAMPLE]
    _, plain_length, _ = write_frame(Piece(0, _SAMPLE), sample, spare, level)
    margin = (_SAMPLE - plain_length) // 8 + _SAMPLE // 100  # what shrinks may shrink more at length
    return length * _SAMPLE < (plain_length - margin) * size


def _recurs(part: floats.Part, data: memoryview) -> bool:
    """Whether its middle comes again soon after it, where cutting would hide the repeat from the codec."""
    middle = (part.start + part.end) // 2
    return data[middle : middle + 32].tobytes() in data[part.end : middle + _REACH].tobytes()
