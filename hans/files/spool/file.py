"""Pages, as a raw file object."""

import errno
import io
import operator
import os
from typing import Any

from hans.files.spool.pages import Pages

MAX_SIZE = 1 << 43  # bytes; the table of pages grows with the size, written or not


class SpoolFile(io.RawIOBase):
    def __init__(self, pages: Pages) -> None:
        self._pages, self._position = pages, 0
        self.failure: str | None = None  # after which the pages are not what was written

    def readable(self) -> bool:
        return self._is_open()

    def writable(self) -> bool:
        return self._is_open()

    def seekable(self) -> bool:
        return self._is_open()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._is_open()
        if whence not in (os.SEEK_SET, os.SEEK_CUR, os.SEEK_END):
            raise io.UnsupportedOperation(f"whence must be 0, 1 or 2, not {whence}")
        self._position = self._checked(offset + (0, self._position, self._pages.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = self._pages.read_into(self._position, memoryview(buffer))
        self._position += count
        return count

    def write(self, data: Any) -> int:
        try:
            if (end := self._position + len(data)) > MAX_SIZE:
                raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
            self._pages.write(self._position, memoryview(data))
        except BaseException as error:
            self._note(error)
            raise
        self._position = end
        return len(data)

    def truncate(self, size: int | None = None) -> int:
        size = self._checked(self._position if size is None else size)
        try:
            self._pages.resize(size)
        except BaseException as error:
            self._note(error)
            raise
        return size

    def close(self) -> None:
        self._pages.close()
        super().close()

    def _is_open(self) -> bool:
        if self.closed:
            raise ValueError(f"{self._pages.name} is closed")
        return True

    def _checked(self, position: int) -> int:
        if not 0 <= (position := operator.index(position)) <= MAX_SIZE:
            raise OSError(errno.EINVAL, f"a position must be from 0 to {MAX_SIZE}", self._pages.name)
        return position

    def _note(self, error: BaseException) -> None:
        if isinstance(error, OSError):
            error.filename = self._pages.name
        self.failure = str(error) or type(error).__name__
