"""A block from its fields: alone, or with the weights that it was quantised from.

Python's floats have more than twice a float32's bits, so rounding their result gives the float32 one.
"""

import math
import struct
from itertools import pairwise

from .block_types import TYPES, Block, read_block
from .features import meet

FLOATS = {0: ("F32", 4), 1: ("F16", 2), 30: ("BF16", 2)}
LEVELS = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]


def single(x):
    return struct.unpack("<f", struct.pack("<f", x))[0]


def tame(x):
    return x if 2**-40 <= abs(x) < 2**40 else 0.0


def from_half(bits):
    return tame(struct.unpack("<e", bits.to_bytes(2, "little"))[0])


def to_half(x):
    return int.from_bytes(struct.pack("<e", x if abs(x) < 65520 else x * math.inf), "little")


def over(a, b):
    return single(a / (b or 1))


def cap(x):
    return min(max(x, -256.0), 256.0)


def peak(numbers):
    return max(numbers, key=abs)


def least_of(kind, bits):
    return -(1 << bits - 1) if kind.m is None else 0


def value_of(kind, bits, number):
    return number - (number >> 7 << 8) if bits == 8 else number + least_of(kind, bits)


def number_for(kind, bits, guess, miss):
    least = least_of(kind, bits)
    guess = min(max(guess, least), least + (1 << bits) - 1)
    return ((guess if bits == 8 else guess - least) + miss) % (1 << bits)


def half_for(guess, miss):
    return (to_half(guess) + (-(miss >> 1) - 1 if miss & 1 else miss >> 1)) % 65536


def steps_and_depths(kind, block):
    d, m = from_half(block.d), from_half(block.m)
    if not kind.scales:
        return [d], [-m]
    steps = [d * value_of(kind, kind.scale_bits, scale) for scale in block.scales]
    return steps, [m * number for number in block.mins] or [0.0] * kind.groups


def uncentred(kind, block):
    if kind.name == "Q8_0":
        return block._replace(d=block.d ^ ((block.d >> 3) % 128 + 8) // 16 % 8)
    if kind.m is None:
        return block
    centres = [
        round(cap(over(depth, step))) for step, depth in zip(*steps_and_depths(kind, block), strict=True)
    ]
    return block._replace(quants=[quant + centres[i // kind.group] for i, quant in enumerate(block.quants)])


def read_weights(number, data):
    if number == 1:
        return [from_half(bits) for (bits,) in struct.iter_unpack("<H", data)]
    if number in FLOATS:
        size = FLOATS[number][1]
        words = (data[at : at + size].rjust(4, b"\0") for at in range(0, len(data), size))
        return [tame(struct.unpack("<f", word)[0]) for word in words]
    kind, weights = TYPES[number], []
    for at in range(0, len(data), kind.size):
        block = read_block(kind, data[at : at + kind.size])
        steps, depths = steps_and_depths(kind, block)
        for i, quant in enumerate(block.quants):
            value = LEVELS[quant] if kind.name.startswith("IQ4") else value_of(kind, kind.quant_bits, quant)
            weights.append(tame(single(steps[i // kind.group] * value - depths[i // kind.group])))
    return weights


def predicted(kind, misses, weights):
    groups = [weights[at : at + kind.group] for at in range(0, kind.values, kind.group)]
    ideal_steps, ideal_depths = zip(*(_ideal(kind, group) for group in groups), strict=True)
    if kind.scales:
        d, scales = _scales(kind, ideal_steps, misses.d, misses.scales)
        m, mins = (0, []) if kind.m is None else _scales(kind, ideal_depths, misses.m, misses.mins)
    else:
        d, scales, mins = half_for(ideal_steps[0], misses.d), [], []
        m = 0 if kind.m is None else half_for(0.0 - ideal_depths[0], misses.m)
    block = Block(d, m, scales, mins, [])
    steps, depths = steps_and_depths(kind, block)
    is_exact = not (kind.scales or misses.d or misses.m)
    meet("guess", "by level" if kind.name.startswith("IQ4") else "exact" if is_exact else "by division")

    for i, (x, miss) in enumerate(zip(weights, misses.quants, strict=True)):
        step, depth = steps[i // kind.group], depths[i // kind.group]
        if kind.name.startswith("IQ4"):
            twice = int(single(2 * cap(over(x, step)) + 512)) - 512
            block.quants.append((sum(twice >= a + b for a, b in pairwise(LEVELS)) + miss) % 16)
            continue
        if is_exact:
            t = cap(single(single(x + ideal_depths[0]) * over(1, ideal_steps[0])))
            least = least_of(kind, kind.quant_bits)
            away = int(t + math.copysign(0.5, t))
            guess = away if kind.name == "Q8_0" else int(single(t + (0.5 - least))) + least
        else:
            guess = round(cap(over(single(x + depth), step)))
        block.quants.append(number_for(kind, kind.quant_bits, guess, miss))
    return block


def _ideal(kind, group):
    if kind.m is not None:
        depth = max(0.0, -min(group))
        return over(single(max(0.0, *group) + depth), (1 << kind.quant_bits) - 1), depth
    if kind.name == "Q8_0":
        return over(abs(peak(group)), 127), 0.0
    return over(peak(group), -127 if kind.name.startswith("IQ4") else least_of(kind, kind.quant_bits)), 0.0


def _scales(kind, wanted, half_miss, misses):
    bits = kind.scale_bits
    half = half_for(over(peak(wanted), least_of(kind, bits) or (1 << bits) - 1), half_miss)
    guesses = (round(cap(over(each, from_half(half)))) for each in wanted)
    return half, [number_for(kind, bits, *pair) for pair in zip(guesses, misses, strict=True)]
