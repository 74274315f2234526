"""The plain model: one stream for each byte position of the words, the top one first."""

from hans.codec._buffers cimport BLOCK, reserve
from hans.codec._checksum cimport crc32c
from hans.codec._fields cimport join_planes, split_planes
from hans.codec._repeats cimport has_repeats
from hans.codec._simd cimport Lookahead
from hans.codec._stream cimport NARROW, WIDE, Plan, ended_cleanly, next_block, open_stream, plan_stream
from hans.codec._stream cimport write_planned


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
        plan_stream(&plans[k], planes[k], n, writer.thorough, 8 * k if k == count - 1 else total * 8 // n + 8)
        total += plans[k].size
        if plans[k].size > plans[costliest].size:
            costliest = k
    if total > limit and not try_zstd:
        return False
    if not writer.thorough:  # words repeat only where their least predictable plane does
        try_zstd = has_repeats(planes[costliest], n, plans[costliest].size, False)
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


cdef bint next_planes(PlaneSources* planes, size_t n) noexcept nogil:
    cdef int k
    for k in range(planes.count):
        planes.blocks[k] = next_block(&planes.sources[k], NULL, n)
        if planes.blocks[k] == NULL:
            return False
    return True


cdef bint planes_ended_cleanly(const PlaneSources* planes) noexcept nogil:
    cdef int k
    for k in range(planes.count):
        if not ended_cleanly(&planes.sources[k]):
            return False
    return True


cdef void fetch_while_decoding(
    Source* source, const Target* target, const uint8_t* other, size_t other_size
) noexcept nogil:
    """Have a rANS stream fetch the target's memory, and other input, as it goes."""
    if source.mode == NARROW or source.mode == WIDE:
        source.decoder.coder.ahead[0] = Lookahead(target.words + BLOCK * target.width // 2, target.width)
        source.decoder.coder.ahead[1] = Lookahead(other, other_size // target.n)


cdef void deliver(const Target* target, const uint8_t** planes, int rotation, size_t start, size_t n) noexcept nogil:
    cdef uint8_t* words = target.words + start * target.width
    join_planes(planes, n, target.width, rotation, words)
    if target.crc:
        target.crc[0] = crc32c(target.crc[0], words, n * target.width)


cdef bint read_planes(Reader* reader, Arena* arena, const Target* target, int rotation) noexcept nogil:
    cdef PlaneSources planes
    cdef size_t done = 0, n
    if not open_planes(&planes, target.width, reader, arena, target.n):
        return False
    fetch_while_decoding(&planes.sources[target.width - 1], target, reader.next - target.n + BLOCK // 2, target.n)
    while done < target.n:
        n = min(target.n - done, BLOCK)
        if not next_planes(&planes, n):
            return False
        deliver(target, planes.blocks, rotation, done, n)
        done += n
    return planes_ended_cleanly(&planes)
