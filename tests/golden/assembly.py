"""Assembles frames and operator buffers field by field, for what the encoder never writes."""

import struct

import numpy as np

from tests.reference.conventions import ceil_div, crc
from tests.reference.dtypes import NAMES
from tests.reference.rans import WIDE
from tests.reference.stream import LANES


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def sealed(data):
    return data + struct.pack("<I", crc(data))


def description(magic, flags, code, shape, version=1):
    fields = bytes([code, len(shape)]) + b"".join(map(varint, shape))
    return sealed(magic + bytes([version, flags]) + varint(len(fields)) + fields)


def frame(x, segments, segment_size=262144, base=None, flags=0):
    content, flags = x.tobytes(), flags | (0 if base is None else 2)
    header = description(b"\x89HNT", flags, NAMES.index(x.dtype.name), x.shape) + varint(segment_size)
    for start, segment in zip(range(0, len(content), segment_size), segments, strict=True):
        header += struct.pack("<II", len(segment), crc(content[start : start + segment_size]))
        if base is not None:
            header += struct.pack("<I", crc(base.tobytes()[start : start + segment_size]))
    return sealed(header) + b"".join(segments)


def raw_stream(values):
    return b"\0" + np.asarray(values).astype(np.uint8).tobytes()


def constant_stream(value):
    return bytes([1, 0, value])


def tiers_stream(values, low_bits, widths):
    """Each tier names the commonest of the values that reach it."""
    values = np.asarray(values).astype(np.uint8)
    stream = bytes([5 | low_bits << 3 | len(widths) - 1 << 6])
    for bits in widths:
        low, high, onward = values % 2**low_bits, values >> low_bits, 2**bits - 1
        named = np.argsort(-np.bincount(high, minlength=256), kind="stable")[:onward]
        codes = np.full(256, onward)
        codes[named] = range(onward)
        values = high[codes[high] == onward]
        stream += (
            bytes([bits, *named]) + varint(len(values)) + _groups(low, low_bits) + _groups(codes[high], bits)
        )
        low_bits = 0
    return stream + values.tobytes()


def _groups(fields, bits):
    rows = np.pad(fields, (0, -len(fields) % 256)).astype(np.uint8).reshape(-1, 8, 32)
    columns = np.unpackbits(rows.transpose(0, 2, 1)[..., None], -1, bits, "little").reshape(
        len(rows), 32, 8 * bits
    )
    return np.packbits(columns, -1, "little").transpose(0, 2, 1).tobytes()


def rans_stream(values, variant, lanes, first, count, contexts=None):
    """Bytes outside the `count` from `first` on escape. There is a table for each context."""
    values = np.asarray(values).astype(np.uint8)
    contexts = np.zeros(len(values), int) if contexts is None else contexts
    symbols = np.minimum((values.astype(int) - first) % 256, count)
    tables = [_frequencies(symbols[contexts == c], count, variant) for c in range(contexts.max() + 1)]
    starts = [np.cumsum([0, *table]).tolist() for table in tables]

    states, units, unit_range = [variant.least_state] * lanes, [], 1 << 8 * variant.unit_size
    for i, (symbol, context) in reversed(list(enumerate(zip(symbols, contexts, strict=True)))):
        state, frequency = states[i % lanes], tables[context][symbol]
        if state >= variant.least_state // variant.slots * unit_range * frequency:
            state, unit = divmod(state, unit_range)
            units.append(unit.to_bytes(variant.unit_size, "little"))
        states[i % lanes] = state // frequency * variant.slots + state % frequency + starts[context][symbol]
    if variant is WIDE:
        coded = struct.pack(f"<{lanes}I", *states)
    else:
        coded = bytes(state & 255 for state in states) + bytes(state >> 8 for state in states)
    coded += b"".join(reversed(units))

    header = (3 if variant is WIDE else 2) | LANES.index(lanes) << 3 | len(tables) - 1 << 5
    escaped = values[symbols == count].tobytes()
    sizes = varint(len(coded)) + varint(len(escaped))
    return bytes([header, first, count - 1]) + _table_bytes(tables) + sizes + coded + escaped


def _frequencies(symbols, count, variant):
    most, counts = variant.frequencies[-1], np.bincount(symbols, minlength=count + 1)
    frequencies = np.minimum(1 + counts * (variant.slots - count - 1) // len(symbols), most)
    while frequencies.sum() < variant.slots:
        frequencies[frequencies.argmin()] += 1
    return frequencies.tolist()


def _table_bytes(tables):
    bits = ""
    for table in tables:
        for previous, frequency in zip([0, *table], table, strict=False):
            order, change = previous.bit_length() * 2 // 3, frequency - previous
            code = f"{(2 * change if change >= 0 else -2 * change - 1) + (1 << order):b}"
            bits += "0" * (len(code) - 1 - order) + code
    return np.packbits([int(bit) for bit in bits]).tobytes()


def operator_buffers(x, streams, flags, capacity):
    """Returns `mantissa`, `fixed` and `var`. `streams` has the stream of each segment."""
    count, values = len(streams), operator_segment_values(x)
    pieces = [x.reshape(-1)[i * values : (i + 1) * values].tobytes() for i in range(count)]
    segments = [struct.pack("<I", crc(piece)) + stream for piece, stream in zip(pieces, streams, strict=True)]
    directory = struct.pack(f"<{count}I", *map(len, segments))
    header = description(b"\x89HNO", flags, NAMES.index(x.dtype.name), x.shape)
    header_size = len(header) + 64
    fixed, var, used = bytearray(header_size), bytearray(), [header_size]

    def place(data, end):
        fits = min(len(data), end - len(fixed))
        fixed.extend(data[:fits])
        var.extend(data[fits:])
        if fits:
            used.append(len(fixed))

    place(directory, capacity)
    first_slot, cores = len(fixed), min(count, 64)
    for core in range(cores):
        begin, stop = core * count // cores, (core + 1) * count // cores
        has_slot = flags == 0 and stop < count
        end = first_slot + (capacity - first_slot) // count * stop if has_slot else capacity
        place(b"".join(segments[begin:stop]), end)
        position = {0: end, 2: min(64 * ceil_div(len(fixed), 64), capacity)}.get(flags, len(fixed))
        fixed.extend(bytes(position - len(fixed)))

    mantissa = x.reshape(-1, 1).view(np.uint8)[:, :-1].tobytes()
    header += struct.pack("<3Q", capacity, used[-1], len(var)) + _probes(mantissa) + _probes(var)
    fixed[:header_size] = sealed(header + struct.pack("<I", crc(directory)))
    return mantissa, bytes(fixed[: used[-1]]), bytes(var)


def operator_segment_values(x):
    return 128 * ceil_div(x.size // 64, 2 * ceil_div(x.nbytes, 262144))


def _probes(data):
    return bytes(data[len(data) * (2 * i + 1) // 32] if data else 0 for i in range(16))
