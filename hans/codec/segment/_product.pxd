from hans.codec.common._arena cimport Arena
from hans.codec.common._buffers cimport Reader
from hans.codec.common._kernels cimport Dot

# Fills `factors` from `given` vectors, or returns False if no loop suits the product.
cdef bint arrange_factors(Dot* dot, const float* x, int given, float* factors) noexcept nogil
# False if the segment is not in tiers over raw planes, or is malformed. Its checksum is not looked at.
cdef bint dot_segment(
    Reader* reader, Arena* arena, size_t start, size_t size, const Dot* dot, float* sums
) noexcept nogil
