from libc.stdint cimport uint8_t, uint16_t, uint32_t

from hans.codec.common._kernels cimport Splitting

cdef enum:
    MAX_SEARCH = 4096

cdef void split_planes(
    const uint8_t* words, size_t n, int width, int rotation, uint8_t** planes
) noexcept nogil
cdef void join_planes(
    const uint8_t** planes, size_t n, int width, int rotation, uint8_t* words
) noexcept nogil
cdef void split_top(const uint8_t* words, size_t n, int width, uint8_t* top, uint8_t* rest) noexcept nogil
# These two read each word once, so that the checksum is of what was taken, whatever another thread does meanwhile.
cdef void split_and_sum(const uint8_t* words, size_t n, Splitting* splitting) noexcept nogil
cdef uint32_t copy_and_sum(const uint8_t* data, size_t size, uint8_t* copy) noexcept nogil
cdef void join_top(
    const uint8_t* top, const uint8_t* rest, size_t n, int width, uint8_t* words
) noexcept nogil
cdef size_t packed_size(size_t n, int bits) noexcept nogil
cdef void pack_bits(const uint8_t* values, size_t n, int shift, int bits, uint8_t* packed) noexcept nogil
cdef void unpack_bits(
    const uint8_t* packed, size_t n, int shift, int bits, uint8_t constant, uint8_t* values
) noexcept nogil
cdef size_t find_outside(
    const uint8_t* values, size_t n, uint8_t first, uint8_t span, uint16_t* positions
) noexcept nogil
cdef void swap_bytes(const uint8_t* words, size_t n, int width, uint8_t* swapped) noexcept nogil
