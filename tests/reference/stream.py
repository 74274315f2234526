"""A run of bytes in one of six modes."""

from .conventions import ceil_div, require, require_known
from .features import meet
from .rans import NARROW, WIDE, read_rans
from .tiers import read_tiers
from .zstd_block import read_zstd_block

LANES = [1, 32, 64, 128]
MODES = {0: "raw", 1: "packed", 2: "narrow", 3: "wide", 4: "zstd", 5: "tiers"}


def mode_of(header, contexts=1, may_use_tiers=False):
    mode, lane_code, tables = MODES.get(header & 7), header >> 3 & 3, (header >> 5) + 1
    is_listed = {
        "tiers": may_use_tiers,
        "narrow": tables == 1,
        "wide": lane_code < 3 and tables in (1, contexts),
    }.get(mode, header in MODES)
    require_known(is_listed, "stream header", header)
    return mode


def read_stream(cursor, n, contexts=1, column_contexts=(0,)):
    """The context of value `i` is `column_contexts[i % len(column_contexts)]`."""
    header = cursor.u8()
    mode = mode_of(header, contexts, cursor.may_use_tiers)
    meet("stream", mode)
    if mode == "raw":
        return cursor.take(n)
    if mode == "packed":
        return _read_packed(cursor, n)
    if mode == "zstd":
        return read_zstd_block(cursor, n)
    if mode == "tiers":
        return read_tiers(cursor, n, header >> 3 & 7, (header >> 6) + 1)
    lanes, tables = LANES[header >> 3 & 3], (header >> 5) + 1
    variant = NARROW if mode == "narrow" else WIDE
    return read_rans(cursor, n, variant, lanes, tables, column_contexts if tables > 1 else (0,))


def _read_packed(cursor, n):
    layout, constant = cursor.u8(), cursor.u8()
    shift, bits = layout & 7, layout >> 3
    require(bits <= 7 and shift + bits <= 8, "a field lies within a byte, and is smaller")
    meet("packed bits", bits)
    meet("packed", "shift", when=shift and bits)
    meet("packed", "constant", when=constant and bits)
    meet("packed", "short group", when=n % 256 and bits)
    if bits == 0:
        return bytes([constant]) * n

    values = bytearray()
    for start in range(0, n, 256):
        g = min(256, n - start)
        c = ceil_div(g, 8)
        group = cursor.take(c * bits)
        columns = [int.from_bytes(group[j::c], "little") for j in range(c)]
        for i in range(g):
            r, j = divmod(i, c)
            field = (columns[j] >> r * bits) % (1 << bits)
            values.append(field << shift | constant)
    return bytes(values)
