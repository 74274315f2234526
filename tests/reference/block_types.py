"""Where the numbers in a quantised block lie."""

from typing import NamedTuple

SIXES = "sixes"


class BlockType(NamedTuple):
    name: str
    size: int
    values: int
    group: int
    d: int
    m: int | None
    quants: list  # strips, for the low bits first
    scales: list | str | None = None

    @property
    def groups(self):
        return self.values // self.group

    @property
    def quant_bits(self):
        return sum(bits for _, bits, _ in self.quants)

    @property
    def scale_bits(self):
        return 6 if self.scales == SIXES else sum(bits for _, bits, _ in self.scales or ())

    @property
    def numbers(self):
        """How many scales and minimums a block has."""
        return self.groups * bool(self.scales), self.groups * (bool(self.scales) and self.m is not None)


class Block(NamedTuple):
    d: int
    m: int
    scales: list
    mins: list
    quants: list


TYPES = {
    2: BlockType("Q4_0", 18, 32, 32, 0, None, [(2, 4, 16)]),
    3: BlockType("Q4_1", 20, 32, 32, 0, 2, [(4, 4, 16)]),
    6: BlockType("Q5_0", 22, 32, 32, 0, None, [(6, 4, 16), (2, 1, 1)]),
    7: BlockType("Q5_1", 24, 32, 32, 0, 2, [(8, 4, 16), (4, 1, 1)]),
    8: BlockType("Q8_0", 34, 32, 32, 0, None, [(2, 8, 1)]),
    10: BlockType("Q2_K", 84, 256, 16, 80, 82, [(16, 2, 32)], [(0, 4, 16)]),
    11: BlockType("Q3_K", 110, 256, 16, 108, None, [(32, 2, 32), (0, 1, 32)], [(96, 4, 8), (104, 2, 4)]),
    12: BlockType("Q4_K", 144, 256, 32, 0, 2, [(16, 4, 32)], SIXES),
    13: BlockType("Q5_K", 176, 256, 32, 0, 2, [(48, 4, 32), (16, 1, 32)], SIXES),
    14: BlockType("Q6_K", 210, 256, 16, 208, None, [(0, 4, 64), (128, 2, 32)], [(192, 8, 1)]),
    20: BlockType("IQ4_NL", 18, 32, 32, 0, None, [(2, 4, 16)]),
    23: BlockType("IQ4_XS", 136, 256, 32, 0, None, [(8, 4, 16)], [(4, 4, 1), (2, 2, 1)]),
}


def parts_of(strips, i):
    """The (byte, first bit, bits) of each part of number `i`, the low bits first."""
    if strips != SIXES:
        return [(at + i * b // (8 * run) * run + i % run, i // run * b % 8, b) for at, b, run in strips]
    k, j = divmod(i, 8)
    return [(4 + 4 * k + j, 0, 6)] if j < 4 else [(8 + j, 4 * k, 4), (4 * k + j, 6, 2)]


def read_numbers(data, strips, count):
    numbers = []
    for i in range(count):
        number = 0
        for byte, first, bits in reversed(parts_of(strips, i)):
            number = number << bits | data[byte] >> first & (1 << bits) - 1
        numbers.append(number)
    return numbers


def write_numbers(data, strips, numbers):
    for i, number in enumerate(numbers):
        for byte, first, bits in parts_of(strips, i):
            data[byte] |= (number & (1 << bits) - 1) << first
            number >>= bits


def read_block(kind, data):
    d, m = (0 if at is None else int.from_bytes(data[at : at + 2], "little") for at in (kind.d, kind.m))
    both = read_numbers(data, kind.scales, sum(kind.numbers))
    return Block(d, m, both[: kind.groups], both[kind.groups :], read_numbers(data, kind.quants, kind.values))


def write_block(kind, block):
    data = bytearray(kind.size)
    for at, half in ((kind.d, block.d), (kind.m, block.m)):
        if at is not None:
            data[at : at + 2] = half.to_bytes(2, "little")
    write_numbers(data, kind.scales, block.scales + block.mins)
    write_numbers(data, kind.quants, block.quants)
    return bytes(data)
