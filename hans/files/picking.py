"""Indexing by lists, arrays and masks. What they name is read, and NumPy or torch then arranges it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hans.core.devices import is_torch
from hans.core.errors import ParameterError
from hans.core.results import check_output_size, empty
from hans.core.torch_tensors import import_torch
from hans.core.view import view_of
from hans.files.formats._tensor import Tensor
from hans.files.slicing import MAX_GAP, MAX_SPAN, as_integer

Array = np.ndarray[Any, Any]
Read = Callable[[tuple[slice, ...]], Any]  # gives that block of the tensor, in host memory
_LONGEST_TUPLE = 31  # torch takes a list of lists for a tuple, up to this length


class _Plan(NamedTuple):
    block: list[slice]  # for each axis of the tensor
    within: list[Any]  # the index, as it applies to that block
    arrays: dict[int, int]  # for each axis that an array indexes, its place in `within`


def is_advanced(index: Any) -> bool:
    return any(map(_is_array, index if isinstance(index, tuple) else (index,)))


def pick(tensor: Tensor, index: Any, framework: str, read: Read, max_output_size: int | None) -> Any:
    block, within, arrays = _plan(tensor, _items(index, framework), framework)
    lengths = [len(range(length)[part]) for length, part in zip(tensor.shape, block, strict=True)]
    try:
        picked = np.broadcast_shapes(*(item.shape for item in within if isinstance(item, np.ndarray)))
    except ValueError:
        raise IndexError(f"the shapes of the indices of {tensor.name!r} do not go together") from None
    others = math.prod(length for axis, length in enumerate(lengths) if axis not in arrays)
    check_output_size(others * math.prod(picked) * tensor.dtype.itemsize, max_output_size)
    if arrays and all(lengths):
        axis = max(arrays, key=lambda axis: abs(tensor.byte_strides[axis]))
        wanted, places = np.unique(within[arrays[axis]], return_inverse=True)
        within[arrays[axis]] = places.reshape(within[arrays[axis]].shape)
        lengths[axis] = len(wanted)
        check_output_size(math.prod(lengths) * tensor.dtype.itemsize, max_output_size)
        # Neighbours are read together, with what lies between them, as far as memory allows.
        each = math.prod(lengths[:axis] + lengths[axis + 1 :]) * tensor.dtype.itemsize
        stride = max(abs(tensor.byte_strides[axis]), 1)
        width = max(min(MAX_SPAN // stride, (max_output_size or tensor.nbytes) // each), 1)
        cuts = np.flatnonzero((np.diff(wanted) > MAX_GAP // stride + 1) | (np.diff(wanted // width) > 0)) + 1
        data = _read_along(block, axis, np.split(wanted + block[axis].start, cuts), framework, read)
    else:
        data = read(tuple(block))
    return _arrange(data, within, framework)


def _is_array(item: Any) -> bool:
    """NumPy and torch take a bool for a mask, and keep the axes of an array, even of one element."""
    is_mask = isinstance(item, bool) or str(getattr(item, "dtype", "")) in (
        "bool",
        "torch.bool",
        "torch.uint8",
    )
    return is_mask or isinstance(item, list | tuple | range) or bool(getattr(item, "ndim", 0))


def _items(index: Any, framework: str) -> list[Any]:
    if framework == "pt" and isinstance(index, list) and len(index) <= _LONGEST_TUPLE:
        kinds = (list, tuple, range, slice, np.ndarray)
        if any(each is None or each is ... or isinstance(each, kinds) or is_torch(each) for each in index):
            return index
    return list(index) if isinstance(index, tuple) else [index]


def _as_array(item: Any, framework: str) -> Array:
    try:
        array = np.asarray(item.cpu() if is_torch(item) else item)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ParameterError(f"this {type(item).__name__} cannot be an index: {error}") from None
    if array.dtype == bool or (framework == "pt" and array.dtype == np.uint8):
        return array.astype(bool)
    if array.dtype.kind not in "iu" and (array.size or hasattr(item, "dtype")):
        raise ParameterError(f"an index must hold integers or bools, not {array.dtype}")
    return array


def _plan(tensor: Tensor, items: list[Any], framework: str) -> _Plan:
    items = [_as_array(item, framework) if _is_array(item) else item for item in items]
    masks = [isinstance(item, np.ndarray) and item.dtype == bool for item in items]
    used = sum(
        item.ndim if is_mask else item is not None and item is not ...
        for item, is_mask in zip(items, masks, strict=True)
    )
    spare = len(tensor.shape) - used
    if spare < 0 or sum(item is ... for item in items) > 1:
        raise IndexError(f"too many indices for tensor {tensor.name!r} of shape {tensor.shape}")
    block, within, _ = plan = _Plan([], [], {})
    for item, is_mask in zip(items, masks, strict=True):
        if item is None or item is ... or (is_mask and not item.ndim):
            block += [slice(None)] * (spare if item is ... else 0)
            within.append(bool(item) if is_mask else item)
        elif isinstance(item, slice):
            block.append(item)
            within.append(slice(None))
        elif is_mask:
            if item.shape != (shape := tensor.shape[len(block) :][: item.ndim]):
                raise IndexError(f"a mask of shape {item.shape} does not fit {shape} in {tensor.name!r}")
            for positions in item.nonzero():
                _add(plan, tensor, positions)
        else:
            _add(plan, tensor, item if _is_array(item) else as_integer(item))
    block += [slice(None)] * (len(tensor.shape) - len(block))
    return plan


def _add(plan: _Plan, tensor: Tensor, positions: Any) -> None:
    """An integer stays one, since NumPy and torch differ on where it puts the axes of the arrays."""
    axis, array = len(plan.block), np.asarray(positions)
    length = tensor.shape[axis]
    for extreme in (int(array.min()), int(array.max())) if array.size else ():
        if not -length <= extreme < length:
            raise IndexError(f"index {extreme} is outside an axis of length {length} in {tensor.name!r}")
    array = array.astype(np.int64) % max(length, 1)
    first, last = (int(array.min()), int(array.max())) if array.size else (0, min(length, 1) - 1)
    plan.block.append(slice(first, last + 1))
    if array.ndim:
        plan.arrays[axis] = len(plan.within)
    plan.within.append(array - first if array.ndim else 0)


def _read_along(block: list[slice], axis: int, groups: list[Array], framework: str, read: Read) -> Any:
    """The block, with only these sorted positions of one axis. Each group of them is one read."""
    result, done, count = None, 0, sum(map(len, groups))
    if not count:
        return read(tuple(block))
    for group in groups:
        first, last = int(group[0]), int(group[-1])
        part = view_of(read((*block[:axis], slice(first, last + 1), *block[axis + 1 :])), "part")
        if result is None:
            result = empty((*part.shape[:axis], count, *part.shape[axis + 1 :]), part.dtype, framework)
        target = np.moveaxis(np.asarray(view_of(result, "result")), axis, 0)
        target[done : done + len(group)] = np.moveaxis(np.asarray(part), axis, 0)[group - first]
        done += len(group)
    return result


def _arrange(data: Any, within: list[Any], framework: str) -> Any:
    if framework != "pt":
        return np.ascontiguousarray(data[tuple(within)])
    torch = import_torch()
    # As integers, since torch cannot index every type that it can hold.
    words = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}.get(
        data.element_size(), data.dtype
    )
    index = tuple(torch.from_numpy(item) if isinstance(item, np.ndarray) else item for item in within)
    return data.view(words)[index].contiguous().view(data.dtype)
