"""The words that differ from the base's, listed by class."""

from .conventions import require
from .features import meet


class _Bits:
    def __init__(self, data):
        self.bits, self.position = [byte >> i & 1 for byte in data for i in range(8)], 0

    def take(self, count):
        self.position += count
        require(self.position <= len(self.bits), "bits lie within the segment")
        return sum(bit << i for i, bit in enumerate(self.bits[self.position - count : self.position]))

    def unary(self):
        zeros = 0
        while not self.take(1):
            zeros += 1
        return zeros

    def number(self, order):
        length = self.unary() + order
        require(length <= 32, "a number has at most 32 bits")
        return self.take(length) + 2**length - 2**order

    def ranks_and_signs(self, count, population, sign_bits):
        require(count <= population, "a list is no longer than its population")
        order, rank, listed = ((population - count) // count // 2).bit_length(), -1, []
        for field in [self.take(order + sign_bits) for _ in range(count)]:
            rank += 1 + (self.unary() << order) + (field >> sign_bits)
            listed.append((rank, -1 if field & sign_bits else 1))
        require(rank < population, "ranks lie within the population")
        return listed


def read_changes(cursor, base, width):
    tail = cursor.take(len(base) % width)
    words = [int.from_bytes(base[i * width :][:width], "little") for i in range(len(base) // width)]
    drop, classes = divmod(cursor.u8(), 8)
    require(drop < (8 * width if classes else 1), "drop is less than a word's bits, and 0 without classes")
    limits = [*cursor.take(max(classes - 1, 0)), 0]
    meet("changes width", width)
    meet("classes", classes if classes < 2 else "several")
    meet("changes", "drop", when=drop)
    meet("changes", "tail", when=tail)

    bits, members = _Bits(cursor.rest()), range(len(words))
    for limit in limits[:classes]:
        next_members = [i for i in members if (2 * words[i] >> 8 * (width - 1)) % 256 < limit]
        for rank, step in _read_class(bits, len(members)):
            words[members[rank]] = (words[members[rank]] + (step << drop)) % 256**width
        members = next_members
    require(len(bits.bits) - bits.position < 8, "fewer than 8 bits are left")
    return b"".join(word.to_bytes(width, "little") for word in words) + tail


def _read_class(bits, population):
    if not (count := bits.number(4)):
        meet("changes", "empty class")
        return []
    listed = bits.ranks_and_signs(count, population, 1)
    if far_count := bits.number(0):
        meet("changes", "far")
        far, order = bits.ranks_and_signs(far_count, count, 0), bits.take(5)
        for number, _ in far:
            rank, sign = listed[number]
            listed[number] = rank, sign * (bits.number(order) + 2)
    return listed
