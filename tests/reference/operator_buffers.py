"""The `mantissa`, `fixed` and `var` of HansEncode."""

import math
from typing import NamedTuple

from .conventions import Cursor, ceil_div, crc, require
from .description import read_description
from .features import meet
from .stream import mode_of, read_stream

ROTATED_RIGHT = bytes(byte >> 1 | (byte & 1) << 7 for byte in range(256))


class Tensor(NamedTuple):
    dtype: str
    shape: list
    content: bytes


def read_operator_buffers(mantissa, fixed, var):
    cursor = Cursor(fixed)
    flags, dtype, shape, itemsize = read_description(cursor, b"\x89HNO")
    capacity, fixed_used, var_used = cursor.u64(), cursor.u64(), cursor.u64()
    mantissa_probes, var_probes, directory_check = cursor.take(16), cursor.take(16), cursor.u32()
    cursor.check("header")

    n = math.prod(shape)
    require(dtype in ("float16", "bfloat16", "float32"), "the dtype is one of the operator's")
    require(n >= 32768 and n % 64 == 0, "there are at least 32768 elements, in multiples of 64")
    require(len(mantissa) == n * (itemsize - 1), "mantissa has each element's bytes but the last")
    require(cursor.position <= fixed_used <= min(capacity, len(fixed)), "fixed has its used bytes")
    require(capacity < 1 << 62, "the capacity is less than 2^62")
    require(var_used <= len(var), "var has its used bytes")
    require(_probes(mantissa) == mantissa_probes, "mantissa matches its probes")
    require(_probes(var[:var_used]) == var_probes, "var matches its probes")
    meet("operator flags", flags)
    meet("operator dtype", dtype)
    meet("operator", "fixed was cut", when=len(fixed) < capacity)
    meet("operator", "unused bytes", when=len(fixed) > fixed_used or len(var) > var_used)

    values = 128 * ceil_div(n // 64, 2 * ceil_div(n * itemsize, 262144))
    placer = _Placer(fixed[:fixed_used], var[:var_used], cursor.position)
    segments = _find_segments(placer, flags, capacity, ceil_div(n, values), directory_check)
    require((placer.fixed_end, placer.var_position) == (fixed_used, var_used), "the used sizes are exact")

    content = bytearray()
    for start, segment in zip(range(0, n, values), segments, strict=True):
        require(len(segment) <= values + 5, "a segment's length is at most values + 5")
        low_bytes = mantissa[start * (itemsize - 1) : (start + values) * (itemsize - 1)]
        content += _read_segment(segment, low_bytes, itemsize)
    return Tensor(dtype, shape, bytes(content))


def _probes(data):
    return bytes(data[len(data) * (2 * i + 1) // 32] if data else 0 for i in range(16))


class _Placer:
    def __init__(self, fixed, var, header_size):
        self.fixed, self.var = fixed, var
        self.position = self.fixed_end = header_size
        self.var_position = 0

    def place(self, length, end):
        fits = min(length, end - self.position)
        data = self.fixed[self.position :][:fits] + self.var[self.var_position :][: length - fits]
        require(len(data) == length, "what is placed lies in the used bytes")
        self.position += fits
        self.var_position += length - fits
        if fits:
            self.fixed_end = self.position
        return data


def _find_segments(placer, flags, capacity, count, directory_check):
    directory = Cursor(placer.place(4 * count, capacity))
    require(crc(directory.data) == directory_check, "the directory matches its checksum")
    meet("operator segments", 1 if count == 1 else "one a core" if count <= 64 else "several a core")
    meet("operator", "directory overflows", when=placer.var_position)

    first_slot, cores, segments = placer.position, min(count, 64), []
    share = (capacity - first_slot) // count
    for core in range(cores):
        begin, stop = core * count // cores, (core + 1) * count // cores
        end = first_slot + share * stop if flags == 0 and stop < count else capacity
        segments += [placer.place(directory.u32(), end) for _ in range(begin, stop)]
        if flags == 0:
            placer.position = end
        if flags == 2:
            placer.position = min(64 * ceil_div(placer.position, 64), capacity)
    meet("operator overflow with flags", flags, when=placer.var_position)
    return segments


def _read_segment(data, low_bytes, itemsize):
    require(len(data) > 4, "a segment has a checksum and a stream")
    mode = mode_of(data[4])
    require(mode != "zstd", "the operator's streams are not in zstd mode")
    meet("operator stream", mode)
    cursor, count = Cursor(data), len(low_bytes) // (itemsize - 1)
    expected_crc, top_bytes = cursor.u32(), read_stream(cursor, count).translate(ROTATED_RIGHT)
    cursor.finish()

    elements = bytearray(count * itemsize)
    for i in range(itemsize - 1):
        elements[i::itemsize] = low_bytes[i :: itemsize - 1]
    elements[itemsize - 1 :: itemsize] = top_bytes
    require(crc(elements) == expected_crc, "a segment matches its checksum")
    return elements
