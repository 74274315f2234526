"""Where a tensor lies in a file. It is compiled because a file may list a great many."""

import math

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.limits cimport LLONG_MAX

from hans.core.limits import MAX_RANK
from hans.files.formats.problems import NotUnderstood, TooManyDimensions


@cython.no_gc
cdef class Tensor:
    """`strides` is in bytes, and None for row-major order.

    Values that no array can index, such as quantised blocks, are an array of bytes, and `declared` is
    the file's own type name and shape.
    """

    cdef readonly object name, dtype, offset, nbytes, end
    cdef readonly tuple shape, strides, declared

    def __init__(self, name, dtype, tuple shape not None, offset, tuple strides=None, tuple declared=None):
        label, declared_shape = declared or ("", ())
        if max(len(shape), len(declared_shape)) > MAX_RANK:
            raise TooManyDimensions
        if not isinstance(name, str) or not isinstance(label, str):
            raise NotUnderstood("a tensor's name or type is not text")
        self.name, self.dtype, self.shape, self.offset = name, dtype, shape, offset
        self.strides, self.declared, self.nbytes = strides, declared, dense_size(shape, dtype.itemsize)
        if not (
            self.nbytes >= 0 and is_size(offset) and are_sizes(declared_shape)
            and (strides is None or (are_sizes(strides) and len(strides) == len(shape)))
        ):
            raise NotUnderstood(f"tensor {name!r:.200} has an impossible shape or position")
        self.end = offset + (self.nbytes if strides is None else span(shape, strides, dtype.itemsize))

    def at(self, offset):
        return Tensor(self.name, self.dtype, self.shape, offset, self.strides, self.declared)

    def read_as(self, dtype, shape):
        return Tensor(self.name, dtype, shape, self.offset, self.strides, self.declared)

    @property
    def byte_strides(self):
        return row_major(self.shape, self.dtype.itemsize) if self.strides is None else self.strides

    @property
    def is_row_major(self):
        return self.strides is None or self.strides == row_major(self.shape, self.dtype.itemsize)


cdef bint is_size(number) except -1:
    cdef int overflow
    return type(number) is int and PyLong_AsLongLongAndOverflow(number, &overflow) >= 0  # -1 on overflow


cpdef bint are_sizes(numbers) except -1:
    for number in numbers:
        if not is_size(number):
            return False
    return True


cdef long long dense_size(tuple shape, long long itemsize) except -2:
    """The bytes of a row-major array, or -1 if no array can have this shape, even an empty one."""
    cdef long long length, size = itemsize, extent = max(itemsize, 1)
    if not are_sizes(shape):
        return -1
    for length in shape:
        if length and extent > LLONG_MAX // length:
            return -1
        size, extent = size * length, extent * max(length, 1)
    return size


def row_major(shape, itemsize):
    return tuple([itemsize * math.prod(shape[axis + 1:]) for axis in range(len(shape))])


def span(shape, strides, itemsize):
    """Bytes from the first element's start to the last one's end."""
    return 0 if 0 in shape else itemsize + sum([(n - 1) * step for n, step in zip(shape, strides, strict=True)])
