"""As much of CuPy as hans and its tests use, on the emulated GPU."""

import contextlib
import ctypes
import math
import types

import numpy as np

from tests.cuda.emulator import memory
from tests.cuda.emulator.memory import DEVICE, PINNED, allocate

__version__ = "14"

CUDA = 2
TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Stream(memory.Stream):
    pass


class ndarray:
    def __init__(self, array):
        self._array, self.dtype, self.shape = array, array.dtype, array.shape

    def __getitem__(self, index):
        return ndarray(self._array[index])

    @property
    def T(self):
        return ndarray(self._array.T)

    def reshape(self, shape):
        return ndarray(self._array.reshape(shape))

    def get(self):
        Stream.current().synchronize()
        with memory.as_the_device():
            return self._array.copy()

    def __dlpack_device__(self):
        return CUDA, 0

    def __dlpack__(self, *, stream=None):
        """NumPy's export, with the device and the type's code rewritten."""
        assert stream != 0, "DLPack has no stream 0"
        if stream not in (-1, Stream.current().ptr or 1):
            Stream.current().synchronize()
        capsule = self._array.view(f"u{self.dtype.itemsize}").__dlpack__()
        tensor = capsule_pointer(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = CUDA
        ctypes.c_uint8.from_address(tensor + 20).value = TYPE_CODES[self.dtype.name.rstrip("0123456789")]
        return capsule


def empty(shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.name.rstrip("0123456789") not in TYPE_CODES or not dtype.isnative:
        raise ValueError(f"Unsupported dtype {dtype}")
    return ndarray(
        np.ndarray(shape, dtype, allocate(math.prod(shape) * dtype.itemsize, DEVICE, Stream.current()))
    )


def asarray(array):
    source, target = np.array(array, order="C"), empty(array.shape, array.dtype)
    Stream.current().copy(target._array.ctypes.data, source.ctypes.data, source.nbytes, source, target)
    return target


class Device(contextlib.nullcontext):
    id = 0


cuda = types.SimpleNamespace(
    Device=Device,
    Stream=Stream,
    get_current_stream=Stream.current,
    alloc_pinned_memory=lambda size: allocate(size, PINNED).data,
)
