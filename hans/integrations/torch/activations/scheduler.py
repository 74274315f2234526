"""Decides when a saved storage is compressed and restored, and on which thread.

A storage is compressed only once the forward pass has let go of it. Until then that would free nothing, and
the data may not be final: some operators write to a saved tensor without raising its version, as the LSTM
cell does to its gates.
"""

import weakref
from collections import deque
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import torch

from hans.core.stream import Stream
from hans.integrations.torch.activations.heap import HeapTrimmer
from hans.integrations.torch.activations.saved_storage import SavedStorage
from hans.integrations.torch.activations.sites import Site

MAX_CHECKS = 32  # for each save, so that many long-lived tensors do not make a step quadratic
MAX_QUEUED_BYTES = 64 << 20  # a slow disk makes the forward pass wait, instead of filling memory
NO_BACKWARD_PASS = -1
MAX_RESTORED = 8  # storages held decompressed, for another view or as a prefetch


class _Waiting(NamedTuple):
    storage: weakref.ref[SavedStorage]
    site: Site
    dtype: torch.dtype

    def compress(self, heap: HeapTrimmer) -> None:
        if (storage := self.storage()) is not None:
            storage.compress(self.site, self.dtype)
            heap.note_freed(storage.nbytes if storage.original is None else 0)


class Scheduler:
    """Without a stream, all work is done in the caller's thread and nothing is prefetched."""

    def __init__(self, stream: Stream | None) -> None:
        self._stream = stream
        self._heap = HeapTrimmer()
        self._waiting: deque[_Waiting] = deque()
        self._queued: deque[int] = deque()
        self._restored: list[weakref.ref[SavedStorage]] = []
        self._backward_pass = NO_BACKWARD_PASS

    def add(self, storage: SavedStorage, site: Site, dtype: torch.dtype) -> None:
        self._waiting.appendleft(_Waiting(weakref.ref(storage), site, dtype))

    def compress_released(self, limit: int | None = MAX_CHECKS) -> None:
        for _ in range(min(len(self._waiting), limit or len(self._waiting))):
            waiting = self._waiting.popleft()
            if (storage := waiting.storage()) is None:
                continue
            if storage.is_in_use():
                self._waiting.append(waiting)
            else:
                self._start(waiting, storage.nbytes)

    def compress_rest(self) -> None:
        """Outputs and caches are often dropped before the backward pass. A data set behind a batch is not."""
        while self._waiting:
            waiting = self._waiting.pop()
            storage = waiting.storage()
            if storage is not None and (2 * storage.viewed_bytes > storage.nbytes or not storage.is_in_use()):
                self._start(waiting, storage.nbytes)

    def settle(self) -> None:
        self.wait()
        self._heap.trim()

    def wait(self) -> None:
        if self._stream is not None:
            try:
                self._stream.synchronize()
            finally:
                self._queued.clear()

    def note_read(self, storage: SavedStorage, upcoming: Iterable[weakref.ref[SavedStorage]]) -> None:
        self._keep_restored(storage)
        if self._stream is None:
            return
        self._wait_after_backward()
        for reference in upcoming:
            if (other := reference()) is not None and other is not storage and other.want():
                self._keep_restored(other)
                self._stream._enqueue(partial(_prefetch, reference))

    def _wait_after_backward(self) -> None:
        """A prefetch still running would keep its storage, and so its file, beyond the backward pass."""
        current = torch._C._current_graph_task_id()
        if current not in (NO_BACKWARD_PASS, self._backward_pass):
            self._backward_pass = current
            torch.autograd.Variable._execution_engine.queue_callback(self.wait)

    def _start(self, waiting: _Waiting, nbytes: int) -> None:
        if self._stream is None:
            waiting.compress(self._heap)
            return
        if sum(self._queued.copy()) > MAX_QUEUED_BYTES:
            self.wait()
        queued = self._queued
        queued.append(nbytes)
        self._stream._enqueue(partial(waiting.compress, self._heap))
        self._stream._enqueue(queued.popleft)

    def _keep_restored(self, newest: SavedStorage) -> None:
        others = [storage for reference in self._restored if (storage := reference()) not in (None, newest)]
        held = [storage for storage in (*others, newest) if storage is not None and storage.holds_restored]
        for storage in held[:-MAX_RESTORED]:
            storage.forget_restored()
        self._restored = [weakref.ref(storage) for storage in held[-MAX_RESTORED:]]


def _prefetch(reference: weakref.ref[SavedStorage]) -> None:
    if (storage := reference()) is not None:
        storage.prefetch()
