from libc.stdint cimport uint8_t

from hans.codec.entropy._stream_encoder cimport Plan


cdef inline uint8_t sign_last(uint8_t top) noexcept nogil:
    return top << 1 | top >> 7


cdef int plan_from_pdf(Plan* plan, bytes pdf, size_t segment_values, int width) except -1
