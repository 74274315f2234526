"""Moves bytes and bits between words and planes. A vector loop does the bulk of each, if there is one."""

from libc.stdint cimport uint64_t
from libc.string cimport memcpy

from hans.codec.common._buffers cimport ceil_div, load_word, store_word
from hans.codec.common._checksum cimport crc32c
from hans.codec.common._kernels cimport vector


cdef extern from * nogil:
    uint64_t reverse_bytes "__builtin_bswap64"(uint64_t)


cdef inline uint64_t rotate_head(uint64_t word, int width, int bits) noexcept nogil:
    """Rotate the top 16 bits to the left (all 8 of a byte), which brings a float's exponent to the top."""
    cdef int size = 8 if width == 1 else 16, below = 8 * width - size
    cdef uint64_t head = word >> below
    bits &= size - 1
    head = (head << bits | head >> (size - bits)) & ((1 << size) - 1)
    return head << below | word & ((1ULL << below) - 1)


cdef void split_planes(
    const uint8_t* words, size_t n, int width, int rotation, uint8_t** planes
) noexcept nogil:
    cdef size_t i = vector.split_planes(words, n, width, rotation, planes) if vector else 0
    cdef uint64_t word
    cdef int k
    for i in range(i, n):
        word = rotate_head(load_word(words + i * width, width), width, rotation)
        for k in range(width):
            planes[k][i] = <uint8_t>(word >> 8 * k)


cdef void join_planes(
    const uint8_t** planes, size_t n, int width, int rotation, uint8_t* words
) noexcept nogil:
    cdef size_t i = vector.join_planes(planes, n, width, rotation, words) if vector else 0
    cdef uint64_t word
    cdef int k
    for i in range(i, n):
        word = 0
        for k in range(width):
            word |= <uint64_t>planes[k][i] << 8 * k
        store_word(words + i * width, width, rotate_head(word, width, -rotation))


cdef void split_top(const uint8_t* words, size_t n, int width, uint8_t* top, uint8_t* rest) noexcept nogil:
    """The top bytes have their sign moved last, so that the likely ones are neighbours."""
    cdef size_t i = vector.split_top(words, n, width, top, rest) if vector else 0
    cdef int k, last = width - 1
    for i in range(i, n):
        top[i] = rotate_head(words[i * width + last], 1, 1)
        for k in range(last):
            rest[i * last + k] = words[i * width + k]


cdef void split_and_sum(const uint8_t* words, size_t n, Splitting* splitting) noexcept nogil:
    cdef uint8_t copy[4096]
    cdef uint8_t* planes[8]
    cdef int k, width = splitting.width
    cdef size_t count, i = vector.split_and_sum(words, n, splitting) if vector else 0
    while i < n:
        count = min(n - i, sizeof(copy) // width)
        memcpy(copy, words + i * width, count * width)
        splitting.crc = crc32c(splitting.crc, copy, count * width)
        if splitting.is_top:
            split_top(copy, count, width, splitting.planes[1] + i, splitting.planes[0] + i * (width - 1))
        else:
            for k in range(width):
                planes[k] = splitting.planes[k] + i
            split_planes(copy, count, width, splitting.rotation, planes)
        i += count


cdef uint32_t copy_and_sum(const uint8_t* data, size_t size, uint8_t* copy) noexcept nogil:
    cdef Splitting splitting
    splitting.width, splitting.rotation, splitting.is_top, splitting.crc = 1, 0, False, 0
    splitting.planes[0] = copy
    split_and_sum(data, size, &splitting)
    return splitting.crc


cdef void join_top(
    const uint8_t* top, const uint8_t* rest, size_t n, int width, uint8_t* words
) noexcept nogil:
    cdef size_t i = vector.join_top(top, rest, n, width, words) if vector else 0
    cdef int k, last = width - 1
    for i in range(i, n):
        words[i * width + last] = rotate_head(top[i], 1, -1)
        for k in range(last):
            words[i * width + k] = rest[i * last + k]


cdef size_t packed_size(size_t n, int bits) noexcept nogil:
    return ceil_div(n, 8) * bits


cdef void pack_bits(const uint8_t* values, size_t n, int shift, int bits, uint8_t* packed) noexcept nogil:
    """Each group of 256 values is 8 rows of 32 lanes; the last group has as few lanes as it needs."""
    cdef size_t start = vector.pack_bits(values, n, shift, bits, packed) if vector else 0
    cdef size_t lanes, lane, row, i
    cdef uint64_t fields
    for start in range(start, n, 256):
        lanes = min(32, ceil_div(n - start, 8))
        for lane in range(lanes):
            fields = 0
            for row in range(8):
                i = start + row * lanes + lane
                if i < n:
                    fields |= <uint64_t>(values[i] >> shift & ((1 << bits) - 1)) << row * bits
            for row in range(<size_t>bits):
                packed[start // 8 * bits + row * lanes + lane] = <uint8_t>(fields >> 8 * row)


cdef void unpack_bits(
    const uint8_t* packed, size_t n, int shift, int bits, uint8_t constant, uint8_t* values
) noexcept nogil:
    cdef size_t start = vector.unpack_bits(packed, n, shift, bits, constant, values) if vector else 0
    cdef size_t lanes, lane, row, i
    cdef uint64_t fields
    for start in range(start, n, 256):
        lanes = min(32, ceil_div(n - start, 8))
        for lane in range(lanes):
            fields = 0
            for row in range(<size_t>bits):
                fields |= <uint64_t>packed[start // 8 * bits + row * lanes + lane] << 8 * row
            for row in range(8):
                i = start + row * lanes + lane
                if i < n:
                    values[i] = (fields >> row * bits & ((1 << bits) - 1)) << shift | constant


cdef size_t find_outside(
    const uint8_t* values, size_t n, uint8_t first, uint8_t span, uint16_t* positions
) noexcept nogil:
    """List the values outside first..first + span, modulo 256, among at most MAX_SEARCH."""
    cdef size_t found = 0
    cdef size_t i = vector.find_outside(values, n, first, span, positions, &found) if vector else 0
    for i in range(i, n):
        if <uint8_t>(values[i] - first) > span:
            positions[found] = i
            found += 1
    return found


cdef void swap_bytes(const uint8_t* words, size_t n, int width, uint8_t* swapped) noexcept nogil:
    cdef size_t at
    for at in range(n):
        at *= width
        store_word(swapped + at, width, reverse_bytes(load_word(words + at, width)) >> (64 - 8 * width))
