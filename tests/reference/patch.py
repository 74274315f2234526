"""Frames against a base, and then their names."""

import json

from .conventions import Cursor, ceil_div, require, require_known
from .description import read_description
from .frame import HAS_BASE, read_frame


def read_patch(data, base):
    """`base` and the result map names to contents."""
    cursor = Cursor(data)
    require_known(cursor.take(4) == b"\x89HNP", "magic", data[:4])
    version, flags, rest = cursor.u8(), cursor.u8(), cursor.take(len(data) - 10)
    cursor.check("patch")
    require_known((version, flags) == (1, 0), "version and flags", (version, flags))
    frames = []
    while rest:
        length = _frame_length(rest)
        frames, rest = [*frames, rest[:length]], rest[length:]
    index = json.loads(read_frame(frames.pop()).content)
    require_known(all(key == "names" or key.startswith("_") for key in index), "keys", list(index))
    require(len(index["names"]) == len(frames), "each frame has a list of names")
    require(all(frame[5] & HAS_BASE for frame in frames), "each tensor's frame has a base")
    return {
        name: read_frame(frame, base[name]).content
        for names, frame in zip(index["names"], frames, strict=True)
        for name in names
    }


def _frame_length(data):
    cursor = Cursor(data)
    description = read_description(cursor, b"\x89HNT")
    count, entry = ceil_div(description.size, cursor.varint()), 12 if description.flags & HAS_BASE else 8
    segments = sum(int.from_bytes(cursor.take(entry)[:4], "little") for _ in range(count))
    return cursor.position + 4 + segments
