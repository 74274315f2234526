"""Checks and sums on contiguous int64. Most hold a few numbers, on which NumPy's reductions take microseconds."""

from libc.stdint cimport int64_t, uint64_t

from hans.core.memory cimport Scratch
from hans.core.view cimport TensorView, view_of


cdef TensorView int64_view(object array):
    cdef TensorView view = view_of(array, "an array")
    assert view.layout.rank == 0 and view.nbytes == 8 * view.size
    return view


def all_up_to(array, int64_t highest):
    """Whether every number is from 0 to `highest`."""
    cdef TensorView view = int64_view(array)
    cdef const uint64_t* values = <const uint64_t*>view.layout.data
    cdef uint64_t signs = 0
    cdef Py_ssize_t i
    for i in range(view.size):
        signs |= values[i] | (<uint64_t>highest - values[i])
    return not signs >> 63


def exact_sum(array):
    """Of natural numbers, without wrapping around."""
    cdef TensorView view = int64_view(array)
    cdef const uint64_t* values = <const uint64_t*>view.layout.data
    cdef uint64_t total = 0, carries = 0
    cdef Py_ssize_t i
    for i in range(view.size):
        total += values[i]
        carries += total < values[i]
    return (<object>carries << 64) + total


def running_sums(array):
    """The bytes of int64 sums: of no number, of the first, of the first two, and so on."""
    cdef TensorView view = int64_view(array)
    cdef const uint64_t* values = <const uint64_t*>view.layout.data
    cdef Scratch memory = Scratch(view.nbytes + 8)
    cdef uint64_t* sums = <uint64_t*>memory.data
    cdef Py_ssize_t i
    sums[0] = 0
    for i in range(view.size):
        sums[i + 1] = sums[i] + values[i]
    return view_of(memory, "the sums")
