# What the segment encoder and decoder agree on.

cdef enum Model:
    STORED = 0
    WHOLE_ZSTD = 1
    PLANES = 2
    SCALED = 3
    DELTA = 4

cdef enum:
    MAX_FILLS = 2
    SEGMENT_OVERHEAD = 1  # of a stored segment: its model
