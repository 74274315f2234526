"""The payload of a record of quantised blocks."""

from .base_note import base_for
from .block_prediction import FLOATS, predicted, read_weights, uncentred
from .block_types import TYPES, Block, read_numbers, write_block
from .conventions import Cursor, crc, require, require_known
from .features import meet
from .frame import HAS_BASE, frame_length, read_frame

NO_WEIGHTS = 255


def read_blocks(record, base):
    require(len(record.payload) <= 1 << 21, "a payload of blocks has at most 2^21 bytes")
    cursor = Cursor(record.payload)
    number, weights_number, blocks_crc, weights_crc = cursor.u8(), cursor.u8(), cursor.u32(), cursor.u32()
    require(crc(record.payload[:10]) == record.content, "a head belongs to its record")
    require_known(number in TYPES, "block type", number)
    require_known(weights_number in (*TYPES, *FLOATS, NO_WEIGHTS), "weights type", weights_number)
    kind = TYPES[number]
    count, rest = divmod(record.size, kind.size)
    require(not rest, "a record holds whole blocks")
    require(bool(record.note) == (weights_number != NO_WEIGHTS), "only blocks with weights have a note")
    blocks = read_fields(cursor, kind, count)
    cursor.finish()

    meet("predicted blocks" if record.note else "blocks", kind.name)
    if record.note:
        data = _weights_of(record.note, weights_number, count * kind.values, base)
        require(crc(data) == weights_crc, "the weights match their checksum")
        weights = read_weights(weights_number, data)
        blocks = [
            predicted(kind, misses, weights[i * kind.values : (i + 1) * kind.values])
            for i, misses in enumerate(blocks)
        ]
    else:
        blocks = [uncentred(kind, block) for block in blocks]
    content = b"".join(write_block(kind, block) for block in blocks)
    require(crc(content) == blocks_crc, "blocks match their checksum")
    return content


def read_fields(cursor, kind, count):
    def field(size):
        if not size:
            return [b""] * count
        frame = read_frame(cursor.take(frame_length(cursor.data[cursor.position :])))
        require(len(frame.content) == count * size and not frame.flags & HAS_BASE, "a field fits its blocks")
        return [frame.content[at : at + size] for at in range(0, count * size, size)]

    bits = kind.quant_bits
    _, width, _ = strip = (0, 2, 32) if bits == 2 else (0, 4, 16) if bits <= 4 else (0, 8, 1)
    sizes = 2, 2 * (kind.m is not None), *kind.numbers, kind.values * width // 8
    return [
        Block(
            int.from_bytes(d, "little"),
            int.from_bytes(m, "little"),
            list(scales),
            list(mins),
            read_numbers(quants, [strip], kind.values),
        )
        for d, m, scales, mins, quants in zip(*map(field, sizes), strict=True)
    ]


def _weights_of(note, number, values, base):
    name, size, per = (*FLOATS[number], 1) if number in FLOATS else TYPES[number][:3]
    meet("weights", name)
    require(values % per == 0, "the weights are whole blocks")
    data = base_for(note, values // per * size, base)
    require(len(data) == values // per * size, "the base has the weights")
    return data
