"""Memory for compressed activations, mapped apart from the allocator's heap.

Inside the heap, each block that the backward pass frees leaves a hole that few gradients fit, so the
process would end the step as large as a plain one. These pages go back to the system instead.
"""

import contextlib
import mmap

import numpy as np

from hans.integrations.torch.activations.work_buffers import Bytes

MIN_MAPPING = 1 << 20  # bytes
MAX_MAPPING = 32 << 20  # bytes, unless one storage needs more; the backward pass frees in such steps
HUGE_PAGE = 2 << 20
ALIGNMENT = 64


class Pages:
    """Hands out bytes end to end. A mapping lasts as long as anything that was written to it."""

    def __init__(self) -> None:
        self._mapping: mmap.mmap | None = None
        self._used = self._total = 0

    def room(self, nbytes: int) -> Bytes:
        """The same bytes are offered again, but for those that `keep` takes."""
        if self._mapping is None or self._used + nbytes > len(self._mapping):
            self.close()
            self._mapping = _map(max(nbytes, MIN_MAPPING, min(self._total, MAX_MAPPING)))
        return np.frombuffer(self._mapping, np.uint8, nbytes, self._used)

    def keep(self, nbytes: int) -> None:
        self._used += _round_up(nbytes, ALIGNMENT)
        self._total += nbytes

    def close(self) -> None:
        """Gives back what is unused of the current mapping, which a huge page may have made resident."""
        mapping, end = self._mapping, _round_up(self._used, mmap.PAGESIZE)
        self._mapping, self._used = None, 0
        if mapping is not None and end < len(mapping):
            _advise(mapping, "MADV_DONTNEED", end)


def _map(nbytes: int) -> mmap.mmap:
    if nbytes < 2 * HUGE_PAGE:
        return mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE)
    mapping = mmap.mmap(-1, _round_up(nbytes, HUGE_PAGE), mmap.MAP_PRIVATE)
    _advise(mapping, "MADV_HUGEPAGE", 0)
    return mapping


def _advise(mapping: mmap.mmap, advice: str, start: int) -> None:
    if hasattr(mmap, advice):
        with contextlib.suppress(OSError):  # a kernel without huge pages, or locked memory
            mapping.madvise(getattr(mmap, advice), start)


def _round_up(size: int, unit: int) -> int:
    return size + -size % unit
