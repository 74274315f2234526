"""Reads and writes a tensor's bytes in row-major order. Strides are handled here, once, for every kernel."""

from libc.string cimport memcpy

cdef enum:
    TILE_ROWS = 32


cdef Layout contiguous_layout(uint8_t* data, Py_ssize_t nbytes) noexcept nogil:
    cdef Layout layout
    layout.data, layout.nbytes, layout.run, layout.rank = data, nbytes, nbytes, 0
    return layout


cdef inline void copy_sized(
    uint8_t* to, Py_ssize_t to_step, const uint8_t* source, Py_ssize_t step, Py_ssize_t count, size_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        memcpy(to + i * to_step, source + i * step, size)


cdef void copy_runs(
    uint8_t* strided, Py_ssize_t stride, uint8_t* flat, Py_ssize_t step, Py_ssize_t count, size_t run,
    bint gather
) noexcept nogil:
    if not gather:
        strided, stride, flat, step = flat, step, strided, stride
    # With a constant size, each copy is one instruction.
    if run == 1:
        copy_sized(flat, step, strided, stride, count, 1)
    elif run == 2:
        copy_sized(flat, step, strided, stride, count, 2)
    elif run == 4:
        copy_sized(flat, step, strided, stride, count, 4)
    elif run == 8:
        copy_sized(flat, step, strided, stride, count, 8)
    else:
        copy_sized(flat, step, strided, stride, count, run)


cdef void transfer(
    const Layout* layout, Py_ssize_t offset, Py_ssize_t size, uint8_t* flat, bint gather
) noexcept nogil:
    cdef int axis, last = layout.rank - 1
    cdef Py_ssize_t run = layout.run, columns = layout.shape[last], stride = layout.strides[last]
    cdef Py_ssize_t index, within, column, rows, moved
    cdef bint transposed = last > 0 and layout.strides[last - 1] == run
    cdef uint8_t* strided
    while size:
        index, within = offset // run, offset % run
        column = index % columns
        rows = layout.shape[last - 1] - index // columns % layout.shape[last - 1] if transposed else 0
        strided = layout.data + within
        for axis in range(last, -1, -1):
            strided += index % layout.shape[axis] * layout.strides[axis]
            index //= layout.shape[axis]
        rows = min(rows, size // (columns * run), TILE_ROWS)
        if within or size < run:
            moved = min(size, run - within)
            copy_runs(strided, 0, flat, 0, 1, moved, gather)
        elif column == 0 and rows > 1:  # several rows at once use each cache line fully
            moved = rows * columns * run
            for column in range(columns):
                copy_runs(
                    strided + column * stride, run, flat + column * run, columns * run, rows, run, gather
                )
        else:
            moved = min(columns - column, size // run) * run
            copy_runs(strided, stride, flat, run, moved // run, run, gather)
        offset, flat, size = offset + moved, flat + moved, size - moved


cdef const uint8_t* read_bytes(
    const Layout* layout, Py_ssize_t offset, Py_ssize_t size, uint8_t* scratch
) noexcept nogil:
    if layout.rank == 0:
        return layout.data + offset
    transfer(layout, offset, size, scratch, True)
    return scratch


cdef uint8_t* place_for(const Layout* layout, Py_ssize_t offset, uint8_t* scratch) noexcept nogil:
    return scratch if layout.rank else layout.data + offset


cdef void write_bytes(
    const Layout* layout, Py_ssize_t offset, Py_ssize_t size, const uint8_t* source
) noexcept nogil:
    if layout.rank:
        transfer(layout, offset, size, <uint8_t*>source, False)
    elif size and source != layout.data + offset:
        memcpy(layout.data + offset, source, size)
