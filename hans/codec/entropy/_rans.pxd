from libc.stdint cimport uint8_t, uint32_t

from hans.codec.common._arena cimport Arena
from hans.codec.common._buffers cimport Reader, Writer
from hans.codec.common._kernels cimport Coder
from hans.codec.entropy._table cimport Table

cdef struct Decoder:
    Coder coder
    const uint8_t* words_end

# For each context and byte, start << 16 | frequency.
cdef void encoding_table(const Table* table, uint32_t* entries) noexcept nogil
cdef void write_rans(
    Writer* writer, const Table* table, int lanes, const uint8_t* values, const uint8_t* contexts, size_t n
) noexcept nogil
cdef bint open_rans(
    Decoder* decoder, Reader* reader, Arena* arena, const Table* table, int lanes
) noexcept nogil
# `n` is a multiple of the lanes in every call but the last. `contexts` goes on for 64 more values.
cdef bint decode_rans(Decoder* decoder, uint8_t* values, const uint8_t* contexts, size_t n) noexcept nogil
cdef bint rans_ended_cleanly(const Decoder* decoder) noexcept nogil
