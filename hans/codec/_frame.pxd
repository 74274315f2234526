# What the frame encoder and decoder agree on.

cdef enum:
    IS_BYTES = 1
    HAS_BASE = 2


cdef inline int entry_size(bint has_base) noexcept nogil:
    """A directory entry is a segment's length, its checksum, and that of its part of the base.

    Kept here, under the header's checksum, they tie each segment to its frame and its place.
    """
    return 12 if has_base else 8
