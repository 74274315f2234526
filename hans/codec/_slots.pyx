"""Where HansEncode's results lie in `fixed` and `var`.

Segments are dealt in order to logical cores. A segment's place follows from the lengths of those before
it, so the encoder and the decoder run the same dealer, and no offset is stored.
"""

from libc.stdint cimport uint8_t

from hans.codec._buffers cimport MAX_SEGMENT, ceil_div, load_word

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
    return new_dealer(n, itemsize, 0, 0, 0).segment_values


def segment_count(size_t n, int itemsize):
    return new_dealer(n, itemsize, 0, 0, 0).segments


cdef inline size_t aligned(size_t position) noexcept nogil:
    return ceil_div(position, SLOT_ALIGNMENT) * SLOT_ALIGNMENT


cdef Place place_run(Dealer* dealer, size_t size) noexcept nogil:
    cdef size_t fits = min(size, dealer.slot_end - dealer.position)
    cdef Place place = Place(dealer.position, fits, dealer.var_used, size - fits, 0)
    dealer.position += fits
    dealer.var_used += size - fits
    if fits:
        dealer.fixed_used = dealer.position
    return place


cdef Dealer new_dealer(size_t n, int itemsize, int flags, size_t header_size, size_t capacity) noexcept nogil:
    cdef Dealer dealer
    dealer.flags, dealer.capacity = flags, capacity
    dealer.segment_values = 128 * ceil_div(n // 64, 2 * ceil_div(n * itemsize, MAX_SEGMENT))
    dealer.segments = ceil_div(n, dealer.segment_values)
    dealer.cores = min(dealer.segments, MAX_CORES)
    dealer.next_segment = dealer.core = dealer.var_used = 0
    dealer.position = dealer.fixed_used = header_size
    dealer.slot_end = capacity
    dealer.directory = place_run(&dealer, 4 * dealer.segments)
    dealer.first_slot = dealer.position
    return dealer


cdef Place deal(Dealer* dealer, size_t size) noexcept nogil:
    """Place the next segment."""
    cdef size_t core_end = (dealer.core + 1) * dealer.segments // dealer.cores
    cdef size_t share = (dealer.capacity - dealer.first_slot) // dealer.segments
    if not dealer.flags and core_end < dealer.segments:
        dealer.slot_end = dealer.first_slot + share * core_end
    else:
        dealer.slot_end = dealer.capacity
    cdef Place place = place_run(dealer, size)
    dealer.next_segment += 1
    if dealer.next_segment == core_end and not dealer.flags & RESHUFF:
        if dealer.flags & FITTED:
            dealer.slot_end = min(aligned(dealer.position), dealer.capacity)
        place.gap = dealer.slot_end - dealer.position
        dealer.position = dealer.slot_end
        dealer.core += 1
    return place


def place_all(size_t n, int itemsize, int flags, size_t header_size, size_t capacity, bytes directory):
    """The Place of the directory and of each segment that it lists, and the bytes used of `fixed` and `var`."""
    cdef Dealer dealer = new_dealer(n, itemsize, flags, header_size, capacity)
    cdef bytearray placed = bytearray((1 + dealer.segments) * sizeof(Place))
    cdef Place* places = <Place*><char*>placed
    cdef size_t i
    assert len(directory) == 4 * dealer.segments
    places[0] = dealer.directory
    for i in range(dealer.segments):
        places[1 + i] = deal(&dealer, load_word(<const uint8_t*>directory + 4 * i, 4))
    return placed, dealer.fixed_used, dealer.var_used
