"""A base that is held in memory: a mapping of names to tensors."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from hans.codec import checksum
from hans.core.devices import device_of, is_torch
from hans.core.dtypes import BY_NAME, from_label, little_endian
from hans.core.errors import ParameterError
from hans.core.lazy_numpy import np
from hans.core.limits import MAX_NESTING, MAX_TENSORS
from hans.core.pool import run_tasks
from hans.core.view import view_of
from hans.files.container.base_hint import changed_base
from hans.files.container.base_tensors import Axes, long_axes
from hans.files.formats._tensor import Tensor
from hans.files.io.sources import new_buffer


class _Value:
    """An array or a tensor on any device. Only what is read comes to the host."""

    def __init__(self, name: str, value: Any) -> None:
        self._value, self.view, strides = value.detach() if is_torch(value) else value, None, None
        if _is_elsewhere(value):
            dtype, shape = from_label(value.dtype), tuple(value.shape)
            strides = value.stride() if is_torch(value) else getattr(value, "strides", None)
        else:
            self.view = view_of(self._value, f"tensor {name!r}")
            dtype, shape, strides = self.view.dtype, self.view.shape, self.view.strides
        self._is_swapped = dtype.big_endian and dtype.name[1:] in BY_NAME  # save_file would swap it
        dtype = little_endian(dtype) if self._is_swapped else dtype
        self.tensor = Tensor(name, dtype, shape, 0, strides and tuple(map(abs, strides)))

    def read(self, axes: Axes | None, offset: int, buffer: memoryview) -> None:
        long = long_axes(self.tensor.shape)
        order = long if axes is None else [long[axis] for axis in axes]
        if self.view is not None and order == long and not self._is_swapped:
            self.view.read_into(offset, buffer)
            return
        index, offset = _rows_for(self.tensor, order, offset, len(buffer))
        part = self.view.array()[index] if self.view is not None else _on_host(self._value[index])
        part = part.astype(self.tensor.dtype.numpy) if self._is_swapped else part
        short = [axis for axis in range(part.ndim) if axis not in long]
        view_of(part.transpose([*short, *order]), "base").read_into(offset, buffer)


class HeldMapping:
    """Nested mappings and lists are named as in a PyTorch file, and other values are passed over."""

    def __init__(self, mapping: Any, name: str) -> None:
        self._mapping, self._name = mapping, name
        self.problem: str | None = None  # with the first tensor that cannot be read
        self.values = self._list()
        self._reads: set[tuple[str, Axes | None, int, int, int]] | None = None

    def read(self, tensor: Tensor, axes: Axes | None, offset: int, buffer: memoryview) -> None:
        self.values[tensor.name].read(axes, offset, buffer)
        if self._reads is not None:
            self._reads.add((tensor.name, axes, offset, len(buffer), checksum(buffer)))

    def watch(self) -> None:
        self._reads = set() if self._reads is None else self._reads

    def check_unchanged(self, threads: int | None, again: bool) -> None:
        """Nothing shows a write to memory, so all is read again, from what the mapping holds by now."""
        if not (reads := list(self._reads or ())):
            return
        values = self._list()

        def compare(task: int, _worker: int) -> None:
            name, axes, offset, size, expected = reads[task]
            before, now = self.values[name].tensor, values.get(name)
            if now is None or (now.tensor.dtype, now.tensor.shape) != (before.dtype, before.shape):
                raise changed_base(self._name)
            now.read(axes, offset, buffer := new_buffer(size))
            if checksum(buffer) != expected:
                raise changed_base(self._name)

        run_tasks(compare, len(reads), threads)

    def close(self) -> None:
        """The tensors are the caller's."""

    def _list(self) -> dict[str, _Value]:
        values = {}
        for name, value in _leaves(self._mapping):
            try:
                values[name] = _Value(name, value)
            except ParameterError as error:  # a file cannot offer a sparse or a quantised tensor either
                self.problem = self.problem or str(error)
        return values


def shared_bytes(tensors: Mapping[str, Any], base: Mapping[Any, Any]) -> tuple[int, int]:
    """The bytes of `tensors` that are the very memory of their namesakes in `base`, and all of them."""
    theirs, shared, total = dict(_leaves(base)), 0, 0
    for name, tensor in tensors.items():
        size = _Value(name, tensor).tensor.nbytes
        total += size
        with suppress(ParameterError):
            shared += size if name in theirs and _address(tensor) == _address(theirs[name]) else 0
    return shared, total


def _address(value: Any) -> tuple[str, int]:
    if is_torch(value) and _is_elsewhere(value):
        return str(value.device), value.data_ptr()
    return "cpu", view_of(value, "base").address


def _leaves(mapping: Any) -> Iterator[tuple[str, Any]]:
    pending: list[tuple[str, Any, tuple[int, ...]]] = [("", mapping, ())]
    seen: dict[str, int] = {}
    while pending:
        path, value, ancestors = pending.pop()
        if hasattr(value, "__dlpack__"):
            name = path or "tensor"
            seen[name] = count = seen.get(name, 0) + 1
            if len(seen) > MAX_TENSORS:
                raise ParameterError(f"a base may hold {MAX_TENSORS} tensors, and the mapping has more")
            yield name if count == 1 else f"{name}#{count}", value
        elif isinstance(value, Mapping | list | tuple) and id(value) not in ancestors:
            if len(ancestors) >= MAX_NESTING:
                raise ParameterError(f"the mapping that is the base is nested more than {MAX_NESTING} deep")
            items = list(value.items() if isinstance(value, Mapping) else enumerate(value))
            ancestors = (*ancestors, id(value))
            pending += ((_joined(path, key), child, ancestors) for key, child in reversed(items))


def _joined(path: str, key: Any) -> str:
    if not isinstance(key, str | int) or (path and key in ("_modules", "_parameters", "_buffers")):
        return path
    return f"{path}.{key}" if path else str(key)


def _is_elsewhere(value: Any) -> bool:
    """Whether it is dense, and in a device's memory."""
    if not is_torch(value):
        return device_of(value) != "cpu"
    is_dense = str(value.layout) == "torch.strided" and not (value.is_nested or value.is_quantized)
    return is_dense and not (value.is_cpu or value.is_meta or hasattr(value, "placements"))


def _rows_for(tensor: Tensor, order: list[int], offset: int, size: int) -> tuple[tuple[Any, ...], int]:
    """An index for little more than these bytes of the tensor in that order, and where they start in it."""
    index = [slice(None)] * len(tensor.shape)
    for number, axis in enumerate(order):
        row = math.prod(tensor.shape[inner] for inner in order[number + 1 :]) * tensor.dtype.itemsize
        first, last = offset // row, -(-(offset + size) // row)
        index[axis], offset = slice(first, last), offset - first * row
        if last - first > 1:
            break
    return tuple(index) or (...,), offset


def _on_host(part: Any) -> Any:
    if is_torch(part):
        part = part.cpu()
    elif device_of(part) != "cpu":
        part = part.get() if hasattr(part, "get") else np.asarray(part)
    return view_of(part, "base").array()
