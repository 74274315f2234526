# A stream is one byte per value, stored in whichever way suits it.

cdef enum Mode:
    RAW = 0
    PACKED = 1  # with no bits that vary, a constant
    NARROW = 2
    WIDE = 3
    ZSTD = 4
