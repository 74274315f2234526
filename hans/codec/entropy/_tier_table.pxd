from libc.stdint cimport uint8_t

from hans.codec.common._histogram cimport Histogram
from hans.codec.common._tuning cimport Tuning

cdef enum:
    MAX_TIERS = 4
    MAX_TIER_BITS = 4

# Less their low bits, `values` are the 15 from `first` on, the commonest first. Each tier takes the next few.
cdef struct TierTable:
    int count, low_bits, first
    int bits[MAX_TIERS]
    uint8_t values[MAX_TIERS * 16]

# Returns the estimated size of n values.
cdef size_t fit_tiers(TierTable* table, const Histogram* histogram, size_t n, const Tuning* tuning) noexcept nogil
