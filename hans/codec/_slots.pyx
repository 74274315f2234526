"""Where HansEncode's results lie in `fixed` and `var`.

Segments are dealt in order to logical cores. A segment's place follows from the lengths of those before
it, so the encoder and the decoder run the same dealer, and no offset is stored.
"""

from libc.string cimport memcpy

from hans.codec._buffers cimport MAX_SEGMENT, Reader, ceil_div, take
from hans.codec._checksum cimport crc32c
from hans.core.view cimport read_bytes

from hans.codec._header import OPERATOR_MAGIC
from hans.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from hans.core.errors import CorruptDataError

cdef enum:
    MAX_CORES = 64
    SLOT_ALIGNMENT = 64

MAX_HEADER = 512
MIN_ELEMENTS = 32768
ELEMENT_MULTIPLE = 64
DTYPES = (FLOAT16, BFLOAT16, FLOAT32)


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


cdef void take_probes(const Layout* layout, size_t size, uint8_t* probes) noexcept nogil:
    """A few bytes from all over a buffer: enough to tell another call's from a damaged one."""
    cdef uint8_t byte
    cdef size_t i
    for i in range(PROBES):
        probes[i] = read_bytes(layout, size * (2 * i + 1) // (2 * PROBES), 1, &byte)[0] if size else 0


cdef class Header(Description):
    """The verified header of a `fixed` buffer."""

    def __cinit__(self, TensorView fixed not None):
        cdef bytes prefix = fixed.read(0, MAX_HEADER)
        cdef const uint8_t* start = prefix
        cdef Reader reader = Reader(start, start + len(prefix), start + len(prefix), True, False)
        self.read(&reader, OPERATOR_MAGIC, "fixed", RESHUFF | FITTED)
        cdef const uint8_t* summary = take(&reader, sizeof(Summary))
        self.size = reader.next - start
        if summary:
            memcpy(&self.summary, summary, sizeof(Summary))
        if summary == NULL or self.summary.crc != crc32c(0, start, self.size - 4):
            raise CorruptDataError("fixed is truncated, or its header is damaged")
        n = self.nbytes // self.dtype.itemsize if self.dtype in DTYPES else 0
        if n < MIN_ELEMENTS or n % ELEMENT_MULTIPLE or not (
            self.size <= self.summary.fixed_used <= self.summary.capacity < 1ULL << 62
        ):
            raise CorruptDataError("fixed has a header that HansEncode cannot have written")

    @property
    def reshuff(self):
        return bool(self.flags & RESHUFF)

    @property
    def used(self):
        """Bytes of `fixed` and of `var` that hold data."""
        return self.summary.fixed_used, self.summary.var_used
