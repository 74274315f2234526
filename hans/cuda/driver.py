"""One GPU as the CUDA driver sees it: its primary context, which torch and CuPy use too, and our kernels."""

import threading
import weakref
from functools import cache
from typing import Any

import numpy as np

from hans.core.errors import DeviceError
from hans.cuda.bindings import checked, library
from hans.cuda.compiler import check_nvrtc, compile_kernels

DISABLE_TIMING = 2  # of an event


@cache
def device_count() -> int:
    driver = library("driver")
    try:
        (status,) = driver.cuInit(0)
    except (RuntimeError, OSError) as error:
        raise DeviceError("the GPU back end needs the NVIDIA driver, libcuda, which was not found") from error
    if int(status):
        raise DeviceError(f"the NVIDIA driver has no GPU that this process can use: {status.name}")
    return int(checked(driver.cuDeviceGetCount))


class Event:
    """A place in a stream."""

    def __init__(self, device: "Device", stream: int) -> None:
        self._device, self._driver = device, library("driver")
        self.handle = device.call(self._driver.cuEventCreate, DISABLE_TIMING)
        weakref.finalize(self, self._driver.cuEventDestroy, self.handle).atexit = False
        device.call(self._driver.cuEventRecord, self.handle, stream)

    def is_reached(self) -> bool:
        """Never waits."""
        return bool(self._device.call(self._query))

    def wait(self) -> None:
        self._device.call(self._driver.cuEventSynchronize, self.handle)

    def _query(self) -> tuple[Any, bool]:
        (status,) = self._driver.cuEventQuery(self.handle)
        return (0, False) if status == self._driver.CUresult.CUDA_ERROR_NOT_READY else (status, True)


class Device:
    """Streams and addresses are integers."""

    def __init__(self, index: int) -> None:
        if index >= device_count():
            raise DeviceError(f"there is no cuda:{index}: the driver sees {device_count()} GPUs")
        self.index = index
        self._driver = driver = library("driver")
        handle, attributes = checked(driver.cuDeviceGet, index), driver.CUdevice_attribute
        major, minor = (
            checked(driver.cuDeviceGetAttribute, attribute, handle)
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        check_nvrtc(checked(driver.cuDriverGetVersion))
        code = compile_kernels(10 * major + minor)
        self._context = checked(driver.cuDevicePrimaryCtxRetain, handle)
        self._module = self.call(driver.cuModuleLoadData, code)
        self._kernels: dict[str, Any] = {}
        self._held: list[tuple[Event, object]] = []
        self._lock = threading.RLock()

    def launch(self, stream: int, kernel: str, blocks: int, threads: int, arguments: tuple[int, ...]) -> None:
        if kernel not in self._kernels:
            self._kernels[kernel] = self.call(self._driver.cuModuleGetFunction, self._module, kernel.encode())
        values = np.array(arguments, np.uint64)
        pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
        grid, block = (blocks, 1, 1), (threads, 1, 1)
        self.call(
            self._driver.cuLaunchKernel,
            self._kernels[kernel],
            *grid,
            *block,
            0,
            stream,
            pointers.ctypes.data,
            0,
        )

    def copy(self, stream: int, to: int, source: int, size: int) -> None:
        """The driver tells host memory from the device's by its address."""
        self.call(self._driver.cuMemcpyAsync, to, source, size, stream)

    def synchronize(self, stream: int) -> None:
        self.call(self._driver.cuStreamSynchronize, stream)

    def record(self, stream: int) -> Event:
        return Event(self, stream)

    def queue_wait(self, stream: int, event: Event) -> None:
        self.call(self._driver.cuStreamWaitEvent, stream, event.handle, 0)

    def hold_until(self, event: Event, memory: object) -> None:
        """Host memory that queued work uses. It is let go by the first `release_finished` after the event."""
        with self._lock:
            self._held.append((event, memory))
            self.release_finished()

    def release_finished(self) -> None:
        """In order, so that a long queue costs one query."""
        with self._lock:
            while self._held and self._held[0][0].is_reached():
                del self._held[0]

    def mapped_address(self, host_address: int) -> int | None:
        """Where kernels find a byte of host memory; None unless it is pinned."""
        attribute = self._driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER
        try:
            return int(self.call(self._driver.cuPointerGetAttribute, attribute, host_address)) or None
        except DeviceError:
            return None

    def call(self, function: Any, *arguments: Any) -> Any:
        """The context is current for the call alone, so the caller's current device never changes."""
        checked(self._driver.cuCtxPushCurrent, self._context)
        try:
            return checked(function, *arguments)
        finally:
            self._driver.cuCtxPopCurrent()
