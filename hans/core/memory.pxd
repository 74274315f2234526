from cpython.ref cimport PyObject
from libc.stdint cimport uint8_t


cdef class Scratch:
    cdef uint8_t* data
    cdef size_t size

cdef class BytesBuilder:
    cdef PyObject* unfinished
    cdef uint8_t* data
    cdef bytes finish(self, Py_ssize_t size)

cpdef Scratch borrow_scratch(size_t size)
cpdef return_scratch(Scratch scratch)
cdef void advise_huge_pages(void* data, size_t size) noexcept nogil
cdef bint is_untouched(const uint8_t* data, size_t size) noexcept nogil
cdef void populate(uint8_t* data, size_t size) noexcept nogil
