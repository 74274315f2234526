"""Memory for results and for scratch. Touching fresh pages can cost more than coding does."""

from cpython.buffer cimport PyBuffer_FillInfo
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from cpython.ref cimport Py_XDECREF
from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign
from posix.unistd cimport _SC_PAGESIZE, sysconf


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
    /* Wheels are built with headers from before Linux 5.14. A kernel that old just refuses the advice. */
    #if defined(__linux__) && !defined(MADV_POPULATE_WRITE)
    #define MADV_POPULATE_WRITE 23
    #endif
    #ifdef MADV_POPULATE_WRITE
    #define madvise_populate(start, size) madvise(start, size, MADV_POPULATE_WRITE)
    #else
    #define madvise_populate(start, size) ((void)0)
    #endif
    """
    int mincore(void*, size_t, void*)
    void madvise_populate(void*, size_t)
    void madvise_huge(void*, size_t)

cdef enum:
    HUGE_PAGE = 2 << 20
    MAX_ON_HEAP = 31 << 20  # glibc always maps blocks from 32 MiB on
    WORTH_POPULATING = 128 << 10
    WORTH_HUGE_PAGES = 4 << 20

cdef size_t page_size = sysconf(_SC_PAGESIZE)  # 16 KiB on Apple's processors, 64 KiB on some Arm servers
cdef size_t largest_freed = WORTH_POPULATING
cdef list idle_scratch = []
cdef bint is_sparing = False


cdef void advise_huge_pages(void* data, size_t size) noexcept nogil:
    # Whole pages, the allocator's header included: a split mapping cannot be resized in place.
    cdef size_t before = <size_t>data % page_size
    if size >= WORTH_HUGE_PAGES:
        madvise_huge(<char*>data - before, size + before)


cdef bint is_untouched(const uint8_t* data, size_t size) noexcept nogil:
    """Whether new memory has no pages yet, judging by its middle."""
    cdef uint8_t resident = 1
    if size >= WORTH_POPULATING:
        mincore(<void*>((<size_t>data + size // 2) // page_size * page_size), 1, &resident)
    return not resident & 1


cdef void populate(uint8_t* data, size_t size) noexcept nogil:
    """Get the pages in one call, instead of one fault each."""
    cdef size_t before = <size_t>data % page_size
    madvise_populate(data - before, size + before)


cdef class Scratch:
    """Uninitialised memory, with the buffer protocol."""

    def __cinit__(self, size_t size, bint in_small_pages=False):
        # In huge pages, a segment's working set spreads evenly over L2 instead of colliding by chance.
        cdef size_t alignment = HUGE_PAGE if size >= WORTH_HUGE_PAGES else 64
        if posix_memalign(<void**>&self.data, alignment, max(size, 1)):
            raise MemoryError(f"no memory for {size} bytes of scratch")
        self.size = size
        if not in_small_pages:
            advise_huge_pages(self.data, size)

    def __dealloc__(self):
        free(self.data)

    def __getbuffer__(self, Py_buffer* buffer, int flags):
        PyBuffer_FillInfo(buffer, self, self.data, self.size, False, flags)


cpdef Scratch borrow_scratch(size_t size):
    """At least `size` bytes, warm from an earlier call where possible."""
    cdef Scratch scratch = idle_scratch.pop() if idle_scratch else None
    return scratch if scratch is not None and scratch.size >= size else Scratch(size, is_sparing)


cpdef return_scratch(Scratch scratch):
    idle_scratch.append(scratch)


def spare_scratch():
    """Frees the idle scratch, and from now on takes small pages for it: a huge one costs each thread 2 MiB."""
    global is_sparing
    is_sparing = True
    idle_scratch.clear()


cdef void keep_on_heap(size_t size) noexcept:
    """Make glibc reuse its heap for blocks of this size, as it does once it has seen one freed whole.

    A block that is cut before it is freed teaches it only the smaller size, so each would get fresh pages.
    """
    global largest_freed
    if largest_freed < size < MAX_ON_HEAP:
        largest_freed = size + size // 8
        PyMem_RawFree(PyMem_RawMalloc(min(largest_freed, MAX_ON_HEAP) + page_size))


cdef class BytesBuilder:
    """A `bytes` that is filled in place and then cut to size, so that nothing is copied."""

    def __cinit__(self, Py_ssize_t capacity):
        keep_on_heap(capacity)
        self.unfinished = new_bytes(NULL, capacity)
        self.data = <uint8_t*>bytes_data(self.unfinished)
        advise_huge_pages(self.data, capacity)

    def __dealloc__(self):
        Py_XDECREF(self.unfinished)

    cdef bytes finish(self, Py_ssize_t size):
        _PyBytes_Resize(&self.unfinished, size)
        return <bytes>self.unfinished
