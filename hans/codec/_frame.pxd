# What the frame encoder and decoder agree on.

cdef enum:
    IS_BYTES = 1
    HAS_BASE = 2


cdef inline int entry_size(bint has_base) noexcept nogil:
    """A directory entry is a segment's length, then the checksum of its part of the base."""
    return 8 if has_base else 4
