"""Gives the memory of compressed tensors' originals back to the system.

glibc keeps freed blocks, and the small objects of the graph soon split them, so that the next activation no
longer fits. Left to itself, the process grows almost as much as it does without compression.
"""

import ctypes

TRIM_EVERY = 128 << 20  # bytes freed; this bounds the waste during a forward pass
WORTH_TRIMMING = 8 << 20  # bytes freed; below this, faulting the pages in again is not worth it

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


class HeapTrimmer:
    def __init__(self) -> None:
        self._freed = 0

    def note_freed(self, nbytes: int) -> None:
        self._freed += nbytes
        if self._freed >= TRIM_EVERY:
            self.trim()

    def trim(self) -> None:
        if _malloc_trim is not None and self._freed >= WORTH_TRIMMING:
            self._freed = 0
            _malloc_trim(ctypes.c_size_t(0))
