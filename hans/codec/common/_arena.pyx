"""Scratch memory for one task, checked at each reservation."""

from libc.stdint cimport SIZE_MAX

from hans.codec.common._status cimport OUT_OF_SCRATCH


cdef size_t cap = SIZE_MAX


def cap_scratch(size):
    """Make every arena smaller, or with None undo that. No input is known that exhausts one otherwise."""
    global cap
    cap = SIZE_MAX if size is None else size


cdef int run_in_arena(Work work, void* context, Py_ssize_t index, uint8_t* start, size_t size) noexcept nogil:
    cdef Limits limits
    cdef Arena arena = Arena(start, &limits)
    cdef int status
    limits.end, limits.reached = start + min(size, cap), start
    if _setjmp(limits.escape):
        status = OUT_OF_SCRATCH
    else:
        status = work(context, index, &arena)
    unpoison(start, limits.reached - start)
    return status
