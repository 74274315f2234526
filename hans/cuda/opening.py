"""The way in: finds a GPU, and on first use compiles the kernels and tests them."""

import threading
from contextlib import AbstractContextManager

from hans.core.devices import is_rocm
from hans.core.errors import DeviceError
from hans.cuda.driver import Device, device_count
from hans.cuda.frameworks import CuPy, Torch
from hans.cuda.gpu import Gpu

_lock = threading.Lock()
_tested: dict[int, Device] = {}


def open_gpu(device: str, framework: str) -> AbstractContextManager[Gpu]:
    """`device` is "cuda:N" or "cuda". `framework` is "pt", or "np", which on a GPU means CuPy."""
    if is_rocm(framework):  # beside an NVIDIA card, its addresses would reach the wrong driver
        raise DeviceError("this torch is built for ROCm, and hans has kernels for CUDA alone")
    device_count()  # a missing driver is a better explanation than the framework's
    arrays = Torch() if framework == "pt" else CuPy()
    index = arrays.current_device() if device == "cuda" else int(device.removeprefix("cuda:"))
    if index not in _tested:
        with _lock:
            if index not in _tested:
                from hans.cuda.self_test import self_test  # on demand: the CPU's readers import this module

                candidate = Device(index)
                with Gpu(candidate, arrays).call() as gpu:
                    self_test(gpu)
                _tested[index] = candidate
    return Gpu(_tested[index], arrays).call()
