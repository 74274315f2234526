"""Makes glibc give back the memory of freed tensors. Other allocators are left to themselves.

glibc keeps what the last step's gradients took. It also seldom gives a freed tensor's block to the next
tensor of that size, as it looks for extra room to align in. Either would cancel what compression saves.
"""

import ctypes
import functools
import mmap
from collections.abc import Callable
from pathlib import Path

CHECK_EVERY = 32 << 20  # bytes compressed; a smaller step is not worth faulting the heap in again
WORKING_ROOM = 64 << 20  # bytes that the forward pass may take back after a trim, for its temporaries
MAX_WASTE = 0.2  # of the bytes saved


class HeapTrimmer:
    """Trims early in each step, and then only if the process outgrows its compressed bytes."""

    def __init__(self) -> None:
        self._allowed_size: float | None = None  # None until the step's first trim
        self._unchecked = 0

    def note_packed(self, original_bytes: int, resident_bytes: int) -> None:
        if self._allowed_size is not None:
            self._allowed_size += resident_bytes + MAX_WASTE * (original_bytes - resident_bytes)
        self._unchecked += original_bytes
        if self._unchecked >= CHECK_EVERY:
            self._unchecked = 0
            self._trim_if_grown(WORKING_ROOM)

    def end_step(self) -> None:
        if self._allowed_size is not None:
            self._trim_if_grown(0)
        self._allowed_size, self._unchecked = None, 0

    def _trim_if_grown(self, room: int) -> None:
        if (trim := _malloc_trim()) is None:
            return
        if self._allowed_size is None or not 0 < _process_size() <= self._allowed_size + room:
            trim(ctypes.c_size_t(0))
            self._allowed_size = _process_size()


@functools.cache
def _malloc_trim() -> Callable[[ctypes.c_size_t], int] | None:
    return getattr(ctypes.CDLL(None), "malloc_trim", None)


def _process_size() -> int:
    """Resident bytes, or 0 where that is unknown."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
