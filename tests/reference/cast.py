"""Floats of one type as another, in exact fractions."""

from fractions import Fraction

from .conventions import require_known
from .features import meet

# Exponent bits and mantissa bits.
TYPES = {
    "float64": (11, 52),
    "float32": (8, 23),
    "float16": (5, 10),
    "bfloat16": (8, 7),
    "float8_e5m2": (5, 2),
    "float8_e4m3fn": (4, 3),
}
NAN, INFINITY = "NaN", "infinity"


def cast(data, old, new):
    require_known(old in TYPES and new in TYPES, "cast", (old, new))
    meet("cast from", old)
    meet("cast to", new)
    old_size, new_size = ((1 + sum(TYPES[name])) // 8 for name in (old, new))
    words = (int.from_bytes(data[at : at + old_size], "little") for at in range(0, len(data), old_size))
    singles = (_word("float32", *_value(old, word)) for word in words)
    return b"".join(_word(new, *_value("float32", word)).to_bytes(new_size, "little") for word in singles)


def _value(name, word):
    e, m = TYPES[name]
    sign, exponent, mantissa = word >> e + m, word >> m & (1 << e) - 1, word & (1 << m) - 1
    if exponent == (1 << e) - 1 and (name != "float8_e4m3fn" or mantissa == 7):
        return sign, NAN if mantissa else INFINITY
    steps = mantissa + (1 << m if exponent else 0)
    return sign, steps * Fraction(2) ** (max(exponent, 1) - ((1 << e - 1) - 1) - m)


def _word(name, sign, value):
    e, m = TYPES[name]
    top, bias = (1 << e) - 1 << m, (1 << e - 1) - 1
    most, nan = (0x7E, 0x7F) if name == "float8_e4m3fn" else (top, top | 1 << m - 1)
    if value in (NAN, INFINITY):
        return sign << e + m | (nan if value == NAN else most)
    # The denominator is a power of two.
    exponent = max(value.numerator.bit_length() - value.denominator.bit_length() + bias, 1) if value else 1
    steps = round(value / Fraction(2) ** (exponent - bias - m))  # a tie goes to the even one
    return sign << e + m | min((exponent - 1 << m) + steps, most)
