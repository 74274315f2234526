"""Fills a tensor from a box in a stored chunk, reading as few segments as the box allows."""

import math
from collections.abc import Sequence

import torch

from hans.core.errors import CorruptDataError
from hans.core.torch_tensors import torch_dtype
from hans.integrations.torch.checkpoint.stored import StoredItem


def read_box(item: StoredItem, offsets: Sequence[int], target: torch.Tensor, threads: int | None) -> None:
    """`target` may have any dtype, strides and device, and its shape is the box's."""
    shape = item.frame.shape
    if len(shape) != target.dim() or any(
        not 0 <= offset <= length - wanted
        for offset, wanted, length in zip(offsets, target.shape, shape, strict=True)
    ):
        raise CorruptDataError(f"{item.what} has shape {shape}, which the index contradicts")
    if target.numel():
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        first = sum(offset * stride for offset, stride in zip(offsets, strides, strict=True))
        _fill(item, first, strides, target, threads)


def _fill(
    item: StoredItem, first: int, strides: list[int], target: torch.Tensor, threads: int | None
) -> None:
    dtype = torch_dtype(item.frame.dtype)
    span = _span(target.shape, strides)
    gap = strides[0] - _span(target.shape[1:], strides[1:]) if strides else 0
    if gap * dtype.itemsize >= item.frame.segment_size:  # whole segments may lie between the rows
        for row in range(len(target)):
            _fill(item, first + row * strides[0], strides[1:], target[row], threads)
        return
    is_plain = target.is_cpu and target.is_contiguous() and not (target.is_conj() or target.is_neg())
    is_direct = is_plain and target.dtype == dtype and span == target.numel()
    flat = target.as_strided((span,), (1,)) if is_direct else torch.empty(span, dtype=dtype, device="cpu")
    item.read_into(first * dtype.itemsize, flat.view(torch.uint8).numpy(), threads)
    if is_direct:
        torch.autograd.graph.increment_version(target)
    else:
        target.copy_(flat.as_strided(target.shape, strides))


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Elements from a box's first to its last."""
    return 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
