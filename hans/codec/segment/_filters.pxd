from libc.stdint cimport uint8_t

# What is subtracted from each word, before the sign is folded into the lowest bit.
cdef enum Filter:
    NO_FILTER = 0
    FROM_ZERO = 1
    FROM_PREVIOUS = 2
    FROM_BASE = 3

cdef struct Comparison:
    size_t changed
    int drop  # low bits that are zero in every word of both

cdef Comparison compare(const uint8_t* words, const uint8_t* base, size_t n, int width) noexcept nogil
cdef Filter choose_integer_filter(const uint8_t* words, size_t n, int width) noexcept nogil
cdef void apply_filter(
    Filter kind, const uint8_t* words, const uint8_t* base, size_t n, int width, int drop, uint8_t* filtered
) noexcept nogil
cdef void undo_filter(
    Filter kind, uint8_t* words, const uint8_t* base, size_t n, int width, int drop
) noexcept nogil
