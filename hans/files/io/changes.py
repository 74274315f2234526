"""Notices a source that changes while it is packed, wherever the container would contradict itself.

Each piece is copied before it is coded, so a record is sound whatever happens. But the index comes from an
earlier reading of the header, and a copy record from an earlier comparison.
"""

import zlib
from dataclasses import dataclass

from hans.core.errors import HansError
from hans.files.io.sources import Source


def changed(source: Source) -> HansError:
    return HansError(f"{source.name} changed while it was being compressed")


def check_unchanged(source: Source) -> None:
    """That a source which was read to its end has not grown since, nor been written to, where that shows."""
    if source.size is None:
        return
    has_grown = source.read_into(source.size, memoryview(bytearray(1)))
    if has_grown or source.has_changed():
        raise changed(source)


@dataclass(slots=True)
class _Reading:
    start: int
    end: int
    parsed: int
    coded: int = 0


class Witness(Source):
    """A source for parsers. It keeps a checksum of all that they read, to compare with what is coded."""

    def __init__(self, source: Source) -> None:
        self._source, self.name, self.size = source, source.name, source.size
        self._ahead: list[_Reading] = []
        self._begun: list[_Reading] = []

    def read_into(self, offset: int, buffer: memoryview) -> int:
        if self.size is None:  # a pipe gives its bytes once
            return self._source.read_into(offset, buffer)
        buffer = buffer[: max(self.size - offset, 0)]
        if self._source.read_into(offset, buffer) < len(buffer):
            raise changed(self)
        if buffer:
            self._ahead.append(_Reading(offset, offset + len(buffer), zlib.crc32(buffer)))
        return len(buffer)

    def compare(self, offset: int, data: memoryview) -> None:
        """Takes all the bytes that were coded, in order."""
        if offset == 0:
            self._ahead.sort(key=lambda reading: -reading.start)
        end = offset + len(data)
        while self._ahead and self._ahead[-1].start < end:
            self._begun.append(self._ahead.pop())
        for reading in self._begun:
            part = data[max(reading.start - offset, 0) : reading.end - offset]
            reading.coded = zlib.crc32(part, reading.coded)
            if reading.end <= end and reading.coded != reading.parsed:
                raise changed(self)
        self._begun = [reading for reading in self._begun if reading.end > end]
