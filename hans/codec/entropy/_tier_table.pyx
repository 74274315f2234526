"""Chooses the tiers' widths and values for a histogram."""

from libc.stdint cimport UINT64_MAX, uint32_t, uint64_t
from libc.string cimport memcpy

from hans.codec.common._histogram cimport likeliest_window
from hans.codec.common._kernels cimport TIER_GROUP

cdef enum:
    WINDOW = 15  # values that a vector lookup can tell apart, beside "any other"
    MAX_LOW_BITS = 5

cdef struct Ranks:
    uint32_t left[WINDOW + 1]  # how many values are not among the commonest so many
    size_t toll


cdef uint64_t cheapest(const Ranks* ranks, int taken, int tiers, int* widths) noexcept nogil:
    """The least cost of the values after `taken`, in eighths of a bit. A zero ends the widths."""
    cdef uint64_t cost, left = ranks.left[taken], best = 64 * left if tiers < MAX_TIERS else UINT64_MAX
    cdef int later[MAX_TIERS + 1]
    cdef int bits
    widths[0] = 0
    for bits in range(1, MAX_TIER_BITS + 1 if tiers and taken < WINDOW else 0):
        cost = left * (8 * bits + ranks.toll)
        if cost < best:
            cost += cheapest(ranks, min(taken + (1 << bits) - 1, WINDOW), tiers - 1, later)
        if cost < best:
            best, widths[0] = cost, bits
            memcpy(widths + 1, later, tiers * sizeof(int))
    return best


cdef uint64_t fit_window(TierTable* table, const Histogram* histogram, size_t toll) noexcept nogil:
    cdef uint32_t keys[WINDOW]
    cdef int widths[MAX_TIERS + 1]
    cdef Ranks ranks
    cdef int i, j, rank
    for i in range(WINDOW):
        keys[i] = histogram.counts[(table.first + i) & 255] << 4 | i
    for i in range(WINDOW):
        rank = 0
        for j in range(WINDOW):
            rank += keys[j] > keys[i]
        table.values[rank] = table.first + i
    for i in range(WINDOW, sizeof(table.values)):
        table.values[i] = table.values[0]
    ranks.left[0], ranks.toll = histogram.total, toll
    for i in range(WINDOW):
        ranks.left[i + 1] = ranks.left[i] - histogram.counts[table.values[i]]
    cdef uint64_t cost = cheapest(&ranks, 0, MAX_TIERS, widths)
    table.count = 0
    while widths[table.count]:
        table.bits[table.count] = widths[table.count]
        table.count += 1
    return cost + 8 * table.low_bits * histogram.total


cdef size_t fit_tiers(TierTable* table, const Histogram* histogram, size_t n, const Tuning* tuning) noexcept nogil:
    """Low bits are left raw until the window holds most values, and then for as long as that gains."""
    cdef Histogram merged = histogram[0]
    cdef TierTable candidate
    cdef uint64_t held, cost, best = UINT64_MAX, total = histogram.total
    cdef int i, low_bits
    for low_bits in range(MAX_LOW_BITS + 1):
        candidate.low_bits, candidate.first = low_bits, likeliest_window(&merged, WINDOW, &held)
        if 8 * held >= 7 * total:
            cost = fit_window(&candidate, &merged, tuning.tier_toll)
            if cost >= best:
                break
            table[0], best = candidate, cost
            if not low_bits and 64 * held >= 63 * total:  # exponents
                break
        for i in range(128 >> low_bits):
            merged.counts[i] = merged.counts[2 * i] + merged.counts[2 * i + 1]
        for i in range(128 >> low_bits, 256 >> low_bits):
            merged.counts[i] = 0
    return (best - tuning.tier_toll * total) * n // (64 * total) + table.count * TIER_GROUP // 4
