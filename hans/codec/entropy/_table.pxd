from libc.stdint cimport uint8_t, uint16_t, uint64_t

from hans.codec.common._buffers cimport Reader
from hans.codec.common._histogram cimport Histogram
from hans.codec.common._tuning cimport Tuning

cdef enum:
    MAX_CONTEXTS = 4
    MAX_TABLE_BYTES = 2 + MAX_CONTEXTS * 257 * 4

# Symbol i < count is byte first + i, modulo 256. Symbol `count` is the escape, for every other byte.
cdef struct Table:
    bint narrow
    int first, count, contexts
    uint16_t frequency[MAX_CONTEXTS][257]

cdef void fit_narrow(Table* table, const Histogram* histogram, const Tuning* tuning) noexcept nogil
cdef void fit_wide(
    Table* table, const Histogram* histograms, int contexts, bint exact, const Tuning* tuning
) noexcept nogil
cdef uint64_t table_cost(const Table* table, const Histogram* histograms) noexcept nogil
cdef uint8_t* write_table(const Table* table, uint8_t* to) noexcept nogil
cdef bint read_table(Table* table, Reader* reader, bint narrow, int contexts) noexcept nogil
