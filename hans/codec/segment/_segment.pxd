# What the segment encoder and decoder agree on.

from libc.stdint cimport uint8_t

cdef enum Model:
    STORED = 0
    WHOLE_ZSTD = 1
    PLANES = 2
    SCALED = 3
    DELTA = 4
    CHANGES = 5

cdef enum:
    MAX_FILLS = 2
    SEGMENT_OVERHEAD = 1  # of a stored segment: its model


cdef inline bint is_unchanged(const uint8_t* segment, size_t length) noexcept nogil:
    """Whether it says that it is its base: bytes under the changes model, in no classes."""
    return length == 2 and segment[0] == CHANGES and segment[1] == 0
