"""Decides when a saved storage is compressed and restored, and on which thread.

A storage is compressed only once the forward pass has let go of it. Until then that would free nothing, and
the data may not be final: some operators write to a saved tensor without raising its version, as the LSTM
cell does to its gates.

The backward pass starts with everything saved still in memory, and needs the latest storage first. Its
compressed form would then lie beside its restored one, and raise the peak. So a large storage, such as a
language model's log-probabilities, also waits until as many bytes have been saved after it.
"""

import weakref
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import torch

from hans.core.stream import Stream
from hans.integrations.torch.activations.packer import Packer
from hans.integrations.torch.activations.saved_storage import SavedStorage
from hans.integrations.torch.activations.sites import Site

MAX_CHECKS = 32  # for each save, so that many long-lived tensors do not make a step quadratic
MAX_QUEUED_BYTES = 64 << 20  # a slow disk makes the forward pass wait, instead of filling memory
MIN_LARGE = 16 << 20  # bytes; a smaller storage has little effect on the peak
MAX_COPIES = 8  # storages held decompressed, for another view or as a prefetch


class _Waiting(NamedTuple):
    storage: weakref.ref[SavedStorage]
    packer: Packer
    site: Site
    dtype: torch.dtype
    start: int  # the bytes that the step had saved before it

    def compress(self) -> None:
        if (storage := self.storage()) is not None:
            storage.compress(self.packer, self.site, self.dtype)


class Scheduler:
    """Without a stream, all work is done in the caller's thread and nothing is prefetched."""

    def __init__(self, stream: Stream | None) -> None:
        self._stream = stream
        self._waiting: deque[_Waiting] = deque()
        self._saved_bytes = 0  # in this step
        self._queued: deque[int] = deque()
        self._with_copies: list[weakref.ref[SavedStorage]] = []

    def add(self, storage: SavedStorage, packer: Packer, site: Site, dtype: torch.dtype) -> None:
        self._waiting.appendleft(_Waiting(weakref.ref(storage), packer, site, dtype, self._saved_bytes))
        self._saved_bytes += storage.nbytes

    def compress_released(self, saves: int) -> None:
        """`saves` were made since the last call."""
        for _ in range(min(len(self._waiting), MAX_CHECKS * saves)):
            waiting = self._waiting.popleft()
            if (storage := waiting.storage()) is None:
                continue
            if storage.is_in_use() or self._is_needed_first(waiting, storage.nbytes):
                self._waiting.append(waiting)
            else:
                self._start(waiting, storage.nbytes)

    def end_step(self) -> None:
        self.compress_released(len(self._waiting))
        self._saved_bytes = 0

    def compress_rest(self) -> None:
        """Outputs and caches are often dropped before the backward pass. A data set behind a batch is not."""
        while self._waiting:
            waiting = self._waiting.pop()
            storage = waiting.storage()
            if storage is None or self._is_needed_first(waiting, storage.nbytes):
                continue
            if 2 * storage.viewed_bytes > storage.nbytes or not storage.is_in_use():
                self._start(waiting, storage.nbytes)

    def wait(self) -> None:
        if self._stream is not None:
            try:
                self._stream.synchronize()
            finally:
                self._queued.clear()

    def note_read(self, storage: SavedStorage, upcoming: Iterable[weakref.ref[SavedStorage]]) -> None:
        if storage.holds_copy:
            self._limit_copies(storage)
        if self._stream is None:
            return
        for reference in upcoming:
            other = reference()
            if other is not None and other is not storage and (prefetch := other.plan_prefetch()):
                self._limit_copies(other)
                self._stream._enqueue(prefetch)

    def _is_needed_first(self, waiting: _Waiting, nbytes: int) -> bool:
        """Not so for the step's first storage: the block may be there for its sake alone."""
        later = self._saved_bytes - waiting.start - nbytes
        return waiting.packer.keeps_whole and nbytes >= MIN_LARGE and later < nbytes and waiting.start > 0

    def _start(self, waiting: _Waiting, nbytes: int) -> None:
        if self._stream is None or not waiting.packer.works_in_background:
            waiting.compress()
            return
        if sum(self._queued.copy()) > MAX_QUEUED_BYTES:
            self.wait()
        queued = self._queued
        queued.append(nbytes)
        self._stream._enqueue(waiting.compress)
        self._stream._enqueue(queued.popleft)

    def _limit_copies(self, newest: SavedStorage) -> None:
        others = [
            storage for reference in self._with_copies if (storage := reference()) not in (None, newest)
        ]
        held = [storage for storage in (*others, newest) if storage is not None and storage.holds_copy]
        for storage in held[:-MAX_COPIES]:
            storage.forget_copy()
        self._with_copies = [weakref.ref(storage) for storage in held[-MAX_COPIES:]]
