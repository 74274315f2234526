"""Numbered runs of bytes on disk, in nameless files that go as soon as little of them is still in use."""

import os
import tempfile
from array import array
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from hans.files.io.sources import FileSource, new_buffer

MIN_VOLUME = 4 << 20  # bytes; a later one holds a share of all that is kept, so that few are open
_SHARE = 16


@dataclass(slots=True)
class _Volume:
    file: IO[bytes]
    source: FileSource
    size: int = 0
    used: int = 0
    numbers: "array[int]" = field(default_factory=lambda: array("q"))  # of all that was ever put in it


class Store:
    """Several files, and not one with holes, which only some systems can make. Threads may share `get`."""

    def __init__(self, folder: Path | None, name: str) -> None:
        self._folder, self._name = folder, name
        self._volumes: dict[int, _Volume] = {}
        self._homes, self._starts, self._lengths = array("i"), array("q"), array("i")  # by number
        self._newest = self._used = 0
        self._begin_volume()

    def get(self, number: int) -> memoryview | None:
        if number >= len(self._lengths) or not self._lengths[number]:
            return None
        data = new_buffer(self._lengths[number])
        self._volumes[self._homes[number]].source.fill(self._starts[number], data)
        return data

    def put(self, number: int, data: memoryview) -> None:
        """What was under that number is replaced. A volume that this leaves a quarter empty is emptied."""
        volume = self.drop(number)
        self._append(number, data)
        if volume and volume is not self._volumes[self._newest] and 4 * volume.used < 3 * volume.size:
            for other in volume.numbers:
                if self._volumes.get(self._homes[other]) is volume and (moved := self.get(other)):
                    self.drop(other)
                    self._append(other, moved)

    def drop(self, number: int) -> _Volume | None:
        """Returns the volume that held it."""
        if number >= len(self._lengths) or not (length := self._lengths[number]):
            return None
        volume = self._volumes[home := self._homes[number]]
        volume.used, self._used, self._lengths[number] = volume.used - length, self._used - length, 0
        self._close_if_unused(home)
        return volume

    def drop_from(self, first: int) -> None:
        for number in range(first, len(self._lengths)):
            self.drop(number)

    def close(self) -> None:
        while self._volumes:
            self._volumes.popitem()[1].file.close()

    def _append(self, number: int, data: memoryview) -> None:
        if self._volumes[self._newest].size >= max(self._used // _SHARE, MIN_VOLUME):
            self._begin_volume()
        volume, done = self._volumes[self._newest], 0
        while done < len(data):
            done += os.pwrite(volume.file.fileno(), data[done:], volume.size + done)
        for column in (self._homes, self._starts, self._lengths):
            column.frombytes(bytes(max(number + 1 - len(column), 0) * column.itemsize))
        self._homes[number], self._starts[number], self._lengths[number] = self._newest, volume.size, done
        volume.numbers.append(number)
        volume.size, volume.used, self._used = volume.size + done, volume.used + done, self._used + done

    def _begin_volume(self) -> None:
        try:
            file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._name) from None
        self._newest += 1
        self._volumes[self._newest] = _Volume(file, FileSource(file, self._name))
        self._close_if_unused(self._newest - 1)

    def _close_if_unused(self, home: int) -> None:
        if home != self._newest and home in self._volumes and not self._volumes[home].used:
            self._volumes.pop(home).file.close()
