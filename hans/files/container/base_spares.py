"""The ends of segments that a chain's links decoded without being asked, kept for the reads next to them."""

from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import NamedTuple

from hans.files.io.sources import Range

MAX_BYTES = 64 << 20
_MAX_PARTS = 16  # of one file


class Part(NamedTuple):
    start: int
    data: memoryview


class Spares:
    """Threads share it without a lock, which a fork could leave held. A race only costs a second decoding."""

    def __init__(self) -> None:
        self._parts: dict[Hashable, tuple[Part, ...]] = {}  # the latest last
        self.clear = self._parts.clear

    def of(self, file: Hashable) -> tuple[Part, ...]:
        return self._parts.get(file, ())

    def keep(self, file: Hashable, parts: Iterable[Part]) -> None:
        """In place of those that it had."""
        self._parts.pop(file, None)
        if latest := tuple(parts)[-_MAX_PARTS:]:
            self._parts[file] = latest

    def trim(self) -> None:
        total = 0
        for file, parts in reversed(self._parts.copy().items()):
            total += sum(len(part.data) for part in parts)
            if total > MAX_BYTES:
                self._parts.pop(file, None)


def merged(ranges: Iterable[Range]) -> list[Range]:
    joined: list[Range] = []
    for start, end in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], end)
        else:
            joined.append((start, end))
    return joined


def without(ranges: list[Range], holes: Iterable[Range]) -> list[Range]:
    for first, last in holes:
        sides = (((start, min(end, first)), (max(start, last), end)) for start, end in ranges)
        ranges = [(start, end) for pair in sides for start, end in pair if start < end]
    return ranges


def copy_from(parts: Iterable[Part], offset: int, buffer: memoryview) -> bool:
    """Whether they held all of it."""
    done = 0
    for start, data in sorted(parts, key=attrgetter("start")):
        if start <= offset + done < start + len(data):
            piece = data[offset + done - start :][: len(buffer) - done]
            buffer[done : done + len(piece)] = piece
            done += len(piece)
    return done == len(buffer)
