from hans.core.layout cimport Layout

cdef class TensorView:
    cdef Layout layout
    cdef Py_buffer buffer
    cdef bint holds_buffer
    cdef readonly object dtype, owner
    cdef readonly tuple shape, strides
    cdef readonly str framework, location
    cdef readonly bint writable
    cdef readonly Py_ssize_t size, nbytes
    cdef int describe(self, size_t address, object dtype, tuple shape, tuple strides) except -1
    cdef (size_t, size_t) extent(self) noexcept
    cpdef bint overlaps(self, TensorView other) noexcept

cpdef TensorView view_of(object tensor, str name)
cpdef TensorView any_view_of(object tensor, str name, object stream)
cpdef TensorView writable_view_of(object tensor, str name)
cpdef TensorView check_writable(TensorView view, object tensor, str name)
