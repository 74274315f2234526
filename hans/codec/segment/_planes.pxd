from libc.stdint cimport uint8_t, uint32_t

from hans.codec.common._arena cimport Arena
from hans.codec.common._buffers cimport Reader, Writer
from hans.codec.common._kernels cimport Joining
from hans.codec.entropy._stream_decoder cimport Source

# Where decoded words go. If `crc` is not NULL, it gets their checksum, taken while they are in cache.
cdef struct Target:
    uint8_t* words
    size_t n
    int width
    uint32_t* crc

cdef struct PlaneSources:
    Source sources[8]
    int count

cdef void make_planes(
    Arena* arena, const uint8_t* words, size_t n, int width, int rotation, uint8_t** planes
) noexcept nogil
# Writes nothing, and returns False, if the estimated size is above `limit`.
cdef bint write_planes(
    Writer* writer, uint8_t** planes, int count, size_t n, bint try_zstd, size_t limit
) noexcept nogil

cdef bint open_planes(PlaneSources* planes, int count, Reader* reader, Arena* arena, size_t n) noexcept nogil
cdef bint next_planes(PlaneSources* planes, size_t n, Joining* joining) noexcept nogil
cdef bint planes_ended_cleanly(const PlaneSources* planes) noexcept nogil
cdef bint join_source(Source* top, Joining* joining, uint8_t* words, size_t n) noexcept nogil
cdef void sum_up_to(Joining* joining, const uint8_t* end) noexcept nogil
cdef void finish_sum(Joining* joining, const Target* target) noexcept nogil
cdef bint read_planes(Reader* reader, Arena* arena, const Target* target, int rotation) noexcept nogil
