from libc.stdint cimport uint8_t

from hans.codec.common._buffers cimport Writer
from hans.codec.common._histogram cimport Histogram
from hans.codec.common._tuning cimport Tuning
from hans.codec.entropy._stream cimport Mode
from hans.codec.entropy._table cimport Table
from hans.codec.entropy._tier_table cimport TierTable

cdef struct Plan:
    Mode mode
    size_t size  # estimated
    int shift, bits, constant  # the bits that vary, and the value of the others
    Table table
    TierTable tiers

# `other_bits` is what the rest of each element costs; the narrow coder's loss is weighed against the sum.
cdef void plan_stream(Plan* plan, const uint8_t* values, size_t n, const Tuning* tuning, int other_bits) noexcept nogil
cdef void plan_by_context(
    Plan* plan, const uint8_t* values, const uint8_t* contexts, int count, size_t n, const Tuning* tuning
) noexcept nogil
cdef void plan_from_counts(
    Plan* plan, const Histogram* histogram, size_t n, const Tuning* tuning, int other_bits
) noexcept nogil
cdef int lanes_for(Mode mode, size_t n, const Tuning* tuning) noexcept nogil
cdef uint8_t* put_rans_header(uint8_t* to, const Plan* plan, int lanes) noexcept nogil
cdef void write_planned(
    Writer* writer, const Plan* plan, const uint8_t* values, const uint8_t* contexts, size_t n, bint try_zstd
) noexcept nogil
cdef void write_stream(Writer* writer, const uint8_t* values, size_t n) noexcept nogil
