"""Bounded memory for whole files: records go in batches, and one batch is written while the next is coded."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from hans.core.pool import thread_count
from hans.files.container.records import MAX_PIECE, MAX_RECORD
from hans.files.io.outputs import Write
from hans.files.io.sources import new_buffer

MAX_BATCH_RECORDS = 4096


@dataclass(frozen=True)
class Options:
    threads: int | None = None
    progress: Callable[[int], object] = lambda _input_bytes: None


class Batches:
    """`input` and `output` hold a batch: up to `limit` bytes, and then one more record."""

    def __init__(self, write: Write, threads: int | None) -> None:
        self.limit = 2 * MAX_PIECE * thread_count(threads, 16)
        capacity = self.limit + MAX_RECORD
        self.input, self.output, self._draining = (new_buffer(capacity) for _ in range(3))
        self._write, self._writer = write, ThreadPoolExecutor(1, "hans-writer")
        self._written: Future[None] | None = None

    def send(self, parts: Sequence[memoryview]) -> None:
        """Queue parts of `output`, which then becomes the other buffer."""
        self.wait()
        self._written = self._writer.submit(self._write_all, parts)
        self.output, self._draining = self._draining, self.output

    def wait(self) -> None:
        if self._written:
            self._written.result()

    def __enter__(self) -> "Batches":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # After Ctrl-C, do not wait on a pipe that nobody reads.
        self._writer.shutdown(wait=kind is None or issubclass(kind, Exception))
        if kind is None:
            self.wait()

    def _write_all(self, parts: Sequence[memoryview]) -> None:
        for part in parts:
            self._write(part)
