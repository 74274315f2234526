from libc.stdint cimport uint8_t, uint32_t

from hans.codec.common._buffers cimport Writer

# How to read a segment's bytes. It steers the encoder only: any bytes round-trip under any hints.
cdef struct Hints:
    int width, mantissa_bits
    bint is_float, is_integer, big_endian, always_try_zstd
    size_t columns  # words in a row, or 0

# Leaves the result in writer.pieces, and returns the checksum of what it holds: `data` may change meanwhile.
# `base` must not, and may be NULL.
cdef uint32_t encode_segment(
    Writer* writer, const uint8_t* data, const uint8_t* base, size_t size, const Hints* hints
) noexcept nogil
