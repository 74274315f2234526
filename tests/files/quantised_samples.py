"""GGUF files and quantised blocks, made with NumPy alone, and the same on every machine."""

import struct

import numpy as np

from hans.core.view import view_of
from hans.files.container import records
from hans.files.container.quantised._fields import TYPES, split
from tests.codec.samples import bell
from tests.helpers import BF16, noise

FLOATS = {"F32": np.dtype(np.float32), "F16": np.dtype(np.float16), "BF16": BF16}
KINDS = [label for label in TYPES if label not in FLOATS]


def gguf_file(tensors):
    """`tensors` maps names to a type and a matrix, of floats or of rows of blocks."""
    header, body = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), 0), b""
    for name, (label, x) in tensors.items():
        number, values, size = TYPES[label]
        header += struct.pack("<Q", len(name)) + name.encode()
        header += struct.pack("<IQQIQ", 2, x[0].nbytes // size * values, len(x), number, len(body))
        body += x.tobytes() + bytes(-x.nbytes % 32)
    return header + bytes(-len(header) % 32) + body


def awkward_weights(label, rows):
    """Rows of 256 floats. Every other one has what arithmetic may get wrong."""
    x = bell((rows, 256))
    x[1::8] = np.ldexp(x[1::8], np.repeat([-130, -36, -18, -10, 12, 20, 44, 120], 32))
    x[3::8, :128] = np.repeat(np.float32([0, -0.0, 0.25, -0.25]), 32)
    x[3::8, 128:] = np.round(x[3::8, 128:] * 256) / 256  # so that peaks tie, and quants fall on halves
    x[5::8, ::13] = np.resize(np.float32([np.nan, np.inf, -np.inf, 2**40, -(2**-40), 65520]), 20)
    x[7::16], x[15::16] = np.abs(x[7::16]), 0
    with np.errstate(over="ignore"):
        return x.astype(FLOATS[label])


def random_blocks(label, rows, seed=0):
    _, values, size = TYPES[label]
    return noise((rows, 256 // values * size), seed)


def with_ideal_steps(label, x):
    """Random blocks, but in the plainest types with the very halves that these weights call for."""
    blocks = random_blocks(label, len(x))
    with np.errstate(all="ignore"):
        groups = x.astype(np.float32).reshape(-1, 32)
        low, high = groups.min(1) + 0, groups.max(1) + 0  # machines differ on which zero is the lesser
        peaks = np.where(high > -low, high, low)
        halves = {
            "Q4_0": [peaks / -8],
            "Q5_0": [peaks / -16],
            "Q8_0": [np.abs(peaks) / 127],
            "Q4_1": [(high - low) / 15, low],
            "Q5_1": [(high - low) / 31, low],
        }.get(label)
        if halves:
            stored = np.nan_to_num(np.stack(halves, 1)).astype(np.float16, order="C").view(np.uint8)
            blocks.reshape(len(groups), -1)[:, : stored.shape[1]] = stored
    return blocks


def blocks_entry(label, blocks, weights_label=None, weights=None, name="w", level="small"):
    """A record's kind, note, size, content and payload, whether or not a frame would be smaller."""

    def read(buffer):
        buffer[:] = weights.tobytes()

    room = bytearray(3 * blocks.nbytes + 1024)
    data = view_of(blocks.tobytes(), "blocks")
    length, content = split(label, data, 1, weights_label, read, level, view_of(room, "room"))
    note = records.base_note(f"\0{weights.dtype.name}\0{name}", 0) if weights_label else b""
    return records.Kind.BLOCKS, note, blocks.nbytes, content, bytes(room[:length])


def pairings(rows):
    """Yields each type with blocks, alone and with weights of four types."""
    for number, label in enumerate(KINDS):
        yield label, random_blocks(label, rows), None, None
        for weights_label in FLOATS:
            weights = awkward_weights(weights_label, rows)
            yield label, with_ideal_steps(label, weights), weights_label, weights
        other = KINDS[number - 5]
        yield label, random_blocks(label, rows), other, random_blocks(other, rows, 1)
