from libc.stdint cimport uint8_t

from hans.codec.common._buffers cimport Reader, Writer

# Emits a length and a zstd frame, if together they are shorter than `limit`.
cdef bint write_zstd(Writer* writer, const uint8_t* data, size_t size, size_t limit) noexcept nogil
cdef bint read_zstd(Reader* reader, uint8_t* data, size_t size) noexcept nogil
