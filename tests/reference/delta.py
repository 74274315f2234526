"""The model that codes a float's distance in bins from the base's."""

from .conventions import require
from .features import meet
from .stream import read_stream

U32 = 1 << 32


def read_delta(cursor, base_words, width):
    require(width in (2, 4), "the delta model is for widths 2 and 4")
    m, drop, floor = cursor.u8(), cursor.u8(), cursor.u8()
    require(m + drop <= {2: 10, 4: 23}[width], "the mantissa fits the width")
    require(floor >= 2, "the floor is at least 2")
    raw = cursor.take(cursor.varint())
    symbols = read_stream(cursor, len(base_words))
    meet("delta", "drop", when=drop)

    sign_at = 8 * width - drop - 1
    words, used = [], 0
    for s, b in zip(symbols, base_words, strict=True):
        if s == 255:
            meet("delta", "escape")
            high, raw_count = 0, sign_at + 1
        else:
            float_bin = (_bin_of(b >> drop, sign_at, m, floor) + s - 127) % U32
            high, raw_count = _floats_in(float_bin, sign_at, m, floor)
        bits = int.from_bytes(raw[used // 8 : used // 8 + 5], "little") >> used % 8
        used += raw_count
        words.append(((high | bits % (1 << raw_count)) << drop) % (1 << 8 * width))
    require(0 <= 8 * len(raw) - used < 8, "the raw bits are used up")
    return words


def _bin_of(b, sign_at, m, floor):
    magnitude = b & (1 << sign_at) - 1
    exponent = min(magnitude >> m, floor)
    steps = (magnitude + (1 << m) - (exponent << m)) % U32 >> min(floor - exponent, 31)
    float_bin = 0 if magnitude == 0 else steps + 1
    return ~float_bin if b >> sign_at else float_bin


def _floats_in(float_bin, sign_at, m, floor):
    """The high bits that a bin's floats share, and the count of raw bits that tell them apart."""
    negative = float_bin >> 31
    steps = ((~float_bin if negative else float_bin) - 1) % U32
    if steps == 0:
        meet("delta", "lowest bin")
        return negative << sign_at, sign_at
    if steps >= 1 << 31:
        meet("delta", "zero")
        return negative << sign_at, 0
    below = max(m + 1 - steps.bit_length(), 0)
    meet("delta", "below the floor" if below else "above the floor")
    return (negative << sign_at | (steps << below) + (floor - 1 - below << m)) % U32, below
