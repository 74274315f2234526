"""Sequential reading of a header, within a limit."""

import io
import struct
from typing import Any

from hans.files.contents import MAX_HEADER, NotUnderstood, Truncated
from hans.files.sources import Source, SourceFile


class HeaderReader:
    def __init__(self, source: Source, start: int = 0, byte_order: str = "<") -> None:
        self._file = io.BufferedReader(SourceFile(source))
        self._file.seek(start)
        self._limit, self.position, self.byte_order = start + MAX_HEADER, start, byte_order

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self._limit - self.position:
            raise NotUnderstood(f"its header is longer than {MAX_HEADER} bytes")
        data = self._file.read(size)
        self.position += size
        if len(data) < size:
            raise Truncated("it ends within its header")
        return data

    def readline(self) -> bytes:
        line = self._file.readline(self._limit - self.position)
        self.position += len(line)
        return line

    def unpack(self, code: str) -> Any:
        return struct.unpack(self.byte_order + code, self.read(struct.calcsize("<" + code)))[0]
