"""Short-lived buffers that are used again, so that their pages are mapped and often still in cache."""

import weakref
from collections import deque
from typing import Any

import numpy as np

from hans.core.memory import Scratch

Bytes = np.ndarray[Any, np.dtype[np.uint8]]

MAX_RECYCLED = 32 << 20  # bytes; glibc maps larger blocks one by one, and unmaps them when they are freed
MAX_IDLE = 4  # buffers


class WorkBuffers:
    def __init__(self) -> None:
        self._idle: deque[Bytes] = deque(maxlen=MAX_IDLE)

    def borrow(self, nbytes: int) -> Bytes:
        """Aligned as torch's tensors are. It comes back when its last view, or tensor, is gone."""
        if nbytes > MAX_RECYCLED:
            return _allocate(nbytes)
        buffer = self._take(nbytes)
        lent = np.frombuffer(buffer.data, np.uint8, nbytes)  # a slice's own views would not keep it alive
        weakref.finalize(lent, _give_back, weakref.ref(self), buffer).atexit = False
        return lent

    def clear(self) -> None:
        self._idle.clear()

    def _take(self, nbytes: int) -> Bytes:
        """The latest idle buffer that is large enough. Smaller ones on the way are dropped."""
        try:
            while (buffer := self._idle.pop()).size < nbytes:
                pass
        except IndexError:
            return _allocate(nbytes)
        return buffer


def _allocate(nbytes: int) -> Bytes:
    return np.frombuffer(memoryview(Scratch(nbytes)), np.uint8)


def _give_back(owner: weakref.ref[WorkBuffers], buffer: Bytes) -> None:
    if (buffers := owner()) is not None:
        buffers._idle.append(buffer)
