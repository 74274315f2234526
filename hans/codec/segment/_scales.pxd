from libc.stdint cimport uint8_t

from hans.codec.common._arena cimport Arena
from hans.codec.common._tuning cimport Tuning

cdef enum:
    TYPICAL_LEVEL = 80  # where fit_scales expects the levels of typical magnitudes, four to an octave
    MAX_OCTAVES = 63

# Side information for a matrix. An array is NULL where it would not pay.
cdef struct Scales:
    size_t rows, columns
    const uint8_t* row_octaves
    const uint8_t* column_octaves
    const uint8_t* column_signs  # context * 2 + whether to flip the sign
    int contexts
    int center  # a typical level, less its octaves, is TYPICAL_LEVEL + center

cdef void fit_scales(Scales* scales, Arena* arena, const uint8_t* symbols, const Tuning* tuning) noexcept nogil
