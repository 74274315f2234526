"""Bounded memory for whole files: records go in batches, and one batch is written while the next is coded."""

import threading
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hans.core.pool import thread_count
from hans.files.container.records import MAX_PIECE, MAX_RECORD
from hans.files.io.outputs import Write
from hans.files.io.sources import new_buffer

MAX_BATCH_RECORDS = 4096


class Options(NamedTuple):
    threads: int | None = None
    progress: Callable[[int], object] = lambda _input_bytes: None


class Batches:
    """`input` and `output` hold a batch: up to `limit` bytes, and then one more record."""

    def __init__(self, write: Write, threads: int | None) -> None:
        self.limit = 2 * MAX_PIECE * thread_count(threads, 16)
        capacity = self.limit + MAX_RECORD
        self.input, self.output, self._draining = (new_buffer(capacity) for _ in range(3))
        self._write = write
        self._writer: threading.Thread | None = None
        self._error: BaseException | None = None

    def send(self, parts: Sequence[memoryview]) -> None:
        """Queue parts of `output`, which then becomes the other buffer."""
        self.wait()
        self._writer = start_writer(self._write_all, parts)
        self.output, self._draining = self._draining, self.output

    def wait(self) -> None:
        if self._writer:
            self._writer.join()
        if self._error:
            raise self._error

    def __enter__(self) -> "Batches":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.wait()
        elif self._writer and issubclass(
            kind, Exception
        ):  # after Ctrl-C, do not wait on a pipe that nobody reads
            self._writer.join()

    def _write_all(self, parts: Sequence[memoryview]) -> None:
        try:
            for part in parts:
                self._write(part)
        except BaseException as error:
            self._error = error


def start_writer(
    write: Callable[[Sequence[memoryview]], None], parts: Sequence[memoryview]
) -> threading.Thread | None:
    """Not concurrent.futures, which loads logging and so slows the command's start."""
    writer = threading.Thread(target=write, args=(parts,), name="hans-writer")
    writer.start()
    return writer
