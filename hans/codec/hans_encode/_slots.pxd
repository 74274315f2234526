cdef enum:
    RESHUFF = 1
    FITTED = 2  # hans sized `fixed`, so each slot is as long as its core's result

# A run of bytes that starts in `fixed` and, if it does not fit, goes on in `var`.
cdef struct Place:
    size_t fixed_start, fixed_size, var_start, var_size
    size_t gap  # bytes to zero after the part in `fixed`

cdef struct Placer:
    int flags
    size_t segment_values, segments, cores
    size_t capacity, first_slot, fixed_used, var_used
    size_t next_segment, core, position, slot_end
    Place directory

cdef Placer new_placer(size_t n, int itemsize, int flags, size_t header_size, size_t capacity) noexcept nogil
cdef Place place_next(Placer* placer, size_t size) noexcept nogil
