"""Fetches the byte ranges that will be read: neighbours in one request, and requests side by side."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from hans.integrations.torch.checkpoint.stored import MAX_REQUESTS, Bytes, Fetch, StoredCheckpoint

MAX_GAP = 32 << 10  # unwanted bytes that cost less than another request
REMOTE_BLOCK, LOCAL_BLOCK = 8 << 20, 1 << 20


class Range(NamedTuple):
    checkpoint: StoredCheckpoint
    file: str
    start: int
    stop: int


@contextmanager
def reading_ahead(checkpoint: StoredCheckpoint, ranges: Iterable[Range]) -> Iterator[Fetch]:
    """`ranges`, of `checkpoint` and its bases, are a forecast in order of use. Others can be fetched too."""
    pool = ThreadPoolExecutor(MAX_REQUESTS, "hans-fetch")  # for this call only, so that no fork inherits it
    queues = {member: _Queue(member, pool) for member in checkpoint.chain()}
    try:
        for wanted in ranges:
            queues[wanted.checkpoint].expect(wanted)
        yield lambda source, file, start, size: queues[source].fetch(file, start, start + size)
    finally:
        pool.shutdown(cancel_futures=True)


class _Queue:
    """One checkpoint's requests. Only those from the one in use to a few ahead of it are in memory."""

    def __init__(self, checkpoint: StoredCheckpoint, pool: ThreadPoolExecutor) -> None:
        self._checkpoint, self._pool = checkpoint, pool
        self._block_size = LOCAL_BLOCK if checkpoint.folder.is_local else REMOTE_BLOCK
        self._at_a_time = MAX_REQUESTS if checkpoint.folder.system.is_thread_safe else 1
        self._blocks: list[Range] = []
        self._requests: dict[int, Future[bytes]] = {}
        self._current = 0

    def expect(self, wanted: Range) -> None:
        _, file, start, stop = wanted
        if self._checkpoint.folder.is_local and stop - start > self._block_size:
            return  # the kernel reads ahead, and blocks would only add a copy
        if self._blocks:
            last = self._blocks[-1]
            is_near = last.file == file and last.start <= start <= last.stop + MAX_GAP
            if is_near and stop - last.start <= self._block_size:
                self._blocks[-1] = last._replace(stop=max(stop, last.stop))
                return
        for low in range(start, stop, self._block_size):
            self._blocks.append(wanted._replace(start=low, stop=min(low + self._block_size, stop)))

    def fetch(self, file: str, start: int, stop: int) -> Bytes:
        parts = []
        while start < stop and (block := self._advance_to(file, start)):
            data = np.frombuffer(self._requests[self._current].result(), np.uint8)
            parts.append(data[start - block.start : stop - block.start])
            start = block.stop
        if start < stop or not parts:
            parts.append(np.frombuffer(self._checkpoint.fetch(file, start, stop - start), np.uint8))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _advance_to(self, file: str, position: int) -> Range | None:
        for number in range(self._current, len(self._blocks)):
            block = self._blocks[number]
            if block.file == file and block.start <= position < block.stop:
                self._current = number
                self._requests = {
                    ahead: self._requests.get(ahead) or self._request(*self._blocks[ahead][1:])
                    for ahead in range(number, min(number + self._at_a_time, len(self._blocks)))
                }
                return block
        return None

    def _request(self, file: str, start: int, stop: int) -> Future[bytes]:
        return self._pool.submit(self._checkpoint.fetch, file, start, stop - start)
