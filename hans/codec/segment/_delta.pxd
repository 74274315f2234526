from libc.stdint cimport uint8_t

from hans.codec.common._arena cimport Arena
from hans.codec.common._buffers cimport Reader, Writer
from hans.codec.segment._planes cimport Target

# For floats of 2 or 4 bytes, whose lowest `drop` bits are zero here and in the base.
cdef void write_delta(
    Writer* writer, const uint8_t* words, const uint8_t* base, size_t n, int width, int mantissa_bits, int drop
) noexcept nogil
cdef bint read_delta(Reader* reader, Arena* arena, const Target* target, const uint8_t* base) noexcept nogil
