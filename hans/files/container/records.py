"""The container's framing: a preamble, records in the original's order, the index, and a trailer.

Each record's checksum also covers its position in the original, so that none can be moved or dropped.
Its `content` is the checksum of its payload's header, of the bytes that it repeats, or of the index.
The index lists these, so that two containers cannot be spliced unnoticed.
"""

import enum
import struct

from hans.codec import CONTAINER_MAGIC, KINDS, checksum, frame_bound
from hans.core.errors import CorruptDataError, UnsupportedFormatError
from hans.files.io.sources import Source
from hans.files.io.suffixes import SUFFIX as SUFFIX

VERSION = 1
HAS_COPIES, HAS_BASE, HAS_LONG_NOTES, HAS_BLOCKS, HAS_LENDERS = 1, 2, 4, 8, 16
MAX_PIECE = 2 << 20  # bytes of the original in one record
RUN = 256 << 10  # bytes; shorter records are coded together, up to this much
MAX_NOTE = 0xFFFF

PREAMBLE = struct.Struct("<4sBBI")  # magic, version, flags, checksum
HEADER = struct.Struct("<BHIIII")  # kind, note length, payload length, original length, content, checksum
TRAILER = struct.Struct("<QQI")  # the index's position, the original's size, checksum
COPY_NOTE = struct.Struct("<Q")  # where in the original
BASE_NOTE = struct.Struct("<Q")  # where in the base's tensor; the tensor's name follows
MIN_RECORD = HEADER.size + COPY_NOTE.size
MAX_RECORD = HEADER.size + MAX_NOTE + frame_bound(MAX_PIECE)

Entry = tuple[int, int, int]  # a record as the index lists it: its original length, its own, and its content


class Kind(enum.IntEnum):
    FRAME = 1
    COPY = 2
    INDEX = 3
    BLOCKS = 4
    REPEAT = 5


def _sealed(layout: struct.Struct, *fields: object) -> bytes:
    body = layout.pack(*fields, 0)[:-4]
    return body + checksum(body).to_bytes(4, "little")


def preamble(flags: int, version: int = VERSION) -> bytes:
    return _sealed(PREAMBLE, CONTAINER_MAGIC, version, flags)


def trailer(index_position: int, size: int) -> bytes:
    return _sealed(TRAILER, index_position, size)


def is_container(source: Source) -> bool:
    """Also true if only the magic is damaged."""
    start = source.read(0, PREAMBLE.size)
    if len(start) < PREAMBLE.size:
        return bool(start) and CONTAINER_MAGIC.startswith(start[:4])
    return start[:4] == CONTAINER_MAGIC or start[4:] == preamble(start[5], start[4])[4:]


def is_delta(source: Source) -> bool:
    return _has_flag(source, HAS_BASE)


def is_borrower(source: Source) -> bool:
    return _has_flag(source, HAS_LENDERS)


def _has_flag(source: Source, flag: int) -> bool:
    start = source.read(0, PREAMBLE.size)
    return len(start) == PREAMBLE.size and start == preamble(start[5], start[4]) and bool(start[5] & flag)


def unknown(name: str, what: str) -> UnsupportedFormatError:
    return UnsupportedFormatError(f"{name} has {what}; upgrade hans to read it")


def read_flags(source: Source) -> int:
    start = source.read(0, PREAMBLE.size)
    if start and not is_container(source):
        raise UnsupportedFormatError(
            f"{source.name} is {KINDS.get(start[:4], 'not a file compressed by hans')}"
        )
    if len(start) < PREAMBLE.size or start != preamble(start[5], start[4]):
        raise CorruptDataError(f"{source.name} is truncated, or its first bytes are damaged")
    if start[4] != VERSION:
        raise unknown(source.name, f"format version {start[4]}")
    if start[5] & ~(HAS_COPIES | HAS_BASE | HAS_LONG_NOTES | HAS_BLOCKS | HAS_LENDERS):
        raise unknown(source.name, f"unknown flags {start[5]:#04x}")
    if start[5] & HAS_BASE and start[5] & HAS_LENDERS:
        raise unknown(source.name, "both a base and lenders")
    return start[5]


def fits_note(name: str) -> bool:
    return 4 * len(name) + BASE_NOTE.size <= MAX_NOTE


def base_note(name: str, offset: int) -> bytes:
    return BASE_NOTE.pack(offset) + name.encode(errors="surrogatepass")


def parse_base_note(note: bytes) -> tuple[str, int]:
    return note[BASE_NOTE.size :].decode(errors="surrogatepass"), BASE_NOTE.unpack_from(note)[0]
