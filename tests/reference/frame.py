"""A description, a directory and segments."""

from typing import NamedTuple

from .conventions import Cursor, ceil_div, crc, require
from .description import read_description
from .features import meet
from .segment import read_segment

RAW_BYTES, HAS_BASE, HAS_TIERS, HAS_CHANGES = 1, 2, 4, 8


class Frame(NamedTuple):
    dtype: str | list
    shape: list
    content: bytes
    flags: int
    header_length: int
    header_checksum: int


def read_frame(data, base=None):
    """`base` is the base's content, for a frame that has one."""
    cursor = Cursor(data)
    description = read_description(cursor, b"\x89HNT")
    flags, dtype, shape, _ = description
    meet("frame flags", flags)
    if flags & RAW_BYTES:
        require(dtype == "uint8" and len(shape) == 1, "raw bytes are uint8, of rank 1")
    has_base = flags & HAS_BASE
    if has_base:
        require(base is not None and len(base) == description.size, "a base is as long as the content")

    segment_size = cursor.varint()
    require(1 <= segment_size <= 262144, "the segment size is 1 to 262144")
    count = ceil_div(description.size, segment_size)
    meet("frame segments", count if count < 2 else "several")
    directory = [(cursor.u32(), cursor.u32(), cursor.u32() if has_base else None) for _ in range(count)]
    header_checksum = cursor.check("header")
    header_length = cursor.position

    content = bytearray()
    for length, content_crc, base_crc in directory:
        require(2 <= length <= segment_size + 1, "a segment's length is 2 to the segment size + 1")
        start = len(content)
        size = min(segment_size, description.size - start)
        base_piece = base[start : start + size] if has_base else None
        require(not has_base or crc(base_piece) == base_crc, "the base matches its checksum")
        piece = read_segment(cursor.take(length), size, base_piece, flags & HAS_TIERS, flags & HAS_CHANGES)
        require(crc(piece) == content_crc, "a piece matches its checksum")
        content += piece
    cursor.finish()
    return Frame(dtype, shape, bytes(content), flags, header_length, header_checksum)


def frame_length(data):
    """Of the frame that `data` starts with."""
    cursor = Cursor(data)
    description = read_description(cursor, b"\x89HNT")
    count, entry = ceil_div(description.size, cursor.varint()), 12 if description.flags & HAS_BASE else 8
    segments = sum(int.from_bytes(cursor.take(entry)[:4], "little") for _ in range(count))
    return cursor.position + 4 + segments
