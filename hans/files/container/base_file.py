"""One file of a base, and the proof that what was read of it is still there."""

import os
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hans.codec import checksum
from hans.core.errors import MismatchError
from hans.core.pending_file import is_path
from hans.core.pool import run_tasks
from hans.files.container.base_hint import changed_base
from hans.files.io.sources import DescriptorSource, Range, Source, new_buffer, open_source
from hans.files.io.write_times import make_writes_show


class BaseFile(Source):
    """After `let_go`, each read opens the path anew, so that threads and forked children share no state."""

    def __init__(self, location: Any) -> None:
        self._path = Path(location).absolute() if is_path(location) else None
        source = open_source(location)
        self._source: Source | None = source
        self.name, self.size = source.name, source.size
        self.is_remote, self.path = source.is_remote, source.path
        self.is_watched = True
        self._reads = array("Q")  # while watched, the offset, size and checksum of each, end to end
        self._reads_checked = 0
        self._stamp = _stamp_of(source)
        self._reads_in_doubt: int | None = None  # how many came before the stamp would have shown any write

    def watch(self) -> None:
        """A delta is to be written against it."""
        if not self.is_watched:
            self.is_watched = True
            with self._as_it_is_now() as source:
                if isinstance(source, DescriptorSource) and make_writes_show(source.fileno()):
                    self._reads_in_doubt = len(self._reads)

    def read_into(self, offset: int, buffer: memoryview) -> int:
        if self._source:
            count = self._source.read_into(offset, buffer)
        else:
            with self._as_it_is_now() as source:
                count = source.read_into(offset, buffer)
        if self.is_watched and count:
            self._reads.extend((offset, count, checksum(buffer[:count])))
        return count

    def expect(self, ranges: Iterable[Range], *, at_once: bool = False) -> None:
        if self._source:
            self._source.expect(ranges, at_once=at_once)

    def check_unchanged(self, threads: int | None, again: bool) -> None:
        """Reads again as much as the file's times leave in doubt."""
        if not self.is_watched:
            return
        with self._as_it_is_now() as source:
            stamp, log = _stamp_of(source), self._reads[:]
            if stamp and stamp == self._stamp:
                log = log[0 if again else self._reads_checked : self._reads_in_doubt]
            # In order, since going back in a gzip file starts it over.
            reads = sorted(set(zip(log[::3], log[1::3], log[2::3], strict=True)))

            def compare(task: int, _worker: int) -> None:
                offset, size, expected = reads[task]
                buffer = new_buffer(size)
                if source.read_into(offset, buffer) < size or checksum(buffer) != expected:
                    raise self._changed()

            run_tasks(compare, len(reads), threads if stamp else 1)
        self._reads_checked = len(self._reads)
        if stamp != self._stamp:
            self._stamp, self._reads_in_doubt = stamp, None

    def let_go(self) -> None:
        if self._path:
            self.close()
            self._source = None

    def close(self) -> None:
        if self._source:
            self._source.close()

    @contextmanager
    def _as_it_is_now(self) -> Iterator[Source]:
        """The path may have come to name another file."""
        if not self._path and self._source:
            yield self._source
            return
        try:
            source = open_source(self._path)
        except FileNotFoundError:
            raise self._changed() from None
        with source:
            if source.size != self.size:
                raise self._changed()
            yield source

    def _changed(self) -> MismatchError:
        return changed_base(self.name)


def _stamp_of(source: Source) -> tuple[int, ...] | None:
    if not isinstance(source, DescriptorSource):
        return None
    status = os.fstat(source.fileno())
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
