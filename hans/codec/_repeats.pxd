from libc.stdint cimport uint8_t

# `coded_size` is what the data costs without zstd.
cdef bint has_repeats(const uint8_t* data, size_t size, size_t coded_size, bint thorough) noexcept nogil
cdef bint has_cheaper_parts(const uint8_t* data, size_t size, size_t coded_size) noexcept nogil
