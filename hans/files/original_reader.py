"""A container's original, as a file object to read."""

import errno
import io
import operator
import os
from contextlib import ExitStack
from typing import Any

from hans.core.errors import HansError, MismatchError
from hans.core.pool import thread_count
from hans.core.view import view_of
from hans.files.container.base_hint import wrong_base
from hans.files.container.in_place import Container
from hans.files.container.records import MAX_PIECE
from hans.files.io.sources import new_buffer

_BUFFER = 8192


class OriginalReader(io.BufferedIOBase):
    """It has no descriptor, and is no BufferedReader, or NumPy and torch would go around it."""

    mode = "rb"

    def __init__(self, container: Container, threads: int | None, cleanup: ExitStack) -> None:
        self.name, self._size, self._cleanup = container.name, container.size, cleanup
        self._file = io.BufferedReader(_Decoder(container, threads), _BUFFER)

    def readable(self) -> bool:
        return self._file.readable()

    def seekable(self) -> bool:
        return self._file.seekable()

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and 0 <= size <= _BUFFER:
            return self._file.read(size)
        left = max(self._size - self._file.tell(), 0)  # so that no more is allocated than there is
        return self._file.read(left if size is None or size < 0 else min(size, left))

    def read1(self, size: int = -1) -> bytes:
        return self._file.read1(min(size, self._size))

    def readinto(self, buffer: Any) -> int:
        return self._file.readinto(buffer)

    def readline(self, size: int | None = -1) -> bytes:
        return self._file.readline(size)

    def peek(self, size: int = 0) -> bytes:
        return self._file.peek(size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def close(self) -> None:
        with self._cleanup:
            self._file.close()
            super().close()


class _Decoder(io.RawIOBase):
    """While each read follows the last, it decodes ahead: never further than it has come, nor past a window.

    Short reads alone would leave threads idle, and would decode twice each segment that two of them share.
    """

    def __init__(self, container: Container, threads: int | None) -> None:
        self._container, self._limit = container, 2 * MAX_PIECE * thread_count(threads, 16)
        self._position = self._run_start = self._run_end = self._window_start = 0
        self._room = self._window = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if self.closed:
            raise ValueError(f"{self._container.name} is closed")
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise io.UnsupportedOperation(f"whence must be 0, 1 or 2, not {whence}")
        position = operator.index(offset) + (0, self._position, self._container.size)[whence]
        if position < 0:
            raise OSError(errno.EINVAL, "seek before the start", self._container.name)
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        start = self._position
        target = memoryview(buffer)[: max(self._container.size - start, 0)]
        if not target:
            return 0
        if not 0 <= start - self._run_end <= _BUFFER:  # archives skip their padding
            self._run_start = start
        if not 0 <= start - self._window_start < len(self._window):
            self._decode_ahead(start, len(target))
        if 0 <= start - self._window_start < len(self._window):
            part = self._window[start - self._window_start :][: len(target)]
            target[: len(part)] = part
            count = len(part)
        else:
            count = self._decode(start, target)
        self._position = self._run_end = start + count
        return count

    def close(self) -> None:
        self._room = self._window = memoryview(b"")
        super().close()

    def _decode(self, start: int, target: memoryview) -> int:
        if (
            len(target) <= _BUFFER
        ):  # which may be the buffer's guess, and must not meet the next record's damage
            target = target[: self._container.spans(start, start + len(target))[0][1] - start]
        try:
            return self._container.read_into(start, target)
        except MismatchError as error:
            raise wrong_base(error, self._container.base_hint) from None

    def _decode_ahead(self, start: int, wanted: int) -> None:
        reach = min(start - self._run_start, self._limit)
        if reach < MAX_PIECE or wanted >= self._limit:
            return
        spans = self._container.spans(start, min(start + reach + MAX_PIECE, self._container.size))
        end = next(end for _, end in spans if end >= min(start + reach, self._container.size))
        self._room = self._room or new_buffer(self._limit + MAX_PIECE)
        self._window, window = memoryview(b""), self._room[: end - start]
        try:
            self._container.read_batch([start], [view_of(window, "window")])
        except HansError:  # it is for the read that needs those bytes to say so
            self._run_start = start
        else:
            self._window, self._window_start = window, start
