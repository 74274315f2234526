from libc.stdint cimport uint8_t, uint32_t, uint64_t

from hans.codec._header cimport Description
from hans.core.view cimport Layout, TensorView

cdef enum:
    RESHUFF = 1
    FITTED = 2  # hans sized `fixed`, so each slot is as long as its core's result
    PROBES = 16

# Follows the description, at the start of `fixed`.
cdef packed struct Summary:
    uint64_t capacity, fixed_used, var_used
    uint8_t mantissa_probes[PROBES]
    uint8_t var_probes[PROBES]
    uint32_t directory_crc, crc

# A run of bytes that starts in `fixed` and, if it does not fit, goes on in `var`.
cdef struct Place:
    size_t fixed_start, fixed_size, var_start, var_size
    size_t gap  # bytes to zero after the part in `fixed`

cdef struct Dealer:
    int flags
    size_t segment_values, segments, cores
    size_t capacity, first_slot, fixed_used, var_used
    size_t next_segment, core, position, slot_end
    Place directory

cdef Dealer new_dealer(size_t n, int itemsize, int flags, size_t header_size, size_t capacity) noexcept nogil
cdef Place deal(Dealer* dealer, size_t size) noexcept nogil
cdef void take_probes(const Layout* layout, size_t size, uint8_t* probes) noexcept nogil

cdef class Header(Description):
    cdef Summary summary
    cdef size_t size
