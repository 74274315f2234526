from libc.stdint cimport uint8_t, uint32_t

from hans.codec.common._tuning cimport Tuning
from hans.codec.segment._segment_encoder cimport Hints
from hans.core.layout cimport Layout

cdef struct Cut:  # how to code so many bytes
    size_t nbytes, segment_size
    Hints hints
    const Tuning* tuning

cdef struct Input:  # at `data`, or if that is NULL in `strided`, or if that is too, absent
    const uint8_t* data
    const Layout* strided

cdef struct Item:
    Cut cut
    Input source, base
    int modes
    size_t gap, head_start, described_size, head_size, count, first_task
    # Once written: where the frame lies in the output, and its header's checksum.
    size_t start, length
    uint32_t checksum

cdef Cut cut_for(size_t nbytes, coded_as, tuple shape, level, bint always_try_zstd) except *

cdef class FrameWriter:
    cdef Item* items
    cdef readonly Py_ssize_t count, bound
    cdef Py_ssize_t capacity, tasks
    cdef bytearray heads
    cdef list owners
    cdef bint trusts_bases, is_read_next

    cdef int add_item(self, const Cut* cut, Input source, Input base, size_t gap, bint is_bytes, dtype, shape) except -1
    # A frame of raw bytes, after `gap` bytes that are left for the caller, who keeps the memory alive.
    cdef int add_bytes(self, const Cut* cut, const uint8_t* data, const uint8_t* base, size_t gap) except -1
    cdef Py_ssize_t write_to(self, uint8_t* output, threads) except -1
