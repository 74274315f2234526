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
WORKING_ROOM = 64 << 20  # bytes that the forward pass may take back after a trim, for its temporaries
MAX_WASTE = 0.2  # of the bytes saved
SPARED = 0.6  # of the gradients' size; a plain run has more than this lying free at its peak
SPARED_BLOCK = 1 << 20  # bytes


class HeapTrimmer:
    """A pass needs the largest size that a trim leaves the process. That is learnt anew after `steps` steps.

    Threads may share one without a lock: a lost update only moves a trim.
    """

    def __init__(self, steps: int) -> None:
        self._steps, self._steps_left = steps, 0
        self._forward_need = self._backward_need = self._most_saved = 0
        self._needs_more = False  # than in earlier steps
        self._packed = self._saved = self._unchecked = 0  # in this step
        self.gradient_bytes = 0

    def note_packed(self, original_bytes: int, resident_bytes: int) -> None:
        """The last step's gradients may all lie free, as compressed bytes are about to take their place."""
        if not self._packed:
            self._start_step()
        self._packed += original_bytes
        self._saved += original_bytes - resident_bytes
        self._most_saved = max(self._most_saved, self._saved)
        allowed = max(self.gradient_bytes + WORKING_ROOM, MAX_WASTE * self._most_saved)
        if self._is_due(original_bytes) and _process_size() > self._forward_need + allowed:
            self._learn_need()

    def end_forward_pass(self) -> None:
        packed = self._packed
        self._packed = self._saved = self._unchecked = 0
        if packed < CHECK_EVERY:
            return
        if self._needs_more:
            self._backward_need = self._learn_need()
        else:
            self._trim_excess()

    def note_unpacked(self, nbytes: int) -> None:
        if self._is_due(nbytes) and self._backward_need:
            self._trim_excess()

    def _start_step(self) -> None:
        if self._steps_left <= 0:
            self._steps_left = self._steps
            self._forward_need = self._backward_need = self._most_saved = 0
        self._steps_left -= 1
        self._unchecked, self._needs_more = 0, False

    def _is_due(self, coded_bytes: int) -> bool:
        self._unchecked += coded_bytes
        if is_due := self._unchecked >= CHECK_EVERY:
            self._unchecked = 0
        return is_due

    def _learn_need(self) -> int:
        _trim(0)
        if (size := _process_size()) > self._forward_need:
            self._forward_need, self._needs_more = size, True
        return size

    def _trim_excess(self) -> None:
        """The peak lies at one end of the backward pass, where large temporaries come on top of the heap."""
        spared = int(SPARED * self.gradient_bytes)
        if _process_size() > self._backward_need + spared + max(MAX_WASTE * self._most_saved, CHECK_EVERY):
            _trim(spared)
            self._backward_need = max(self._backward_need, _process_size() - spared)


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
