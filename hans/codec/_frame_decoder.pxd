from libc.stdint cimport uint8_t, uint32_t

from hans.codec._header cimport Description
from hans.core.layout cimport Layout
from hans.core.memory cimport Scratch
from hans.core.view cimport TensorView

cdef struct Segment:
    size_t start  # in the frame
    uint32_t crc, base_crc

cdef class Frame(Description):
    cdef readonly Py_ssize_t segment_size, count
    cdef readonly uint32_t checksum  # of the header, and so of the whole content
    cdef Scratch index
    cdef Segment* segments
    cdef str what

    cdef int decode_into(
        self, TensorView payload, size_t payload_start, Py_ssize_t first, const Layout* target,
        TensorView base, threads
    ) except -1
    # One segment of a frame that has no base, on this thread, with SCRATCH_SIZE bytes of scratch. `whole` holds
    # the frame, whose length is already checked. Returns a Status.
    cdef int decode_one(self, const Layout* whole, Py_ssize_t segment, uint8_t* to, uint8_t* scratch) noexcept nogil
