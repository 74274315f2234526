from libc.stdint cimport uint8_t, uint32_t

from hans.codec.common._kernels cimport Dot
from hans.codec.frame._frame cimport Frame
from hans.core.layout cimport Layout
from hans.core.pool cimport Outcome
from hans.core.view cimport TensorView

cdef struct Segment:
    size_t start, size  # in the content
    const uint8_t* stored
    const uint8_t* readable_end
    uint32_t length, crc, base_crc, flags
    Py_ssize_t frame, number  # its frame's number in the set, and its own in the frame

# Bytes of the content, and where they go: to `data`, or if that is NULL to `strided` from `offset` on.
cdef struct Range:
    size_t start, size
    uint8_t* data
    const Layout* strided
    size_t offset
    bint is_fresh

cdef class FrameSet:
    cdef Segment* segments
    cdef readonly Py_ssize_t count, start, stop, largest_segment
    cdef readonly list frames, stored
    cdef Py_ssize_t capacity, position
    cdef Frame needing_base
    cdef bint has_tiers, is_checked  # the latter is for callers of dot_one to keep

    # Segments `first` to `end` of the next frame, which lie at `stored`. The caller keeps that memory alive.
    cdef int add_segments(
        self, Frame frame, Py_ssize_t first, Py_ssize_t end, const uint8_t* stored, const uint8_t* readable_end
    ) except -1
    cpdef skip(self, Py_ssize_t size)
    cdef Py_ssize_t find(self, size_t position) noexcept nogil
    cdef int read(self, Range* ranges, Py_ssize_t count, TensorView base, threads) except -1
    # One segment that has no base, on this thread, with SCRATCH_SIZE bytes of scratch. Returns a status.
    cdef int decode_one(self, Py_ssize_t index, uint8_t* to, uint8_t* scratch) noexcept nogil
    # Likewise, a segment's products with a few vectors, if it allows that. No checksum is looked at.
    cdef bint dot_one(self, Py_ssize_t index, const Dot* dot, float* sums, uint8_t* scratch) noexcept nogil
    cdef int check(self, Outcome outcome) except -1
