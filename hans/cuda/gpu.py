"""A GPU during one call: the caller's stream, scratch memory, and tensors in any kind of memory."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from hans.core.devices import device_of
from hans.core.dtypes import UINT8, DType
from hans.core.errors import DeviceError
from hans.core.view import TensorView, any_view_of, check_writable, view_of
from hans.cuda.driver import Device, Event
from hans.cuda.frameworks import Framework, Torch
from hans.cuda.kernel_facts import THREADS

MAX_BLOCKS = 4096  # of a kernel whose threads stride over their work
MAX_PINNED = 64 << 20  # bytes for a result on its way; the frameworks keep what they have once pinned

Array = np.ndarray[Any, Any]


class Gpu:
    """Use it within `call`. Work is queued on the stream, and nothing waits but `wait` and what reads.

    Device memory may be let go while work is queued, as a framework reuses it on the same stream alone.
    Host memory is held until that work has finished.
    """

    def __init__(self, device: Device, framework: Framework) -> None:
        self._device, self._framework = device, framework
        self._stream = framework.current_stream(device.index)
        self._in_use: list[object] = []
        self._on_host: list[object] = []
        self._arrivals: list[Callable[[], None]] = []
        self._is_busy = self._may_run_on = self._has_foreign_memory = False
        self.name = f"cuda:{device.index}"

    @contextmanager
    def call(self) -> Iterator["Gpu"]:
        """Waits at its end, unless it has waited before: what it queued since then is left to run."""
        self._device.release_finished()
        try:
            with self.scope():
                yield self
                if self._arrivals or (self._is_busy and (self._has_foreign_memory or not self._may_run_on)):
                    self.wait()
                elif self._is_busy and self._on_host:
                    self.mark()
        except BaseException:
            if self._is_busy:
                self._device.synchronize(self._stream)
            raise

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Lets go of the scratch memory that is taken within it."""
        kept = len(self._in_use)
        yield
        del self._in_use[kept:]

    def wait(self) -> None:
        self._device.synchronize(self._stream)
        self._is_busy, self._may_run_on, self._on_host = False, True, []
        self._device.release_finished()
        while self._arrivals:
            self._arrivals.pop(0)()

    def run_on(self) -> None:
        """The call is not to wait at all."""
        self._may_run_on = True

    def mark(self) -> Event:
        """This place in the stream. The host memory that was used so far is held until it is reached."""
        event = self._device.record(self._stream)
        self._device.hold_until(event, self._on_host)
        self._on_host = []
        return event

    def follow(self, event: Event) -> None:
        """Orders this stream after a place in any other."""
        self._device.queue_wait(self._stream, event)

    def view(self, tensor: Any, name: str) -> TensorView:
        view = any_view_of(tensor, name, None if device_of(tensor) == "cpu" else self._stream)
        self._in_use.append(view)
        if view.location != "cpu" and not (view is tensor or self._framework.owns(tensor)):
            self._has_foreign_memory = True  # its owner knows nothing of this stream
            if view.framework == "pt":  # DLPack orders the streams for other exporters
                self.follow(self._device.record(Torch().current_stream(self._device.index)))
        return view

    def writable_view(self, tensor: Any, name: str) -> TensorView:
        return check_writable(self.view(tensor, name), tensor, name)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        return self._framework.empty(shape, dtype, self._device.index)

    def scratch(self, size: int) -> int:
        return self.view(self.empty((size,), UINT8), "scratch").address

    def pinned(self, count: int, dtype: Any = np.uint8) -> Array:
        """Host memory that kernels can reach, at `address_of` it."""
        size = count * np.dtype(dtype).itemsize
        data: Array = self._framework.pinned(size or 1)[:size].view(dtype)
        return data

    def address_of(self, pinned: Array) -> int:
        self._on_host.append(pinned)
        address = self._device.mapped_address(pinned.ctypes.data) if pinned.size else 0
        if address is None:
            raise DeviceError(f"{self.name} cannot reach the framework's pinned memory")
        return address

    def launch(self, kernel: str, blocks: int, *arguments: int, threads: int = THREADS) -> None:
        self._is_busy = True
        self._device.launch(self._stream, kernel, blocks, threads, arguments)

    def copy(self, to: int, source: int, size: int) -> None:
        if size:
            self._is_busy = True
            self._device.copy(self._stream, to, source, size)

    def upload(self, data: Any, to: int | None = None) -> int:
        """Contiguous host memory, to new scratch memory by default."""
        source = view_of(data, "data")
        self._on_host.append(source)
        to = self.scratch(source.nbytes) if to is None else to
        self.copy(to, source.address, source.nbytes)
        return to

    def fetch(self, address: int, count: int, dtype: Any = np.uint8) -> Array:
        """The result may be read once the stream has got this far."""
        data = self.pinned(count, dtype)
        self._on_host.append(data)
        self.copy(data.ctypes.data, address, data.nbytes)
        return data

    def download(self, address: int, size: int, into: Array | None = None) -> Array:
        """Waits."""
        if into is None and size <= MAX_PINNED:
            data = self.fetch(address, size)
        else:
            data = np.empty(size, np.uint8) if into is None else into
            self._on_host.append(data)
            self.copy(data.ctypes.data, address, size)
        self.wait()
        return data

    def read(self, view: TensorView, offset: int, size: int) -> bytes:
        """As TensorView.read, wherever the tensor is. It waits, unless that is in pageable memory."""
        if view.location == "cpu":
            if self.can_reach(view):
                self.wait()
            return view.read(offset, size)
        end = min(offset + size, view.nbytes)
        return (
            self.download(self.readable(view, end) + offset, end - offset).tobytes() if offset < end else b""
        )

    def can_reach(self, view: TensorView) -> bool:
        return view.location != "cpu" or self._device.mapped_address(view.address) is not None

    def readable(self, view: TensorView, size: int, alignment: int = 1) -> int:
        """Where kernels find the tensor's first `size` bytes in row-major order: in place, if they can."""
        address = self.in_place(view, size, alignment)
        if address is not None:
            return address
        if view.location == "cpu" and not view.contiguous:
            return self.upload(self.read(view, 0, size))
        address = self.scratch(size)
        self.transfer(view, address, size, gather=True)
        return address

    @contextmanager
    def writing(self, view: TensorView, size: int, alignment: int = 1) -> Iterator[int]:
        """Where kernels put the tensor's first `size` bytes, all of which they must write."""
        address = self.in_place(view, size, alignment)
        if address is not None:
            yield address
            return
        landing = Landing(self, size, is_for_host=view.location == "cpu")
        yield landing.address
        if view.location == "cpu":
            self._arrivals.append(partial(landing.deliver, view, size))
        else:
            landing.deliver(view, size)

    def in_place(self, view: TensorView, size: int, alignment: int = 1) -> int | None:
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

    def transfer(self, view: TensorView, flat: int, size: int, *, gather: bool) -> None:
        """Between scratch memory and the first `size` bytes of a tensor that is contiguous, or on the GPU."""
        if view.contiguous or not size:
            self.copy(*((flat, view.address) if gather else (view.address, flat)), size)
            return
        unit = math.gcd(4, size, view.dtype.itemsize, view.address, *view.strides)
        axes = [*zip(view.shape, view.strides, strict=True), (view.dtype.itemsize // unit, unit)]
        axes = [axis for axis in reversed(axes) if axis[0] > 1]
        count, listed = size // unit, self.upload(np.array(axes, np.int64))
        blocks = min(-(-count // THREADS), MAX_BLOCKS)
        self.launch("copy_strided", blocks, flat, view.address, listed, len(axes), unit, count, gather)


class Landing:
    """Room for a result whose final place kernels cannot reach, or whose size the host does not know yet."""

    def __init__(self, gpu: Gpu, capacity: int, *, is_for_host: bool) -> None:
        self._gpu = gpu
        self._pinned = gpu.pinned(capacity) if is_for_host and capacity <= MAX_PINNED else None
        self.address = gpu.scratch(capacity) if self._pinned is None else gpu.address_of(self._pinned)

    def read(self, size: int) -> Array:
        """After the wait."""
        return self._gpu.download(self.address, size) if self._pinned is None else self._pinned[:size]

    def deliver(self, view: TensorView, size: int) -> None:
        """To a tensor's first bytes; after the wait, if that is in host memory."""
        if view.location != "cpu":
            self._gpu.transfer(view, self.address, size, gather=False)
        elif size and view.contiguous:
            data = np.asarray(view).reshape(-1).view(np.uint8)[:size]
            if self._pinned is None:
                self._gpu.download(self.address, size, into=data)
            else:
                data[:] = self._pinned[:size]
        elif size:
            elements = np.asarray(view)
            elements.flat[: size // elements.itemsize] = self.read(size).view(elements.dtype)
