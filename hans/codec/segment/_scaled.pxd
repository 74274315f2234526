from libc.stdint cimport uint8_t

from hans.codec.common._arena cimport Arena
from hans.codec.common._buffers cimport Reader, Writer
from hans.codec.segment._planes cimport Target

# `planes` are unrotated. `columns` divides n, or is 0 if the words are no matrix. Returns whether they
# behave as measured values do, so that plain planes could not be smaller.
cdef bint write_scaled(
    Writer* writer, uint8_t** planes, size_t n, int width, int mantissa_bits, size_t columns
) noexcept nogil
cdef bint read_scaled(Reader* reader, Arena* arena, const Target* target) noexcept nogil
