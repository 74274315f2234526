# Bits, low first, and in them Exp-Golomb numbers and sorted lists. All is inline, as it runs once for each change.

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from hans.codec.common._buffers cimport bit_length, load_word, store_word, trailing_zeros
from hans.codec.common._kernels cimport Bits

cdef enum:
    PEEK = 56  # bits

cdef struct BitReader:
    const uint8_t* data  # followed by 16 bytes that may be read
    size_t at, end


cdef inline uint64_t low_bits(uint64_t value, int count) noexcept nogil:
    return value & ((<uint64_t>1 << count) - 1)


cdef inline void put_bits(Bits* bits, uint64_t value, int count) noexcept nogil:
    """Up to PEEK. The unfinished byte is written too."""
    bits.pending |= value << bits.filled
    bits.filled += count
    store_word(bits.next, 8, bits.pending)
    bits.next += bits.filled >> 3
    bits.pending >>= bits.filled & 56
    bits.filled &= 7


cdef inline void put_unary(Bits* bits, size_t zeros) noexcept nogil:
    while zeros >= PEEK:
        put_bits(bits, 0, PEEK)
        zeros -= PEEK
    put_bits(bits, <uint64_t>1 << zeros, zeros + 1)


cdef inline void put_number(Bits* bits, uint64_t value, int order) noexcept nogil:
    value += <uint64_t>1 << order
    cdef int length = bit_length(value) - 1
    put_unary(bits, length - order)
    put_bits(bits, low_bits(value, length), length)


cdef inline int gap_order(size_t count, size_t population) noexcept nogil:
    return bit_length((population - count) // count >> 1)


cdef inline void put_list(
    Bits* output, const uint32_t* items, size_t count, size_t population, int sign_bits
) noexcept nogil:
    """An item is a rank, above its sign if there is one. The gaps' low bits come apart from the unary
    rest, so that reading one gap need not wait for the one before."""
    cdef Bits bits = output[0]
    cdef int order = gap_order(count, population), width = order + sign_bits
    cdef uint32_t lowest = 0
    cdef size_t i
    for i in range(count):
        put_bits(&bits, low_bits(items[i] - (lowest << sign_bits), width), width)
        lowest = (items[i] >> sign_bits) + 1
    lowest = 0
    for i in range(count):
        put_unary(&bits, (items[i] >> sign_bits) - lowest >> order)
        lowest = (items[i] >> sign_bits) + 1
    output[0] = bits


cdef inline uint64_t peek(const uint8_t* data, size_t at) noexcept nogil:
    return load_word(data + (at >> 3), 8) >> (at & 7)


cdef inline uint64_t take_bits(BitReader* reader, int count) noexcept nogil:
    """Past the end this gives anything, and `at` shows it."""
    reader.at += count
    return low_bits(peek(reader.data, min(reader.at - count, reader.end)), count)


cdef inline uint64_t take_number(BitReader* reader, int order) noexcept nogil:
    cdef int zeros = trailing_zeros(peek(reader.data, min(reader.at, reader.end)) | <uint64_t>1 << 33 - order)
    reader.at += zeros + 1 if zeros + order <= 32 else reader.end + 1
    return take_bits(reader, zeros + order) + (<uint64_t>1 << zeros + order) - (<uint64_t>1 << order)


cdef inline bint take_list(
    BitReader* reader, uint32_t* items, size_t count, size_t population, int sign_bits
) noexcept nogil:
    """`count` is from 1 to `population`."""
    cdef const uint8_t* data = reader.data
    cdef int order = gap_order(count, population), width = order + sign_bits
    cdef size_t i = 0, field_at = reader.at, start = reader.at + count * width, at = start, one = 0
    cdef uint64_t ones, field, item = 0, lows = 0, mask = (<uint64_t>1 << width) - 1
    while i < count:
        if at >= reader.end:
            return False
        ones = low_bits(peek(data, at), PEEK)
        while ones and i < count:
            one, field = at + trailing_zeros(ones), peek(data, field_at) & mask
            items[i] = item = (one - start - i << width) + lows + field
            lows += (field | sign_bits) + 1
            ones, field_at, i = ones & ones - 1, field_at + width, i + 1
        at += PEEK
    reader.at = one + 1
    return item >> sign_bits < population
