from libc.stdint cimport uint8_t, uint32_t

# Continues `crc`, which starts at 0.
cdef uint32_t crc32c(uint32_t crc, const uint8_t* data, size_t size) noexcept nogil
