"""The narrow and wide rANS streams."""

from typing import NamedTuple

from .conventions import Cursor, require
from .features import meet


class Variant(NamedTuple):
    name: str
    slots: int
    most_symbols: int
    frequencies: range
    least_state: int
    unit_size: int


NARROW = Variant("narrow", 256, 15, range(1, 128), 1 << 8, 1)
WIDE = Variant("wide", 4096, 256, range(4096), 1 << 15, 2)


def read_rans(cursor, n, variant, lanes, table_count, column_contexts):
    first, count = cursor.u8(), cursor.u8() + 1
    require(count <= variant.most_symbols, "the symbols fit the variant")
    bits = _TableBits(cursor)
    tables = [_read_table(bits, count, variant) for _ in range(table_count)]
    require(not any(bits.unread), "the tables end in zero bits")
    coded_size, escape_count = cursor.varint(), cursor.varint()
    coded, escaped = Cursor(cursor.take(coded_size)), Cursor(cursor.take(escape_count))
    states = _read_states(coded, variant, lanes)

    meet(f"{variant.name} lanes", lanes)
    meet("tables", table_count)
    meet(variant.name, "escape", when=escape_count)
    meet(variant.name, "symbols wrap", when=first + count > 256)
    meet(variant.name, "256 symbols", when=count == 256)

    values = bytearray(n)
    for i in range(n):
        state = states[i % lanes]
        slot = state % variant.slots
        symbol, start, frequency = tables[column_contexts[i % len(column_contexts)]][slot]
        state = state // variant.slots * frequency + slot - start
        if state < variant.least_state:
            state = state << 8 * variant.unit_size | coded.unsigned(variant.unit_size)
        states[i % lanes] = state
        values[i] = escaped.u8() if symbol == count else (first + symbol) % 256
    require(set(states) == {variant.least_state}, "every lane ends at the least state")
    coded.finish()
    escaped.finish()
    return bytes(values)


def _read_states(coded, variant, lanes):
    if variant is WIDE:
        return [coded.u32() for _ in range(lanes)]
    low_bytes, high_bytes = coded.take(lanes), coded.take(lanes)
    return [high << 8 | low for low, high in zip(low_bytes, high_bytes, strict=True)]


def _read_table(bits, count, variant):
    """Returns the symbol, start and frequency of each slot's owner."""
    owners, frequency = [], 0
    for symbol in range(count + 1):
        frequency = _read_frequency(bits, frequency)
        require(frequency in variant.frequencies, "a frequency is in range")
        require(symbol < 256 or frequency == 0, "256 symbols leave nothing to escape")
        owners += [(symbol, len(owners), frequency)] * frequency
    require(len(owners) == variant.slots, "the frequencies add up to the slots")
    return owners


def _read_frequency(bits, previous):
    length = order = previous.bit_length() * 2 // 3
    while bits.next() == 0:
        length += 1
        require(length <= 13, "a frequency's code has at most 13 bits")
    code = 1
    for _ in range(length):
        code = code << 1 | bits.next()
    code -= 1 << order
    return previous + (code // 2 if code % 2 == 0 else -(code + 1) // 2)


class _TableBits:
    def __init__(self, cursor):
        self.cursor = cursor
        self.unread = []

    def next(self):
        if not self.unread:
            byte = self.cursor.u8()
            self.unread = [byte >> i & 1 for i in range(8)]
        return self.unread.pop()
