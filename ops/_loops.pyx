"""Picks the operators' inner loops, following the codec's choice of instruction set."""

from _floats cimport Loops

from hans.codec import simd


cdef extern from "float_kernels.h":
    const Loops* hans_portable_loops()
    const Loops* hans_avx2_loops()

cdef const Loops* avx2 = hans_avx2_loops()


def table_address():
    return <size_t>(avx2 if avx2 != NULL and simd.current() != "portable" else hans_portable_loops())
