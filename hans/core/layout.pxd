from libc.stdint cimport uint8_t

cdef enum:
    MAX_RANK = 64

# A tensor's bytes in row-major order: contiguous runs of `run` bytes, under `rank` strided axes.
cdef struct Layout:
    uint8_t* data
    Py_ssize_t nbytes, run
    int rank
    Py_ssize_t shape[MAX_RANK]
    Py_ssize_t strides[MAX_RANK]

cdef Layout contiguous_layout(uint8_t* data, Py_ssize_t nbytes) noexcept nogil

# The bytes in place if the tensor is contiguous, otherwise gathered into `scratch`.
cdef const uint8_t* read_bytes(
    const Layout* layout, Py_ssize_t offset, Py_ssize_t size, uint8_t* scratch
) noexcept nogil
# Where to produce bytes: in place, or in `scratch`. Either way, hand the result to write_bytes.
cdef uint8_t* place_for(const Layout* layout, Py_ssize_t offset, uint8_t* scratch) noexcept nogil
cdef void write_bytes(
    const Layout* layout, Py_ssize_t offset, Py_ssize_t size, const uint8_t* source
) noexcept nogil
