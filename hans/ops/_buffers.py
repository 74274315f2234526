"""Tile-sized buffers that each thread keeps, so that they stay in its cache and cause no page faults."""

import threading

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_ALIGNMENT = 64
_LARGEST_KEPT = 16 << 20
_kept = threading.local()


def thread_buffer(purpose: str, size: int) -> Bytes:
    """`size` aligned bytes, valid until this thread next asks for the same `purpose`."""
    buffer: Bytes | None = getattr(_kept, purpose, None)
    if buffer is None or buffer.size < size:
        buffer = np.empty(size + _ALIGNMENT, np.uint8)
        buffer = buffer[-buffer.ctypes.data % _ALIGNMENT :]
        if size <= _LARGEST_KEPT:
            setattr(_kept, purpose, buffer)
    return buffer[:size]


def thread_tile(purpose: str, rows: int, columns: int) -> NDArray[np.float32]:
    return thread_buffer(purpose, 4 * rows * columns).view(np.float32).reshape(rows, columns)
