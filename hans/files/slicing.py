"""Reads part of a tensor from a source, touching no more of the source than it must."""

import operator
from typing import Any

import numpy as np

from hans.core.errors import ParameterError
from hans.files.formats._tensor import Tensor, span
from hans.files.io.sources import Source

MAX_SPAN = 8 << 20  # bytes read at a time, when only some of them are wanted
MAX_GAP = 128 << 10  # a longer run of unwanted bytes may hold a whole segment

Selection = tuple[int, tuple[int, ...], tuple[int, ...]]  # offset, shape, strides


def select(tensor: Tensor, index: Any) -> Selection:
    """Apply integers, slices, None and an ellipsis, as NumPy does."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [i for i, item in enumerate(items) if item is Ellipsis] or [len(items)]
    spare = len(tensor.shape) - sum(item is not None and item is not Ellipsis for item in items)
    if spare < 0 or len(ellipses) > 1:
        raise IndexError(f"too many indices for tensor {tensor.name!r} of shape {tensor.shape}")
    items[ellipses[0] : ellipses[0] + 1] = [slice(None)] * spare
    offset, shape, strides = tensor.offset, [], []
    axes = zip(tensor.shape, tensor.byte_strides, strict=True)
    for item in items:
        length, stride = (1, 0) if item is None else next(axes)
        if item is None or isinstance(item, slice):
            chosen = range(length)[item or slice(None)]
            offset += chosen.start * stride
            shape.append(len(chosen))
            strides.append(chosen.step * stride)
            continue
        position = as_integer(item)
        if not -length <= position < length:
            raise IndexError(f"index {position} is outside an axis of length {length} in {tensor.name!r}")
        offset += position % length * stride
    return offset, tuple(shape), tuple(strides)


def as_integer(item: Any) -> int:
    try:
        return operator.index(item)
    except TypeError:
        raise ParameterError(
            f"an index must be an integer or a slice, or hold integers or bools, not {type(item).__name__}"
        ) from None


def gather(source: Source, offset: int, strides: tuple[int, ...], out: np.ndarray[Any, Any]) -> None:
    """Fill `out`, whose dtype is opaque, from the strided array at `offset`."""
    if not out.nbytes:
        return
    # An axis of one element may have any stride, even one that NumPy cannot hold.
    strides = tuple(stride if length > 1 else 0 for stride, length in zip(strides, out.shape, strict=True))
    for axis, stride in enumerate(strides):
        if stride < 0:
            offset += (out.shape[axis] - 1) * stride
            out = np.flip(out, axis)
    axes = sorted(range(out.ndim), key=lambda axis: -abs(strides[axis]))
    _gather(source, offset, tuple(abs(strides[axis]) for axis in axes), out.transpose(axes))


def _gather(source: Source, offset: int, strides: tuple[int, ...], out: np.ndarray[Any, Any]) -> None:
    """The strides are in falling order."""
    size = span(out.shape, strides, out.itemsize)
    long_axes = [axis for axis, length in enumerate(out.shape) if length > 1]
    if out.flags.c_contiguous and all(strides[axis] == out.strides[axis] for axis in long_axes):
        source.fill(offset, out.reshape(-1).view(np.uint8).data)
        return
    gaps = (
        strides[axis] - span(out.shape[axis + 1 :], strides[axis + 1 :], out.itemsize) for axis in long_axes
    )
    if size <= MAX_SPAN and max(gaps) <= MAX_GAP:
        data = np.empty(size, np.uint8)
        source.fill(offset, data.data)
        out[...] = np.ndarray(out.shape, out.dtype, data, strides=strides)
        return
    axis = long_axes[0]
    first, second = np.split(out, [out.shape[axis] // 2], axis)
    _gather(source, offset, strides, first)
    _gather(source, offset + first.shape[axis] * strides[axis], strides, second)
