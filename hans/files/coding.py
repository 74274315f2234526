"""Turns a piece of the original into its record, or into several if floats are found in it."""

from collections.abc import Sequence
from typing import NamedTuple

from hans.codec._frame_decoder import Frame
from hans.codec._frame_encoder import encode_frame, frame_bound
from hans.core.dtypes import UINT8
from hans.core.view import view_of
from hans.files import records
from hans.files.container import new_buffer
from hans.files.formats import floats
from hans.files.pieces import Piece

_INDEX_ENTRY = 16  # bytes; at most what a record adds to the compressed index
_LONG = 64 << 10  # bytes; within so many floats, the codec finds repeats as well as in plain bytes
_SAMPLE = 16 << 10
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
    piece: Piece, data: memoryview, room: memoryview, thorough: bool, earlier: memoryview | None = None
) -> Entry:
    note = piece.base_note
    frame = view_of(room[records.HEADER.size + len(note) :], "record")
    length = encode_frame(
        view_of(data, "data"),
        piece.dtype,
        piece.shape,
        thorough or piece.is_quantised,
        None if earlier is None else view_of(earlier, "base"),
        1,
        into=frame,
        always_try_zstd=piece.is_quantised,
    )
    content = Frame(frame, "the new frame").checksum
    header = records.record_header(records.Kind.FRAME, note, length, piece.offset, piece.size, content)
    room[: len(header)] = header
    return Entry(piece.size, len(header) + length, content)


def write_unparsed(piece: Piece, data: memoryview, room: memoryview, thorough: bool) -> Sequence[Entry]:
    """Floats must do better than plain bytes, which are tried unless a sample rules them out."""
    parts = floats.split(data, with_rows=thorough)
    entries = _write_parts(piece, parts, data, room, thorough)
    if not entries:
        return (write_frame(piece, data, room, thorough),)
    cost = sum(entry.length + _INDEX_ENTRY for entry in entries)
    spare = new_buffer(len(room))
    long_floats = sum(size for size, dtype, _ in parts if size >= _LONG and dtype is not UINT8)
    if 8 * long_floats >= 7 * piece.size and _beats_sample(parts, entries, data, spare, thorough):
        return entries
    plain = write_frame(piece, data, spare, thorough)
    if cost < plain.length:
        return entries
    room[: plain.length] = spare[: plain.length]
    return (plain,)


def _write_parts(
    piece: Piece, parts: list[floats.Part], data: memoryview, room: memoryview, thorough: bool
) -> list[Entry]:
    """Gives up, with no entries, once they would take more room than plain bytes can."""
    entries: list[Entry] = []
    done = used = 0
    for size, dtype, shape in parts:
        part = Piece(piece.offset + done, size, dtype, shape)
        if used + room_for(part) > len(room):
            return []
        entries.append(write_frame(part, data[done : done + size], room[used:], thorough))
        done, used = done + size, used + entries[-1].length
    return entries


def _beats_sample(
    parts: list[floats.Part], entries: list[Entry], data: memoryview, spare: memoryview, thorough: bool
) -> bool:
    """Whether the longest part shrank by clearly more than its middle does as plain bytes."""
    longest = max(range(len(parts)), key=lambda number: entries[number].size)
    size, length, _ = entries[longest]
    middle = sum(entry.size for entry in entries[:longest]) + (size - _SAMPLE) // 2
    sample = write_frame(Piece(0, _SAMPLE), data[middle : middle + _SAMPLE], spare, thorough)
    return 100 * length * _SAMPLE < 97 * sample.length * size
