"""What a container in a solid archive borrows from the others."""

import re

from .cast import cast
from .conventions import Cursor, crc, require
from .features import meet

CHUNK = 65536


def borrowed(note, size, original_of):
    """`original_of(name)` is what a lender restores to."""
    cursor = Cursor(note)
    offset = cursor.u64()
    name, start, *types = lender_of(note), *cursor.rest().decode("utf-8", "surrogatepass").split("\0")[1:]
    require(
        re.fullmatch("[0-9]{1,19}", start) and len(types) in (0, 2), "a loan has a start, and a whole cast"
    )
    data = original_of(name)[int(start) :]
    meet("loan", "cast", when=bool(types))
    if types:
        data = cast(data[: len(data) // _itemsize(types[0]) * _itemsize(types[0])], *types)
    require(offset + size <= len(data), "a lender has all that is borrowed")
    return data[offset : offset + size]


def lender_of(note):
    name = note[8:].decode("utf-8", "surrogatepass").partition("\0")[0]
    is_within = all(part not in ("", ".", "..") for part in name.split("/"))
    require(name.endswith(".hans") and is_within, "a lender is a container within the archive")
    return name


def read_repeat(record, original_of):
    require(crc(record.payload) == record.content, "a repeat's checksums match theirs")
    data = borrowed(record.note, record.size, original_of)
    checks = (crc(data[at : at + CHUNK]).to_bytes(4, "little") for at in range(0, len(data), CHUNK))
    require(b"".join(checks) == record.payload, "a repeat matches its checksums")
    meet("loan", "repeat")
    meet("loan", "several chunks", when=len(data) > CHUNK)
    return data


def _itemsize(name):
    return int(re.search("[0-9]+", name)[0]) // 8
