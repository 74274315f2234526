from libc.stdint cimport uint8_t, uint32_t, uint64_t

cdef enum:
    ONE_BIT = 1 << 16  # costs are integers, so that every machine makes the same choices
    ONE_BYTE = 8 << 16

cdef struct Histogram:
    uint32_t counts[256]
    uint32_t total

cdef uint32_t log2_fixed(uint64_t value) noexcept nogil
cdef void count_all(Histogram* histogram, const uint8_t* values, size_t n) noexcept nogil
# Of words of two or four bytes, as split_top gives them. `scratch` is as long as the words.
cdef void count_tops(Histogram* histogram, const uint8_t* words, size_t n, int width, uint8_t* scratch) noexcept nogil
cdef void count_sample(Histogram* histogram, const uint8_t* values, size_t n, size_t sample) noexcept nogil
cdef void count_by_context(
    Histogram* histograms, int count, const uint8_t* values, const uint8_t* contexts, size_t n
) noexcept nogil
cdef int likeliest_window(const Histogram* histogram, int length, uint64_t* most) noexcept nogil
cdef uint64_t entropy(const Histogram* histogram) noexcept nogil
cdef uint64_t binary_entropy(uint64_t ones, uint64_t total) noexcept nogil
