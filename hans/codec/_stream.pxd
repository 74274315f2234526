from libc.stdint cimport uint8_t

from hans.codec._buffers cimport Arena, Reader, Writer
from hans.codec._histogram cimport Histogram
from hans.codec._rans cimport Decoder
from hans.codec._table cimport Table

cdef enum Mode:
    RAW = 0
    PACKED = 1  # with no bits that vary, a constant
    NARROW = 2
    WIDE = 3
    ZSTD = 4

cdef struct Plan:
    Mode mode
    size_t size  # estimated
    int shift, bits, constant  # the bits that vary, and the value of the others
    Table table

cdef struct Source:
    Mode mode
    const uint8_t* next
    uint8_t* block
    int shift, bits, constant, contexts
    Decoder decoder

# `other_bits` is what the rest of each element costs; the narrow coder's loss is weighed against the sum.
cdef void plan_stream(Plan* plan, const uint8_t* values, size_t n, bint thorough, int other_bits) noexcept nogil
cdef void plan_by_context(
    Plan* plan, const uint8_t* values, const uint8_t* contexts, int count, size_t n
) noexcept nogil
cdef void plan_from_counts(Plan* plan, const Histogram* histogram, size_t n, int other_bits) noexcept nogil
cdef int lanes_for(Mode mode, size_t n, bint thorough) noexcept nogil
cdef uint8_t* put_rans_header(uint8_t* to, const Plan* plan, int lanes) noexcept nogil
cdef void write_planned(
    Writer* writer, const Plan* plan, const uint8_t* values, const uint8_t* contexts, size_t n, bint try_zstd
) noexcept nogil
cdef void write_stream(Writer* writer, const uint8_t* values, size_t n) noexcept nogil

cdef bint open_stream(Source* source, Reader* reader, Arena* arena, size_t n, int contexts) noexcept nogil
# The next BLOCK values, or the last few (any number, if raw); NULL if the stream is damaged.
cdef const uint8_t* next_block(Source* source, const uint8_t* contexts, size_t n) noexcept nogil
cdef bint ended_cleanly(const Source* source) noexcept nogil
cdef const uint8_t* read_stream(Reader* reader, Arena* arena, size_t n) noexcept nogil
