"""Valid frames that the encoder writes rarely or never."""

import struct

import numpy as np

from tests.codec.samples import bell, with_outliers
from tests.golden.assembly import constant_stream, frame, rans_stream, raw_stream, varint
from tests.helpers import BF16, noise
from tests.reference.rans import NARROW, WIDE

PLANES, SCALED, DELTA = 2, 3, 4


def assembled_frames():
    """Yields (name, frame, tensor, base)."""
    for rotation, width in [(2, 1), (3, 2), (5, 4), (6, 8), (7, 2)]:
        x = noise(75 * width).view(f"u{width}")
        yield f"rotation {rotation}", frame(x, [_planes(x.tobytes(), width, rotation)]), x, None

    x = noise(250).view(np.uint16)
    pieces = [x.tobytes()[start : start + 101] for start in range(0, 250, 101)]
    segments = [b"\0" + pieces[0], b"\0" + pieces[1], _planes(pieces[2], 8, 0)]
    yield "segments that split elements", frame(x, segments, segment_size=101), x, None

    x = (bell(300) * 100).astype(np.int8)
    for variant, lanes in [(NARROW, 1), (NARROW, 128), (WIDE, 64)]:
        segment = bytes([PLANES, 1]) + rans_stream(_folded(x), variant, lanes, 0, 6)
        yield f"{variant.name} lanes {lanes}", frame(x, [segment]), x, None

    x = with_outliers(bell((12, 25))).astype(BF16)
    for parts, contexts in [(1, 1), (2, 1), (4, 2), (5, 3), (7, 4)]:
        yield f"grid {parts}", frame(x, [_scaled(x.view(np.uint16), parts, contexts, 0)]), x, None
    x = noise(120).view(np.int16).reshape(6, 10)
    yield "scaled under a filter", frame(x, [_scaled(_folded(x), 1, 1, 1)]), x, None
    whole_words = bytes([7, 0, 2]) + varint(x.nbytes) + _folded(x).tobytes() + constant_stream(255)
    yield "delta under a filter", frame(x, [bytes([DELTA | 1 << 3, 1]) + whole_words], base=~x), x, ~x

    x = noise(5)
    yield "long varint", frame(x, [b"\1" + _zstd_block_with_long_length(x.tobytes())]), x, None


def _folded(x):
    """Applies filter 1."""
    return (x << 1 ^ x >> 8 * x.itemsize - 1).view(f"u{x.itemsize}")


def _planes(piece, width, rotation):
    words = np.frombuffer(piece, np.uint8).reshape(-1, width)[:, ::-1].copy()
    words[:, :2] = np.packbits(np.roll(np.unpackbits(words[:, :2], axis=1), -rotation, axis=1), axis=1)
    return bytes([PLANES | width.bit_length() - 1 << 3, rotation << 2]) + b"".join(map(raw_stream, words.T))


def _scaled(words, parts, contexts, word_filter):
    (rows, columns), shift, step, origin = words.shape, 6, 2, 150
    words = words.astype(int)
    row_octaves = np.arange(rows) % 5 * (parts & 1)
    column_octaves = np.arange(columns) % 3 * (parts >> 1 & 1)
    signs = np.arange(columns) % (2 * contexts) * (parts >> 2)
    levels = (words & 0x7FFF) >> shift
    relative = levels - origin - (row_octaves[:, None] + column_octaves) * step
    escapes = (relative < 0) | (relative >= 127)
    symbols = np.where(escapes, 127, relative) << 1 | (words >> 15 ^ signs) & 1

    scales = [row_octaves, column_octaves, signs]
    return b"".join(
        [
            bytes([SCALED | 1 << 3, word_filter]),
            struct.pack("<BBBH", shift, step, parts | contexts - 1 << 3, origin),
            varint(columns) + varint(int(escapes.sum())) + levels[escapes].astype("<u2").tobytes(),
            *(raw_stream(values) for bit, values in enumerate(scales) if parts >> bit & 1),
            rans_stream(symbols.reshape(-1), WIDE, 32, 150, 50, np.tile(signs >> 1, rows)),
            raw_stream(words % (1 << shift)),
        ]
    )


def _zstd_block_with_long_length(piece):
    last_raw_block = (len(piece) << 3 | 1).to_bytes(3, "little")
    zstd_frame = b"\x28\xb5\x2f\xfd\x20" + bytes([len(piece)]) + last_raw_block + piece
    return bytes([len(zstd_frame) | 128, *[128] * 7, 0]) + zstd_frame
