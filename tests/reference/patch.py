"""Frames against a base, and then their names."""

import json

from .conventions import Cursor, require, require_known
from .frame import HAS_BASE, frame_length, read_frame


def read_patch(data, base):
    """`base` and the result map names to contents."""
    cursor = Cursor(data)
    require_known(cursor.take(4) == b"\x89HNP", "magic", data[:4])
    version, flags, rest = cursor.u8(), cursor.u8(), cursor.take(len(data) - 10)
    cursor.check("patch")
    require_known((version, flags) == (1, 0), "version and flags", (version, flags))
    frames = []
    while rest:
        length = frame_length(rest)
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
