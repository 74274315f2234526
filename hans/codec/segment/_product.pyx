"""Multiplies a segment of a matrix by a few vectors, straight from its tiers."""

from hans.codec.common._buffers cimport take, take_word, trailing_zeros
from hans.codec.common._kernels cimport MAX_DOT_VECTORS, Joining, vector
from hans.codec.entropy._stream cimport RAW, TIERS
from hans.codec.entropy._stream_decoder cimport Source, open_stream
from hans.codec.segment._segment cimport PLANES


cdef bint arrange_factors(Dot* dot, const float* x, int given, float* factors) noexcept nogil:
    dot.vectors, dot.factors = 1 if given == 1 else MAX_DOT_VECTORS, factors
    return vector != NULL and given <= MAX_DOT_VECTORS and vector.arrange_factors(dot, x, given, factors) != 0


cdef bint dot_segment(
    Reader* reader, Arena* arena, size_t start, size_t size, const Dot* dot, float* sums
) noexcept nogil:
    cdef Source top
    cdef Joining lower
    cdef size_t n = size // dot.width
    cdef int k, plain_floats = PLANES | trailing_zeros(dot.width) << 3 | 1 << 10  # the model and options bytes
    if start % dot.width or size % dot.width or take_word(reader, 2) != plain_floats:
        return False
    if reader.next == reader.end or reader.next[0] & 7 != TIERS or not open_stream(&top, reader, arena, n, 1):
        return False
    for k in reversed(range(dot.width - 1)):
        if take_word(reader, 1) != RAW:
            return False
        lower.planes[k] = take(reader, n)
    return reader.ok and vector.dot_tier(&top.tier, &lower, n, dot, start // dot.width % dot.length, sums) == n
