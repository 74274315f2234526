from libc.stdint cimport uint8_t

from hans.codec._buffers cimport Arena, Reader, Writer
from hans.codec._planes cimport Target

# `columns` divides n, or is 0 if the words are no matrix.
cdef void write_scaled(
    Writer* writer, const uint8_t* words, size_t n, int width, int mantissa_bits, size_t columns
) noexcept nogil
cdef bint read_scaled(Reader* reader, Arena* arena, const Target* target) noexcept nogil
