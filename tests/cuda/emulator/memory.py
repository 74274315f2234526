"""Memory and streams of the emulated GPU, for the stand-ins of torch and CuPy."""

import contextlib
import ctypes
import itertools
import threading
import weakref

import numpy as np

DEVICE, PINNED = 1, 2

driver = ctypes.CDLL("libcuda.so.1")
for name in ("allocate", "bytes_copied", "waits", "pageable_uploads", "launches"):
    getattr(driver, f"emulator_{name}").restype = ctypes.c_uint64
driver.emulator_free_in_order.argtypes = [ctypes.c_uint64] * 2
driver.emulator_allocate.argtypes = [ctypes.c_uint64, ctypes.c_int]
driver.emulator_copy.argtypes = [ctypes.c_uint64] * 4
for function in (driver.emulator_free, driver.emulator_kind, driver.emulator_synchronize):
    function.argtypes = [ctypes.c_uint64]


def allocate(size, kind, stream=None):
    """At least one byte, so that every array has an address of its kind. `stream` may use it once freed."""
    address = driver.emulator_allocate(max(size, 1), kind)
    if not address:
        raise MemoryError(f"the emulated GPU has no room for {size} bytes")
    buffer = (ctypes.c_uint8 * max(size, 1)).from_address(address)
    free = (driver.emulator_free_in_order, address, stream.ptr) if stream else (driver.emulator_free, address)
    weakref.finalize(buffer, *free).atexit = False
    return np.frombuffer(buffer, np.uint8)


@contextlib.contextmanager
def as_the_device():
    """Opens device memory, for what a framework would do in a kernel or a copy of its own."""
    driver.emulator_enter_device()
    try:
        yield
    finally:
        driver.emulator_leave_device()


class Stream(contextlib.AbstractContextManager):
    """Each framework has its own subclass, and so its own current stream. They share the default one."""

    _handles = itertools.count(1)

    def __init_subclass__(cls):
        cls._current, cls._default = threading.local(), cls()
        cls._default.ptr = cls._default.cuda_stream = 0

    def __init__(self, non_blocking=True):
        self.ptr = self.cuda_stream = 16 * next(self._handles)
        self._in_use = []

    @classmethod
    def current(cls, device=None):
        return getattr(cls._current, "stream", None) or cls._default

    def __enter__(self):
        self._outer, self._current.stream = self.current(), self
        return self

    def __exit__(self, *_):
        self._current.stream = self._outer

    def copy(self, to, source, size, *owners):
        self._in_use.append(owners)
        driver.emulator_copy(to, source, size, self.ptr)

    def synchronize(self):
        finished = len(self._in_use)
        driver.emulator_synchronize(self.ptr)
        del self._in_use[:finished]
