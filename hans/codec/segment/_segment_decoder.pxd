from libc.stdint cimport uint8_t, uint32_t

from hans.codec.common._arena cimport Arena
from hans.codec.common._buffers cimport Reader
from hans.codec.common._status cimport Status

# The reader holds exactly one segment. `base` may be NULL.
cdef Status decode_segment(
    Reader* reader, Arena* arena, const uint8_t* base, uint8_t* data, size_t size, uint32_t expected
) noexcept nogil
