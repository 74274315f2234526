from libc.stdint cimport uint8_t

from hans.codec.common._arena cimport Arena
from hans.codec.common._buffers cimport Reader
from hans.codec.common._kernels cimport Tier
from hans.codec.entropy._rans cimport Decoder
from hans.codec.entropy._stream cimport Mode

cdef struct Source:
    Mode mode
    const uint8_t* next
    uint8_t* block
    int shift, bits, constant, contexts
    Decoder decoder
    Tier tier

cdef bint open_stream(Source* source, Reader* reader, Arena* arena, size_t n, int contexts) noexcept nogil
# The next BLOCK values, or the last few (any number, if raw); NULL if the stream is damaged.
cdef const uint8_t* next_block(Source* source, const uint8_t* contexts, size_t n) noexcept nogil
cdef bint ended_cleanly(const Source* source) noexcept nogil
cdef const uint8_t* read_stream(Reader* reader, Arena* arena, size_t n) noexcept nogil
