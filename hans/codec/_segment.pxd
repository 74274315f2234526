# What the segment encoder and decoder agree on.

from hans.codec._buffers cimport Reader

cdef enum Model:
    STORED = 0
    WHOLE_ZSTD = 1
    PLANES = 2
    SCALED = 3
    DELTA = 4

cdef enum:
    MAX_FILLS = 2
    SEGMENT_OVERHEAD = 1  # of a stored segment: its model

cdef enum Status:
    OK = 0
    MALFORMED = 1
    WRONG_CHECKSUM = 2
    WRONG_BASE = 3
    OUT_OF_MEMORY = 4
    # These carry the byte in question, in the bits above.
    UNKNOWN_MODEL = 5
    UNKNOWN_OPTIONS = 6
    UNKNOWN_STREAM = 7
    UNKNOWN_GRID = 8


cdef inline bint refuse(Reader* reader, Status unknown, int byte) noexcept nogil:
    reader.cause = unknown | byte << 8
    return False
