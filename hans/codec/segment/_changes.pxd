from libc.stdint cimport uint8_t, uint32_t

from hans.codec.common._arena cimport Arena
from hans.codec.common._buffers cimport Reader, Writer

cdef enum:
    MAX_CHANGES = 96 << 10  # bounds the encoder's scratch

# Words of 1, 2 or 4 bytes, and the positions of those that differ from the base's.
cdef struct Changes:
    const uint8_t* words
    const uint8_t* base
    size_t n, count
    int width
    uint32_t* positions

cdef void find_changes(Changes* changes, Arena* arena) noexcept nogil
# `mantissa_bits` is negative for words that are no floats.
cdef void write_changes(Writer* writer, const Changes* changes, int mantissa_bits) noexcept nogil
# `words` starts as the base, and changes in place.
cdef bint read_changes(Reader* reader, Arena* arena, uint8_t* words, size_t n, int width) noexcept nogil
