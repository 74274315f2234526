# How a segment's coding ended. The GPU's kernels use the same numbers.

cdef enum Status:
    OK = 0
    MALFORMED = 1
    WRONG_CHECKSUM = 2
    WRONG_BASE = 3
    OUT_OF_MEMORY = 4
    # These four carry the byte in question, in the bits above.
    UNKNOWN_MODEL = 5
    UNKNOWN_OPTIONS = 6
    UNKNOWN_STREAM = 7
    UNKNOWN_GRID = 8
    OUT_OF_SCRATCH = 10
