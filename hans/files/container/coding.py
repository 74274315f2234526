"""Turns a piece of the original into its record, or into several if floats are found in it."""

from collections.abc import Sequence
from typing import NamedTuple

from hans.codec import FrameWriter, frame_bound
from hans.core.view import view_of
from hans.files.container import records
from hans.files.container.pieces import Piece
from hans.files.formats import floats
from hans.files.io.sources import new_buffer

_INDEX_ENTRY = 16  # bytes; at most what a record adds to the compressed index
_REACH = 256 << 10  # bytes; how far the codec finds a repeat, within one record
_SAMPLE = 32 << 10
_SPARE = 1024  # bytes of room, for the short records before a long one


class Entry(NamedTuple):
    """A record, as the index lists it."""

    size: int
    length: int
    content: int


def room_for(piece: Piece) -> int:
    spare = _SPARE if piece.is_unparsed else len(piece.base_note)
    return records.HEADER.size + spare + frame_bound(piece.size)


def write_copy(piece: Piece, original: int, content: int, room: memoryview) -> Entry:
    note = records.COPY_NOTE.pack(original)
    header = records.record_header(records.Kind.COPY, note, 0, piece.offset, piece.size, content)
    room[: len(header)] = header
    return Entry(piece.size, len(header), content)


def write_frame(
    piece: Piece, data: memoryview, room: memoryview, level: str, earlier: memoryview | None = None
) -> Entry:
    note = piece.base_note
    writer, base = FrameWriter(), None if earlier is None else view_of(earlier, "base")
    level = "small" if piece.is_quantised else level
    writer.add(
        view_of(data, "data"), piece.dtype, piece.shape, level, base, always_try_zstd=piece.is_quantised
    )
    writer.write_into(view_of(room[records.HEADER.size + len(note) :], "record"), 1)
    ((_, length, content),) = writer.places()
    header = records.record_header(records.Kind.FRAME, note, length, piece.offset, piece.size, content)
    room[: len(header)] = header
    return Entry(piece.size, len(header) + length, content)


def write_unparsed(piece: Piece, data: memoryview, room: memoryview, level: str) -> Sequence[Entry]:
    """Floats must do better than plain bytes, which are tried unless samples rule them out."""
    parts = floats.split(data, with_rows=level == "small")
    entries = _write_parts(piece.offset, parts, data, room, level)
    if not entries:
        return (write_frame(piece, data, room, level),)
    spare = new_buffer(len(room))
    if _are_clearly_better(parts, entries, data, spare, level):
        return entries
    plain = write_frame(piece, data, spare, level)
    if sum(entry.length + _INDEX_ENTRY for entry in entries) < plain.length:
        return entries
    room[: plain.length] = spare[: plain.length]
    return (plain,)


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
        room = room[entries[-1].length :]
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
    part, entry = max(zip(parts, entries, strict=True), key=lambda pair: pair[1].size)
    sample = data[(part.start + part.end - _SAMPLE) // 2 :][:_SAMPLE]
    plain = write_frame(Piece(0, _SAMPLE), sample, spare, level)
    margin = (plain.size - plain.length) // 8 + plain.size // 100  # what shrinks may shrink more at length
    return entry.length * plain.size < (plain.length - margin) * entry.size


def _recurs(part: floats.Part, data: memoryview) -> bool:
    """Whether its middle comes again soon after it, where cutting would hide the repeat from the codec."""
    middle = (part.start + part.end) // 2
    return data[middle : middle + 32].tobytes() in data[part.end : middle + _REACH].tobytes()
