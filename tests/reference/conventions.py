"""Integers, checksums, and the two ways to refuse data."""

import google_crc32c

from .features import meet


class Invalid(Exception):
    """The data breaks a rule."""


class Unknown(Exception):
    """The data has a version, flag, code or mode that the format does not list."""


def require(condition, rule):
    if not condition:
        raise Invalid(rule)


def require_known(condition, name, value):
    if not condition:
        raise Unknown(f"{name} {value}")


def crc(data):
    return google_crc32c.value(bytes(data))


def ceil_div(a, b):
    return -(-a // b)


class Cursor:
    """Reads fields in order."""

    def __init__(self, data, may_use_tiers=False):
        self.data, self.may_use_tiers = bytes(data), may_use_tiers
        self.position = 0

    def take(self, size):
        require(self.position + size <= len(self.data), "a field lies within the data")
        self.position += size
        return self.data[self.position - size : self.position]

    def rest(self):
        return self.take(len(self.data) - self.position)

    def unsigned(self, size):
        return int.from_bytes(self.take(size), "little")

    def u8(self):
        return self.unsigned(1)

    def u16(self):
        return self.unsigned(2)

    def u32(self):
        return self.unsigned(4)

    def u64(self):
        return self.unsigned(8)

    def varint(self):
        value = 0
        for i in range(9):
            byte = self.u8()
            value |= (byte & 0x7F) << 7 * i
            if byte < 0x80:
                meet("varint", "longer than it need be", when=i > 0 and byte == 0)
                return value
        raise Invalid("a varint has at most 9 bytes")

    def check(self, name):
        """Reads the crc of everything before it."""
        expected = crc(self.data[: self.position])
        require(self.u32() == expected, f"the {name} matches its checksum")
        return expected

    def finish(self):
        require(self.position == len(self.data), "no bytes are left over")
