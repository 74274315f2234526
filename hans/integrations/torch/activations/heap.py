"""Makes glibc give back the memory of freed tensors. Other allocators are left to themselves.

glibc seldom gives a freed tensor's block to the next tensor of that size, as it looks for extra room to align
in. Such holes can cancel what compression saves. But a page that is given back must be faulted in again,
which takes longer than coding it, so a process is left alone until it has grown well past what it needs.
"""

import ctypes
import functools
import mmap
from collections.abc import Callable
from pathlib import Path

import numpy as np

CHECK_EVERY = 32 << 20  # bytes coded; a smaller step is not worth faulting the heap in again
WORKING_ROOM = 64 << 20  # bytes that a pass may take back after a trim, for its temporaries
MAX_WASTE = 0.2  # of the bytes saved
SPARED = 2 / 3  # of the gradients' size; a plain run has more than this lying free at its peak
SPARED_BLOCK = 1 << 20  # bytes


class HeapTrimmer:
    """What the process needs is its largest size after a trim. That is learnt anew after `steps` steps.

    Threads may share one without a lock: a lost update only moves a trim.
    """

    def __init__(self, steps: int) -> None:
        self._steps, self._steps_left = steps, 0
        self._needed = self._needed_after_forward = 0
        self._needs_more = False  # than in earlier steps
        self._allowed_waste = float(WORKING_ROOM)
        self._packed = self._saved = self._unchecked = 0  # in this step
        self.gradient_bytes = 0  # as much may lie free between peaks: the backward pass will take it back

    def note_packed(self, original_bytes: int, resident_bytes: int) -> None:
        if not self._packed:
            self._start_step()
        self._packed += original_bytes
        self._saved += original_bytes - resident_bytes
        self._allowed_waste = max(
            self._allowed_waste, self.gradient_bytes + WORKING_ROOM, MAX_WASTE * self._saved
        )
        self.note_coded(original_bytes)

    def note_coded(self, nbytes: int) -> None:
        self._unchecked += nbytes
        if self._unchecked >= CHECK_EVERY:
            self._unchecked = 0
            if _process_size() > self._needed + self._allowed_waste:
                self._measure_need()

    def end_forward_pass(self) -> None:
        """The need is greatest now, and none of what is free will serve for compressed bytes."""
        packed, saved = self._packed, self._saved
        self._packed = self._saved = self._unchecked = 0
        if packed < CHECK_EVERY:
            return
        spared = int(SPARED * self.gradient_bytes)
        if self._needs_more:
            self._needed_after_forward = self._measure_need()
        elif _process_size() > self._needed_after_forward + spared + MAX_WASTE * saved:
            _trim(spared)

    def _start_step(self) -> None:
        if self._steps_left <= 0:
            self._steps_left = self._steps
            self._allowed_waste = self._needed = self._needed_after_forward = 0
        self._steps_left -= 1
        self._unchecked, self._needs_more = 0, False

    def _measure_need(self) -> int:
        _trim(0)
        if (size := _process_size()) > self._needed:
            self._needed, self._needs_more = size, True
        return size


def _trim(spared: int) -> None:
    """glibc gives back all that is free, so what is to be spared is borrowed meanwhile."""
    if trim := _malloc_trim():
        borrowed = [np.empty(SPARED_BLOCK, np.uint8) for _ in range(spared // SPARED_BLOCK)]
        trim(ctypes.c_size_t(0))
        del borrowed


@functools.cache
def _malloc_trim() -> Callable[[ctypes.c_size_t], int] | None:
    return getattr(ctypes.CDLL(None), "malloc_trim", None)


def _process_size() -> int:
    """Resident bytes, or 0 where that is unknown."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    except OSError:
        return 0
