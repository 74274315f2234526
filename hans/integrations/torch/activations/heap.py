"""Gives the memory that compression saves back to the system.

glibc keeps a freed tensor's block, and seldom gives it to the next tensor of that size, as it looks for extra
room to align in. Left to itself, the process grows almost as much as it does without compression.
"""

import ctypes
import mmap
from pathlib import Path

import numpy as np

from hans.integrations.torch.activations.work_buffers import Bytes

CHECK_EVERY = 128 << 20  # bytes freed; this bounds the waste during a forward pass
WORTH_TRIMMING = 8 << 20  # bytes freed; below this, faulting the pages in again is not worth it
MAX_WASTE = 0.2  # of the bytes saved

_libc = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_libc, "malloc_trim")


def take_freed_block(freed: int, needed: int) -> Bytes:
    """`needed` bytes in place of the `freed` that this thread has just let go of.

    Asking for the whole size, unaligned, gets that very block. Its start needs no new pages, and the pages of
    the rest go back to the system.
    """
    block = np.empty(freed if _IS_GLIBC else needed, np.uint8)
    release_pages(block[needed:])
    return block[:needed]


def release_pages(unused: Bytes) -> None:
    """Gives up the pages that lie wholly inside `unused`."""
    address = unused.ctypes.data
    start, end = address + -address % mmap.PAGESIZE, (address + unused.size) // mmap.PAGESIZE * mmap.PAGESIZE
    if start < end:
        _libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED)


class HeapTrimmer:
    """For the blocks that `take_freed_block` misses: those of temporaries, and those freed in the background.

    A trim also costs the free pages that the step is about to use, so it waits until the process grows.
    """

    def __init__(self) -> None:
        self._allowed_size: float = _process_size()
        self._freed = 0

    def note_packed(self, original_bytes: int, resident_bytes: int) -> None:
        self._allowed_size += resident_bytes + MAX_WASTE * (original_bytes - resident_bytes)
        self._freed += original_bytes
        if self._freed >= CHECK_EVERY:
            self.trim_if_grown()

    def trim_if_grown(self) -> None:
        if _IS_GLIBC and self._freed >= WORTH_TRIMMING:
            self._freed = 0
            if not 0 < _process_size() <= self._allowed_size:
                _libc.malloc_trim(ctypes.c_size_t(0))


def _process_size() -> int:
    """Resident bytes, or 0 where that is unknown."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
