"""The plain model: one stream for each byte position of the words, the top one first."""

from hans.codec.common._arena cimport reserve
from hans.codec.common._buffers cimport BLOCK
from hans.codec.common._checksum cimport crc32c
from hans.codec.common._fields cimport join_planes, join_top, split_planes
from hans.codec.common._kernels cimport vector
from hans.codec.entropy._repeats cimport has_repeats
from hans.codec.entropy._stream cimport NARROW, RAW, TIERS, WIDE
from hans.codec.entropy._stream_decoder cimport ended_cleanly, next_block, open_stream
from hans.codec.entropy._stream_encoder cimport Plan, plan_stream, write_planned


cdef void make_planes(
    Arena* arena, const uint8_t* words, size_t n, int width, int rotation, uint8_t** planes
) noexcept nogil:
    cdef int k
    if width == 1 and not rotation:
        planes[0] = <uint8_t*>words
        return
    for k in range(width):
        planes[k] = reserve(arena, n)
    split_planes(words, n, width, rotation, planes)


cdef bint write_planes(
    Writer* writer, uint8_t** planes, int count, size_t n, bint try_zstd, size_t limit
) noexcept nogil:
    cdef Plan plans[8]
    cdef size_t total = 0
    cdef int k, costliest = 0
    for k in range(count):
        # The planes below count as raw, and one below the top may be passed at a glance.
        plan_stream(&plans[k], planes[k], n, writer.tuning, 8 * k if k == count - 1 else total * 8 // n + 8)
        total += plans[k].size
        if plans[k].size > plans[costliest].size:
            costliest = k
    if total > limit and not try_zstd:
        return False
    if not writer.tuning.tries_all:  # words repeat only where their least predictable plane does
        try_zstd = has_repeats(planes[costliest], n, plans[costliest].size, writer.tuning)
    for k in reversed(range(count)):
        write_planned(writer, &plans[k], planes[k], NULL, n, try_zstd)
    return True


cdef bint open_planes(PlaneSources* planes, int count, Reader* reader, Arena* arena, size_t n) noexcept nogil:
    cdef int k
    planes.count = count
    for k in reversed(range(count)):
        if not open_stream(&planes.sources[k], reader, arena, n, 1):
            return False
    return True


cdef bint next_planes(PlaneSources* planes, size_t n, Joining* joining) noexcept nogil:
    cdef int k
    for k in range(planes.count):
        joining.planes[k] = next_block(&planes.sources[k], NULL, n)
        if joining.planes[k] == NULL:
            return False
    return True


cdef bint planes_ended_cleanly(const PlaneSources* planes) noexcept nogil:
    cdef int k
    for k in range(planes.count):
        if not ended_cleanly(&planes.sources[k]):
            return False
    return True


cdef bint join_source(Source* top, Joining* joining, uint8_t* words, size_t n) noexcept nogil:
    """Decode n top bytes, and join them with the others. The checksum lags behind by a few blocks."""
    cdef const uint8_t* planes[8]
    cdef int k, width = joining.width
    cdef size_t size, done = 0
    if vector and (top.mode == NARROW or top.mode == WIDE):
        done = vector.decode_words(&top.decoder.coder, words, joining, n)
    elif vector and top.mode == TIERS:
        done = vector.tier_words(&top.tier, words, joining, n)
    while done < n:
        size = min(n - done, BLOCK)
        for k in range(width - 1):
            planes[k] = joining.planes[k] + done
        planes[width - 1] = next_block(top, NULL, size)
        if planes[width - 1] == NULL:
            return False
        if joining.is_top:
            join_top(planes[width - 1], joining.planes[0] + done * (width - 1), size, width, words + done * width)
        else:
            join_planes(planes, size, width, joining.rotation, words + done * width)
        done += size
        sum_up_to(joining, words + done * width)
    return True


cdef void sum_up_to(Joining* joining, const uint8_t* end) noexcept nogil:
    joining.crc, joining.unsummed = crc32c(joining.crc, joining.unsummed, end - joining.unsummed), end


cdef void finish_sum(Joining* joining, const Target* target) noexcept nogil:
    if target.crc:
        sum_up_to(joining, target.words + target.n * target.width)
        target.crc[0] = joining.crc


cdef bint read_planes(Reader* reader, Arena* arena, const Target* target, int rotation) noexcept nogil:
    cdef Source top
    cdef PlaneSources lower
    cdef Joining joining
    cdef int k, width = target.width
    cdef size_t n, done = 0, step = target.n
    if not open_stream(&top, reader, arena, target.n, 1) or not open_planes(&lower, width - 1, reader, arena, target.n):
        return False
    for k in range(width - 1):
        if lower.sources[k].mode != RAW:
            step = BLOCK
    joining.width, joining.rotation, joining.is_top = width, rotation, False
    joining.crc, joining.unsummed = 0, target.words
    while done < target.n:
        n = min(target.n - done, step)
        if not next_planes(&lower, n, &joining) or not join_source(&top, &joining, target.words + done * width, n):
            return False
        done += n
    finish_sum(&joining, target)
    return ended_cleanly(&top) and planes_ended_cleanly(&lower)
