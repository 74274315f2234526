"""Memory for results and for scratch. Touching fresh pages can cost more than coding does."""

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.ref cimport Py_XDECREF
from libc.stdlib cimport free, malloc


cdef extern from "Python.h":
    PyObject* new_bytes "PyBytes_FromStringAndSize"(const char*, Py_ssize_t) except NULL
    char* bytes_data "PyBytes_AS_STRING"(PyObject*)
    int _PyBytes_Resize(PyObject**, Py_ssize_t) except -1

cdef extern from "<sys/mman.h>" nogil:
    """
    #ifdef MADV_HUGEPAGE
    #define madvise_huge(start, size) madvise(start, size, MADV_HUGEPAGE)
    #else
    #define madvise_huge(start, size) ((void)0)
    #endif
    """
    void madvise_huge(void*, size_t)

cdef enum:
    PAGE = 4096
    WORTH_HUGE_PAGES = 4 << 20

cdef list idle_scratch = []


cdef void advise_huge_pages(void* data, size_t size) noexcept nogil:
    # Whole pages, the allocator's header included: a split mapping cannot be resized in place.
    cdef size_t before = <size_t>data % PAGE
    if size >= WORTH_HUGE_PAGES:
        madvise_huge(<char*>data - before, size + before)


cdef class Scratch:
    """Uninitialised memory, with the buffer protocol."""

    def __cinit__(self, size_t size):
        self.data = <uint8_t*>malloc(max(size, 1))
        self.size = size
        if self.data == NULL:
            raise MemoryError(f"no memory for {size} bytes of scratch")

    def __dealloc__(self):
        free(self.data)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.data, self.size, False, flags)


cpdef Scratch borrow_scratch(size_t size):
    """At least `size` bytes, warm from an earlier call where possible."""
    cdef Scratch scratch = idle_scratch.pop() if idle_scratch else None
    return scratch if scratch is not None and scratch.size >= size else Scratch(size)


cpdef return_scratch(Scratch scratch):
    idle_scratch.append(scratch)


cdef class BytesBuilder:
    """A `bytes` that is filled in place and then cut to size, so that nothing is copied."""

    def __cinit__(self, Py_ssize_t capacity):
        self.unfinished = new_bytes(NULL, capacity)
        self.data = <uint8_t*>bytes_data(self.unfinished)
        advise_huge_pages(self.data, capacity)

    def __dealloc__(self):
        Py_XDECREF(self.unfinished)

    cdef bytes finish(self, Py_ssize_t size):
        _PyBytes_Resize(&self.unfinished, size)
        return <bytes>self.unfinished
