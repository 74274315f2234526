from libc.stdint cimport uint8_t, uint32_t

from hans.codec.frame._header cimport Description

cdef enum:
    IS_BYTES = 1
    HAS_BASE = 2

cdef struct Entry:
    size_t start  # in the frame
    uint32_t crc, base_crc

cdef class Frame(Description):
    cdef readonly Py_ssize_t segment_size, count
    cdef readonly uint32_t checksum  # of the header, and so of the whole content
    cdef Entry* entries  # and one more, for the end
    cdef object what
    cdef int parse(self, const uint8_t* start, size_t size, object what) except -1
    cpdef check_length(self, size_t length)


cdef inline Frame read_frame(const uint8_t* start, size_t size, object what):
    cdef Frame frame = Frame.__new__(Frame)
    frame.parse(start, size, what)
    return frame


cdef inline int entry_size(bint has_base) noexcept nogil:
    """A directory entry is a segment's length, its checksum, and that of its part of the base.

    Kept here, under the header's checksum, they tie each segment to its frame and its place.
    """
    return 12 if has_base else 8
