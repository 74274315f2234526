"""Plain memory for decoded weights."""

import ctypes
import math
import mmap
import threading
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hans.core.memory import spare_scratch
from hans.core.view import TensorView, view_of

ALIGNMENT = 64  # torch's own; a BLAS may sum in another order at another address

Bytes = NDArray[np.uint8]
Described = tuple[torch.Tensor, TensorView]


def aligned(size: int, skew: int = 0) -> Bytes:
    """Bytes that start `skew` past a multiple of the alignment."""
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = (skew - block.ctypes.data) % ALIGNMENT
    return block[start : start + size]


def _mapped(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # only Linux has huge pages, and may be built without them
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


def plain_tensor(shape: tuple[int, ...], dtype: torch.dtype, skew: int) -> torch.Tensor:
    """Its memory goes back to the system with it."""
    count = math.prod(shape)
    memory = _mapped(count * dtype.itemsize + ALIGNMENT)
    return torch.frombuffer(memory, dtype=dtype, count=count, offset=skew).view(shape)


class Workspace(threading.local):
    """Memory that each thread reuses, as fresh pages cost more than decoding. It goes with its model.

    Tensors over it are kept too: making and describing them takes as long as a small layer's product.
    """

    def __init__(self) -> None:
        self._buffer: mmap.mmap | None = None
        self._taken: dict[tuple[Any, ...], Described] = {}

    def take(self, shape: tuple[int, ...], dtype: torch.dtype, skew: int) -> Described:
        """Each call gives the same memory."""
        key = shape, dtype, skew % ALIGNMENT
        if (taken := self._taken.get(key)) is None:
            count = math.prod(shape)
            size = count * dtype.itemsize + ALIGNMENT
            if self._buffer is None or len(self._buffer) < size:
                self._buffer, self._taken = _mapped(size), {}
            with torch.inference_mode(False):
                tensor = torch.frombuffer(self._buffer, dtype=dtype, count=count, offset=key[2]).view(shape)
            taken = self._taken[key] = tensor, view_of(tensor, "the weight")
        return taken

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, ()


def return_freed_memory() -> None:
    """glibc keeps the freed plain weights, which lie between the compressed ones."""
    spare_scratch()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
