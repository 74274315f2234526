"""Where HansEncode's results lie in `fixed` and `var`.

Segments go in order to logical cores. A segment's place follows from the lengths of those before
it, so the encoder and the decoder run the same placer, and no offset is stored.
"""

from hans.codec.common._buffers cimport MAX_SEGMENT, ceil_div

from hans.core.dtypes import BFLOAT16, FLOAT16, FLOAT32

cdef enum:
    MAX_CORES = 64
    SLOT_ALIGNMENT = 64

MIN_ELEMENTS = 32768
ELEMENT_MULTIPLE = 64
DTYPES = (FLOAT16, BFLOAT16, FLOAT32)


def layout_flags(bint reshuff, bint fitted):
    return RESHUFF * reshuff | FITTED * fitted


def whole_elements(size_t size, size_t itemsize):
    """The bytes used of a buffer, rounded up, as it has the tensor's dtype."""
    return ceil_div(size, itemsize) * itemsize


def segment_values(size_t n, int itemsize):
    return new_placer(n, itemsize, 0, 0, 0).segment_values


def segment_count(size_t n, int itemsize):
    return new_placer(n, itemsize, 0, 0, 0).segments


cdef inline size_t aligned(size_t position) noexcept nogil:
    return ceil_div(position, SLOT_ALIGNMENT) * SLOT_ALIGNMENT


cdef Place place_run(Placer* placer, size_t size) noexcept nogil:
    cdef size_t fits = min(size, placer.slot_end - placer.position)
    cdef Place place = Place(placer.position, fits, placer.var_used, size - fits, 0)
    placer.position += fits
    placer.var_used += size - fits
    if fits:
        placer.fixed_used = placer.position
    return place


cdef Placer new_placer(size_t n, int itemsize, int flags, size_t header_size, size_t capacity) noexcept nogil:
    cdef Placer placer
    placer.flags, placer.capacity = flags, capacity
    placer.segment_values = 128 * ceil_div(n // 64, 2 * ceil_div(n * itemsize, MAX_SEGMENT))
    placer.segments = ceil_div(n, placer.segment_values)
    placer.cores = min(placer.segments, MAX_CORES)
    placer.next_segment = placer.core = placer.var_used = 0
    placer.position = placer.fixed_used = header_size
    placer.slot_end = capacity
    placer.directory = place_run(&placer, 4 * placer.segments)
    placer.first_slot = placer.position
    return placer


cdef Place place_next(Placer* placer, size_t size) noexcept nogil:
    """Place the next segment."""
    cdef size_t core_end = (placer.core + 1) * placer.segments // placer.cores
    cdef size_t share = (placer.capacity - placer.first_slot) // placer.segments
    if not placer.flags and core_end < placer.segments:
        placer.slot_end = placer.first_slot + share * core_end
    else:
        placer.slot_end = placer.capacity
    cdef Place place = place_run(placer, size)
    placer.next_segment += 1
    if placer.next_segment == core_end and not placer.flags & RESHUFF:
        if placer.flags & FITTED:
            placer.slot_end = min(aligned(placer.position), placer.capacity)
        place.gap = placer.slot_end - placer.position
        placer.position = placer.slot_end
        placer.core += 1
    return place
