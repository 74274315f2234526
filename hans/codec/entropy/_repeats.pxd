from libc.stdint cimport uint8_t

from hans.codec.common._tuning cimport Tuning

# `coded_size` is what the data costs without zstd.
cdef bint has_repeats(const uint8_t* data, size_t size, size_t coded_size, const Tuning* tuning) noexcept nogil
# A closer look, at words of `width` bytes, which also expects zstd's own entropy coding.
cdef bint zstd_may_win(
    const uint8_t* data, size_t size, int width, size_t coded_size, const Tuning* tuning
) noexcept nogil
