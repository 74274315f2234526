# A stream is one byte per value, stored in whichever way suits it.

cdef enum Mode:
    RAW = 0
    PACKED = 1  # with no bits that vary, a constant
    NARROW = 2
    WIDE = 3
    ZSTD = 4
    TIERS = 5

# A mode that came after the first release may be used only in a frame that has its flag.
cdef enum:
    HAS_TIERS = 4
    HAS_CHANGES = 8
    MODE_FLAGS = HAS_TIERS | HAS_CHANGES
