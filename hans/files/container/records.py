"""The container's framing: a preamble, records in the original's order, the index, and a trailer.

Each record's checksum also covers its position in the original, so that none can be moved or dropped.
Its `content` is the checksum of its frame's header, of the bytes that it repeats, or of the index. The index
lists these, so that two containers cannot be spliced unnoticed.
"""

import enum
import struct
from dataclasses import dataclass

from hans.codec import CONTAINER_MAGIC, KINDS, checksum, frame_bound
from hans.core.errors import CorruptDataError, UnsupportedFormatError
from hans.core.limits import MAX_INDEX
from hans.files.io.sources import Source

SUFFIX = ".hans"
VERSION = 1
HAS_COPIES, HAS_BASE = 1, 2
MAX_PIECE = 2 << 20  # bytes of the original in one record
MAX_NOTE = 0xFFFF

PREAMBLE = struct.Struct("<4sBBI")  # magic, version, flags, checksum
HEADER = struct.Struct("<BHIIII")  # kind, note length, payload length, original length, content, checksum
TRAILER = struct.Struct("<QQI")  # the index's position, the original's size, checksum
COPY_NOTE = struct.Struct("<Q")  # where in the original
BASE_NOTE = struct.Struct("<Q")  # where in the base's tensor; the tensor's name follows
MIN_RECORD = HEADER.size + COPY_NOTE.size
MAX_RECORD = HEADER.size + MAX_NOTE + frame_bound(MAX_PIECE)


class Kind(enum.IntEnum):
    FRAME = 1
    COPY = 2
    INDEX = 3


@dataclass(frozen=True, slots=True)
class Record:
    kind: int
    note: bytes
    offset: int  # in the original
    size: int
    payload_start: int  # in the container
    payload_size: int
    content: int

    @property
    def end(self) -> int:
        return self.payload_start + self.payload_size

    @property
    def length(self) -> int:
        return HEADER.size + len(self.note) + self.payload_size


def _sealed(layout: struct.Struct, *fields: object, context: bytes = b"") -> bytes:
    body = layout.pack(*fields, 0)[:-4]
    return body + checksum(body + context).to_bytes(4, "little")


def preamble(flags: int, version: int = VERSION) -> bytes:
    return _sealed(PREAMBLE, CONTAINER_MAGIC, version, flags)


def record_header(kind: int, note: bytes, payload_size: int, offset: int, size: int, content: int) -> bytes:
    return (
        _sealed(
            HEADER, kind, len(note), payload_size, size, content, context=note + offset.to_bytes(8, "little")
        )
        + note
    )


def trailer(index_position: int, size: int) -> bytes:
    return _sealed(TRAILER, index_position, size)


def is_container(source: Source) -> bool:
    """Also true if only the magic is damaged."""
    start = source.read(0, PREAMBLE.size)
    if len(start) < PREAMBLE.size:
        return bool(start) and CONTAINER_MAGIC.startswith(start[:4])
    return start[:4] == CONTAINER_MAGIC or start[4:] == preamble(start[5], start[4])[4:]


def is_delta(source: Source) -> bool:
    start = source.read(0, PREAMBLE.size)
    return len(start) == PREAMBLE.size and start == preamble(start[5], start[4]) and bool(start[5] & HAS_BASE)


def unknown(source: Source, what: str) -> UnsupportedFormatError:
    return UnsupportedFormatError(f"{source.name} has {what}; upgrade hans to read it")


def read_flags(source: Source) -> int:
    start = source.read(0, PREAMBLE.size)
    if start and not is_container(source):
        raise UnsupportedFormatError(
            f"{source.name} is {KINDS.get(start[:4], 'not a file compressed by hans')}"
        )
    if len(start) < PREAMBLE.size or start != preamble(start[5], start[4]):
        raise CorruptDataError(f"{source.name} is truncated, or its first bytes are damaged")
    if start[4] != VERSION:
        raise unknown(source, f"format version {start[4]}")
    if start[5] & ~(HAS_COPIES | HAS_BASE):
        raise unknown(source, f"unknown flags {start[5]:#04x}")
    return start[5]


def read_record(source: Source, position: int, offset: int, flags: int) -> Record:
    """The header at `position`, which must describe the original from `offset` on, and suit the `flags`."""
    header = bytearray(HEADER.size)
    source.fill(position, memoryview(header))
    kind, note_size, payload_size, size, content, _ = HEADER.unpack(header)
    note = source.read(position + HEADER.size, note_size) if note_size else b""
    if header + note != record_header(kind, note, payload_size, offset, size, content):
        raise CorruptDataError(f"{source.name} is damaged or truncated in the record at byte {position}")
    is_sound = {
        Kind.FRAME: 0 < size <= MAX_PIECE
        and payload_size <= frame_bound(size)
        and (not note_size or (note_size >= BASE_NOTE.size and flags & HAS_BASE)),
        Kind.COPY: 0 < size <= MAX_PIECE
        and not payload_size
        and note_size == COPY_NOTE.size
        and flags & HAS_COPIES,
        Kind.INDEX: not size and payload_size <= MAX_INDEX and not note_size,
    }.get(kind)
    if is_sound is None:
        raise unknown(source, f"a record of unknown kind {kind}")
    if not is_sound or (kind == Kind.COPY and COPY_NOTE.unpack(note)[0] + size > offset):
        raise CorruptDataError(f"{source.name} has an impossible record at byte {position}")
    return Record(kind, note, offset, size, position + HEADER.size + note_size, payload_size, content)
