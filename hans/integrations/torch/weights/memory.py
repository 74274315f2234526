"""Plain memory for decoded weights."""

import ctypes
import mmap
import threading
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

ALIGNMENT = 64  # torch's own; a BLAS may sum in another order at another address

Bytes = NDArray[np.uint8]


def aligned(size: int, skew: int = 0) -> Bytes:
    """Bytes that start `skew` past a multiple of the alignment."""
    block = np.empty(size + ALIGNMENT, np.uint8)
    start = (skew - block.ctypes.data) % ALIGNMENT
    return block[start : start + size]


class Workspace(threading.local):
    """A buffer that each thread reuses, as fresh pages cost more than decoding. It goes with its model."""

    buffer: mmap.mmap | None = None

    def take(self, count: int, dtype: torch.dtype, skew: int) -> torch.Tensor:
        size = count * dtype.itemsize + ALIGNMENT
        if self.buffer is None or len(self.buffer) < size:
            self.buffer = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        return torch.frombuffer(self.buffer, dtype=dtype, count=count, offset=skew % ALIGNMENT)

    def __reduce__(self) -> tuple[Any, ...]:
        return Workspace, ()


def return_freed_memory() -> None:
    """glibc keeps the freed plain weights, which lie between the compressed ones."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
