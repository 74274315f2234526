from libc.stdint cimport uint8_t, uint64_t

from hans.codec.common._tuning cimport Tuning

# A guess from the first few words, which decides no stored byte.
cdef bint starts_sparse(const uint8_t* words, size_t n, int width) noexcept nogil
cdef bint find_fill(
    const uint8_t* words, size_t n, int width, bint is_float, const Tuning* tuning, uint64_t* fill
) noexcept nogil
# Returns how many words were kept. `kept` needs 16 bytes of slack, as it does in expand.
cdef size_t compact(
    const uint8_t* words, size_t n, int width, uint64_t fill, uint8_t* bitmap, uint8_t* kept
) noexcept nogil
cdef size_t count_kept(const uint8_t* bitmap, size_t n) noexcept nogil
cdef void expand(
    const uint8_t* kept, const uint8_t* bitmap, size_t n, int width, uint64_t fill, uint8_t* words
) noexcept nogil
