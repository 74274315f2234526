"""Short-lived buffers that are used again, so that their pages are mapped and often still in cache."""

import threading
import weakref
from collections import deque
from typing import Any

import numpy as np

from hans.core.memory import Scratch

Bytes = np.ndarray[Any, np.dtype[np.uint8]]

MAX_RECYCLED = 32 << 20  # bytes; glibc maps larger blocks one by one, and unmaps them when they are freed
MAX_IDLE = 4  # buffers
MAX_LOANS = 8  # buffers that are watched; further ones are simply freed


class WorkBuffers:
    """No Python code runs when a buffer is let go, as a Ctrl-C that landed in it would be lost."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: deque[Bytes] = deque(maxlen=MAX_IDLE)
        self._loans: list[tuple[weakref.ref[Bytes], Bytes]] = []

    def borrow(self, nbytes: int) -> Bytes:
        """Aligned as torch's tensors are. It is reused once its last view, or tensor, is gone."""
        if nbytes > MAX_RECYCLED:
            return _allocate(nbytes)
        with self._lock:
            loans, self._loans = self._loans, []
            for loan, buffer in loans:
                if loan() is None:
                    self._idle.append(buffer)
                else:
                    self._loans.append((loan, buffer))
            buffer = self._take(nbytes)
            lent = np.frombuffer(buffer.data, np.uint8, nbytes)  # a slice's own views would not keep it alive
            if len(self._loans) < MAX_LOANS:
                self._loans.append((weakref.ref(lent), buffer))
        return lent

    def clear(self) -> None:
        with self._lock:
            self._idle.clear()
            self._loans.clear()

    def _take(self, nbytes: int) -> Bytes:
        """The latest idle buffer that is large enough. Smaller ones on the way are dropped."""
        while self._idle:
            if (buffer := self._idle.pop()).size >= nbytes:
                return buffer
        return _allocate(nbytes)


def _allocate(nbytes: int) -> Bytes:
    return np.frombuffer(memoryview(Scratch(nbytes)), np.uint8)
