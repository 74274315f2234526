"""Sequential reading of a header, within a limit."""

import io
import struct
from collections.abc import Iterator
from typing import Any

from hans.core.limits import MAX_HEADER
from hans.files.formats.problems import HeaderTooLong, Truncated
from hans.files.io.sources import Source, SourceFile


class HeaderReader:
    def __init__(self, source: Source, start: int = 0, byte_order: str = "<") -> None:
        self._source, self._file = source, io.BufferedReader(SourceFile(source))
        self._file.seek(start)
        self._limit, self.position, self.byte_order = start + MAX_HEADER, start, byte_order

    def read(self, size: int) -> bytes:
        if not 0 <= size <= io.DEFAULT_BUFFER_SIZE or size > self._limit - self.position:
            self.require(size)
        data = self._file.read(size)
        self.position += size
        if len(data) < size:
            raise Truncated("it ends within its header")
        return data

    def require(self, size: int) -> None:
        """That this much more is allowed, and is there: a mere claim must allocate nothing."""
        if not 0 <= size <= self._limit - self.position:
            raise HeaderTooLong
        if size and not self._source.read(self.position + size - 1, 1):
            raise Truncated("it ends within its header")

    def skip(self, size: int) -> None:
        if size <= io.DEFAULT_BUFFER_SIZE:
            self.read(size)
        else:
            self.require(size)
            self.position = self._file.seek(self.position + size)

    def peek(self) -> bytes:
        return self._file.peek()

    def look_ahead(self, size: int | None = None) -> Iterator[bytes]:
        """What follows, in pieces. Without a size, that ends with the file, or fails at the limit."""
        end = self.position
        for piece in self._source.pieces(end, self._limit - end if size is None else size):
            end += len(piece)
            yield piece
        if size is None and end == self._limit:
            raise HeaderTooLong

    def readline(self) -> bytes:
        line = self._file.readline(self._limit - self.position)
        self.position += len(line)
        return line

    def unpack(self, code: str) -> Any:
        return struct.unpack(self.byte_order + code, self.read(struct.calcsize("<" + code)))[0]
