"""One GPU as the CUDA driver sees it: its primary context, which torch and CuPy use too, and our kernels."""

from functools import cache
from typing import Any

import numpy as np

from hans.core.errors import DeviceError
from hans.cuda.bindings import checked, library
from hans.cuda.compiler import check_nvrtc, compile_kernels
from hans.cuda.kernel_facts import THREADS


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
        self._module = self._call(driver.cuModuleLoadData, code)
        self._kernels: dict[str, Any] = {}

    def launch(self, stream: int, kernel: str, blocks: int, arguments: tuple[int, ...]) -> None:
        if kernel not in self._kernels:
            self._kernels[kernel] = self._call(
                self._driver.cuModuleGetFunction, self._module, kernel.encode()
            )
        values = np.array(arguments, np.uint64)
        pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
        grid, block = (blocks, 1, 1), (THREADS, 1, 1)
        self._call(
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
        if size:
            self._call(self._driver.cuMemcpyAsync, to, source, size, stream)

    def synchronize(self, stream: int) -> None:
        self._call(self._driver.cuStreamSynchronize, stream)

    def mapped_address(self, host_address: int) -> int | None:
        """Where kernels find a byte of host memory; None unless it is pinned."""
        attribute = self._driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER
        try:
            return int(self._call(self._driver.cuPointerGetAttribute, attribute, host_address)) or None
        except DeviceError:
            return None

    def _call(self, function: Any, *arguments: Any) -> Any:
        """The context is current for the call alone, so the caller's current device never changes."""
        checked(self._driver.cuCtxPushCurrent, self._context)
        try:
            return checked(function, *arguments)
        finally:
            self._driver.cuCtxPopCurrent()
