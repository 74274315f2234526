"""A compressed file: its preamble, records and trailer."""

from typing import NamedTuple

from .base_note import base_for, is_long
from .blocks import read_blocks
from .container_index import read_index
from .conventions import Cursor, crc, require, require_known
from .features import meet
from .frame import HAS_BASE, read_frame
from .loan import lender_of, read_repeat

MAGIC = b"\x89HNS"
MAY_COPY, MAY_HAVE_BASE, MAY_HAVE_LONG_NOTES, MAY_HAVE_BLOCKS, HAS_LENDERS = 1, 2, 4, 8, 16
FRAME, COPY, INDEX, BLOCKS, REPEAT = 1, 2, 3, 4, 5


class Container(NamedTuple):
    original: bytes
    index: dict
    tensors: dict


class Record(NamedTuple):
    kind: int
    size: int
    content: int
    note: bytes
    payload: bytes
    start: int  # in the original
    length: int  # in the container


def read_container(data, base=None, original_of=None):
    """`base` is the base model, as {place: {(dtype, tensor name): Tensor}}.

    `original_of(name)` is what a lender restores to.
    """
    cursor = Cursor(data)
    require_known(cursor.take(4) == MAGIC, "magic", data[:4])
    version, flags = cursor.u8(), cursor.u8()
    cursor.check("preamble")
    require_known(version == 1, "version", version)
    require_known(flags < 32 and not (flags & HAS_LENDERS and flags & MAY_HAVE_BASE), "flags", flags)
    base = original_of if flags & HAS_LENDERS else base
    meet("container flags", flags)

    original, records = bytearray(), []
    while (record := _read_record(cursor, len(original))).kind != INDEX:
        require(1 <= record.size <= 1 << 21, "a record holds 1 to 2^21 bytes")
        if record.kind == FRAME:
            original += _read_framed(record, flags, base)
        elif record.kind == BLOCKS:
            require(flags & MAY_HAVE_BLOCKS, "the preamble announces blocks")
            _check_note(record, flags)
            original += read_blocks(record, base)
        elif record.kind == REPEAT:
            require(flags & HAS_LENDERS, "the preamble announces lenders")
            original += read_repeat(record, base)
        else:
            require(flags & MAY_COPY, "the preamble announces copies")
            original += _read_copied(record, original, records)
        records.append(record)
    meet("records", len(records) if len(records) < 2 else "several")
    require(record.size == 0 and not record.note, "the index has no size and no note")
    require(crc(record.payload) == record.content, "the index matches its checksum")

    index_position = cursor.position - record.length
    trailer = Cursor(cursor.take(20))
    require((trailer.u64(), trailer.u64()) == (index_position, len(original)), "the trailer fits the records")
    trailer.check("trailer")
    cursor.finish()
    container = Container(bytes(original), *read_index(record.payload, records, bytes(original)))
    listed = container.index.get("lenders", [])
    require(bool(listed) == bool(flags & HAS_LENDERS), "the index has lenders if the preamble says so")
    for each in (each for each in records if listed and each.note and each.kind != COPY):
        require(lender_of(each.note) in listed, "the index lists every lender")
        meet("borrower", each.kind)
    return container


def read_base_model(path, earlier=None):
    """Lists a container, or a folder of them, as a base. `earlier` is its own base, if it is a delta."""
    root, files = (path, path.rglob("*.hans")) if path.is_dir() else (path.parent, [path])
    model = {}
    for file in files:
        place, tensors = file.relative_to(root).as_posix(), read_container(file.read_bytes(), earlier).tensors
        model[place.removesuffix(".hans")] = {(x.dtype, name): x for name, x in tensors.items()}
    return model


def _read_record(cursor, start):
    fields = Cursor(cursor.take(15))
    kind, note_length, payload_length = fields.u8(), fields.u16(), fields.u32()
    size, content = fields.u32(), fields.u32()
    check, note = cursor.u32(), cursor.take(note_length)
    require(crc(fields.data + note + start.to_bytes(8, "little")) == check, "a record matches its checksum")
    require_known(kind in (FRAME, COPY, INDEX, BLOCKS, REPEAT), "record kind", kind)
    meet("record kind", kind)
    payload = cursor.take(payload_length)
    return Record(kind, size, content, note, payload, start, 19 + note_length + payload_length)


def _check_note(record, flags):
    require(not record.note or flags & (MAY_HAVE_BASE | HAS_LENDERS), "the preamble announces a base")
    require(not is_long(record.note) or flags & MAY_HAVE_LONG_NOTES, "the preamble announces long notes")


def _read_framed(record, flags, base):
    _check_note(record, flags)
    frame = read_frame(record.payload, base_for(record.note, record.size, base) if record.note else None)
    require(bool(frame.flags & HAS_BASE) == bool(record.note), "only a frame with a base has a note")
    require(len(frame.content) == record.size, "a frame has its record's size")
    require(frame.header_length <= 1024, "a record's frame has a header of at most 1024 bytes")
    most = record.size + 13 * (record.size // 24576) + 90
    require(len(record.payload) <= most, "a record's frame is not much longer than its content")
    require(frame.header_checksum == record.content, "a frame belongs to its record")
    return frame.content


def _read_copied(record, original, earlier):
    require(len(record.note) == 8 and not record.payload, "a copy has an offset, and no payload")
    start = int.from_bytes(record.note, "little")
    end = start + record.size
    require(end <= record.start, "a copy's bytes end at or before its start")
    sources = [source for source in earlier if source.start < end and start < source.start + source.size]
    require(all(source.kind != COPY for source in sources), "a copy's bytes lie in no copy")
    require(crc(original[start:end]) == record.content, "a copy matches its checksum")
    return original[start:end]
