"""A GPU during one call: the caller's stream, scratch memory, and tensors in any kind of memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hans.core.devices import device_of
from hans.core.dtypes import UINT8, DType
from hans.core.view import TensorView, any_view_of, check_writable, view_of
from hans.cuda.driver import Device
from hans.cuda.frameworks import Framework, Torch
from hans.cuda.kernel_facts import THREADS

MAX_BLOCKS = 4096  # of a kernel whose threads stride over their work
RUN_PART = 64 << 10  # bytes of a run for one block

Array = np.ndarray[Any, Any]


class Gpu:
    """Use it within `scope`. Work is queued on the stream, and only downloads wait for it."""

    def __init__(self, device: Device, framework: Framework) -> None:
        self._device, self._framework = device, framework
        self._stream = framework.current_stream(device.index)
        self._in_use: list[object] = []
        self.name = f"cuda:{device.index}"

    @contextmanager
    def scope(self) -> Iterator["Gpu"]:
        """Ends when the work queued in it has, after an error too. Only then is its memory let go."""
        outer, self._in_use = self._in_use, []
        try:
            yield self
        finally:
            self._device.synchronize(self._stream)
            self._in_use = outer

    def view(self, tensor: Any, name: str) -> TensorView:
        view = any_view_of(tensor, name, None if device_of(tensor) == "cpu" else self._stream)
        self._in_use.append(view)
        if view.framework == "pt" and view.location != "cpu" and not isinstance(self._framework, Torch):
            # DLPack orders the streams for other exporters.
            self._device.synchronize(Torch().current_stream(self._device.index))
        return view

    def writable_view(self, tensor: Any, name: str) -> TensorView:
        return check_writable(self.view(tensor, name), tensor, name)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return self._framework.empty(shape, dtype, self._device.index)

    def scratch(self, size: int) -> int:
        return self.view(self.empty((size,), UINT8), "scratch").address

    def launch(self, kernel: str, blocks: int, *arguments: int) -> None:
        self._device.launch(self._stream, kernel, blocks, arguments)

    def upload(self, data: Any, to: int | None = None) -> int:
        """Contiguous host memory, to new scratch memory by default."""
        source = view_of(data, "data")
        self._in_use.append(source)
        to = self.scratch(source.nbytes) if to is None else to
        self._device.copy(self._stream, to, source.address, source.nbytes)
        return to

    def download(self, address: int, count: int, dtype: Any = np.uint8) -> Array:
        data = np.empty(count, dtype)
        self._in_use.append(data)
        self._device.copy(self._stream, data.ctypes.data, address, data.nbytes)
        self._device.synchronize(self._stream)
        return data

    def copy_runs(self, to: Array, sources: Array, sizes: Array) -> None:
        """Many copies at once. A source of 0 gives zeros."""
        runs = np.stack([to, sources, sizes], 1).astype(np.uint64)[sizes > 0]
        if len(runs):
            parts = -(-int(sizes.max()) // RUN_PART)
            self.launch("copy_runs", len(runs) * parts, self.upload(runs), parts)

    def read(self, view: TensorView, offset: int, size: int) -> bytes:
        """As TensorView.read, wherever the tensor is."""
        if view.location == "cpu":
            self._device.synchronize(self._stream)  # pinned memory may be waiting for the stream
            return view.read(offset, size)
        end = min(offset + size, view.nbytes)
        return (
            self.download(self.readable(view, end) + offset, end - offset).tobytes() if offset < end else b""
        )

    def write(self, view: TensorView, data: bytes) -> None:
        with self.writing(view, len(data)) as address:
            self.upload(data, address)

    def readable(self, view: TensorView, size: int, alignment: int = 1) -> int:
        """Where kernels find the tensor's first `size` bytes in row-major order: in place, if they can."""
        address = self._in_place(view, size, alignment)
        if address is not None:
            return address
        if view.location == "cpu" and not view.contiguous:
            return self.upload(self.read(view, 0, size))
        address = self.scratch(size)
        self._transfer(view, address, size, gather=True)
        return address

    @contextmanager
    def writing(self, view: TensorView, size: int, alignment: int = 1) -> Iterator[int]:
        """Where kernels put the tensor's first `size` bytes, all of which they must write."""
        address = self._in_place(view, size, alignment)
        if address is not None:
            yield address
            return
        address = self.scratch(size)
        yield address
        if view.location == "cpu" and not view.contiguous:
            elements = np.asarray(view)
            count = size // elements.itemsize
            elements.flat[:count] = self.download(address, count, elements.dtype)
        else:
            self._transfer(view, address, size, gather=False)

    def _in_place(self, view: TensorView, size: int, alignment: int) -> int | None:
        if not size:
            return 0
        if not view.contiguous or view.address % alignment:
            return None
        if view.location != "cpu":
            return view.address
        start = self._device.mapped_address(view.address)
        is_pinned = (
            start is not None and self._device.mapped_address(view.address + size - 1) == start + size - 1
        )
        return start if is_pinned else None

    def _transfer(self, view: TensorView, flat: int, size: int, *, gather: bool) -> None:
        if view.contiguous:
            to, source = (flat, view.address) if gather else (view.address, flat)
            self._device.copy(self._stream, to, source, size)
            return
        unit = math.gcd(4, size, view.dtype.itemsize, view.address, *view.strides)
        axes = [*zip(view.shape, view.strides, strict=True), (view.dtype.itemsize // unit, unit)]
        axes = [axis for axis in reversed(axes) if axis[0] > 1]
        count, listed = size // unit, self.upload(np.array(axes, np.int64))
        blocks = min(-(-count // THREADS), MAX_BLOCKS)
        self.launch("copy_strided", blocks, flat, view.address, listed, len(axes), unit, count, gather)
