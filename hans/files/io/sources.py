"""Bytes that are read by position: a file, a file object, or a pipe."""

import io
import os
import stat
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from hans.core.errors import CorruptDataError, ParameterError
from hans.core.memory import Scratch
from hans.core.pending_file import is_path
from hans.files.io.file_objects import is_plain_file, unwrapped
from hans.files.io.urls import StorageOptions, Url, shown, with_options

PathLike = str | os.PathLike[str]
PathOrFile = PathLike | IO[bytes]
Range = tuple[int, int]  # start and end
PIECE = 1 << 16
UNNAMED = "the file object"
# Local files that stand for remote ones, by device and inode.
STAND_INS: dict[tuple[int, int], Callable[[], "Source"]] = {}


def new_buffer(size: int) -> memoryview:
    return memoryview(Scratch(size))


class Source(ABC):
    name: str
    size: int | None  # None for a pipe
    position = 0  # how much of a pipe has been read
    is_remote = False
    path: Path | None = None  # by which it was opened; a solid archive's other files are found from there
    _companions: tuple[Callable[[], None], ...] = ()

    @abstractmethod
    def read_into(self, offset: int, buffer: memoryview) -> int:
        """Fill the buffer, short only at the end of the data, and return how much was read."""

    def read(self, offset: int, size: int) -> bytes:
        """Takes memory for the bytes that are there, however many are asked for."""
        if self.size is None and size > PIECE:
            return b"".join(self.pieces(offset, size))
        buffer = bytearray(size if self.size is None else max(min(size, self.size - offset), 0))
        return bytes(memoryview(buffer)[: self.read_into(offset, memoryview(buffer))]) if buffer else b""

    def pieces(self, offset: int, size: int) -> Iterator[bytes]:
        for start in range(offset, offset + size, PIECE):
            if not (piece := self.read(start, min(PIECE, offset + size - start))):
                return
            yield piece

    def fill(self, offset: int, buffer: memoryview) -> None:
        if self.read_into(offset, buffer) < len(buffer):
            raise CorruptDataError(f"{self.name} is truncated: it ends before byte {offset + len(buffer)}")

    def expect(self, ranges: Iterable[Range], *, at_once: bool = False) -> None:  # noqa: B027
        """These will be read, roughly in order. `at_once` is for one read, which is worth one request."""

    def has_changed(self) -> bool:
        """Since it was opened, as far as the file system tells."""
        return False

    def close(self) -> None:  # noqa: B027
        """Release what this source opened."""

    def also_close(self, close: Callable[[], None]) -> None:
        """At the end of the `with` block."""
        self._companions += (close,)

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        for close in self._companions:
            close()
        self.close()


class DescriptorSource(Source):
    """Positioned reads share no offset, so threads and forked children cannot disturb each other."""

    def __init__(self, file: IO[bytes], name: str, start: int = 0) -> None:
        self._file, self.name, self._start = file, name, start
        self.status = os.fstat(file.fileno())
        self.size = max(self.status.st_size - start, 0)

    def fileno(self) -> int:
        return self._file.fileno()

    def read_into(self, offset: int, buffer: memoryview) -> int:
        done = 0
        while done < len(buffer):
            if not (
                count := os.preadv(self.fileno(), [buffer[done:][: 1 << 30]], self._start + offset + done)
            ):
                break
            done += count
        return done

    def has_changed(self) -> bool:
        now = os.fstat(self.fileno())
        return (now.st_size, now.st_mtime_ns) != (self.status.st_size, self.status.st_mtime_ns)


class FileSource(DescriptorSource):
    """A whole file that hans opened."""

    def __init__(self, file: IO[bytes], name: str, owned: bool = True) -> None:
        super().__init__(file, name)
        self._owned = owned

    def close(self) -> None:
        if self._owned:
            self._file.close()


class SeekingSource(Source):
    """A caller's seekable file object, from its current position on.

    A forked child has its own copy of one in memory. Any other may share an offset or a connection with
    the parent, or hold a lock that was taken at the time, so the child must not touch it.
    """

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self.name, self._opener = file, name, os.getpid()
        self._locks: dict[int, threading.Lock] = {}  # by process: the parent's may be held for ever
        self._start = file.tell()
        file.seek(0, os.SEEK_END)
        self.size = file.tell() - self._start

    def read_into(self, offset: int, buffer: memoryview) -> int:
        process = os.getpid()
        if process != self._opener and not isinstance(unwrapped(self._file), io.BytesIO):
            raise ParameterError(
                f"{self.name} is a {type(self._file).__name__} that was opened before this process was"
                " forked, and cannot be shared: open it again in each process, or pass a path"
            )
        with self._locks.setdefault(process, threading.Lock()):
            self._file.seek(self._start + offset)
            return _read_fully(self._file, buffer)


class PipeSource(Source):
    """Reads must go forward, except that everything is remembered until `stop_remembering`."""

    def __init__(self, file: IO[bytes], name: str, owned: bool) -> None:
        self._file, self.name, self.size, self._owned = file, name, None, owned
        self._start = bytearray()
        self.position, self._remembers = 0, True

    def stop_remembering(self) -> None:
        self._remembers = False

    def read_into(self, offset: int, buffer: memoryview) -> int:
        while self._remembers and (missing := offset + len(buffer) - self.position) > 0:
            more = memoryview(bytearray(min(missing, PIECE)))
            count = _read_fully(self._file, more)
            self._start += more[:count]
            self.position += count
            if count < len(more):
                break
        known = self._start[offset : offset + len(buffer)]
        buffer[: len(known)] = known
        if self._remembers or len(known) == len(buffer) or offset + len(known) > self.position:
            return len(known)
        assert offset + len(known) == self.position, "a pipe cannot go back"
        count = _read_fully(self._file, buffer[len(known) :])
        self.position += count
        return len(known) + count

    def close(self) -> None:
        if self._owned:
            self._file.close()


class SourceFile(io.RawIOBase):
    """A source as a file object, for parsers."""

    def __init__(self, source: Source) -> None:
        self._source, self._position, self.name = source, 0, source.name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._source.size or 0)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        count = self._source.read_into(self._position, memoryview(buffer))
        self._position += count
        return count


def name_of(file: Any) -> str:
    name = file if is_path(file) else getattr(file, "name", None) or getattr(file, "path", None)
    return shown(os.fspath(name)) if name and is_path(name) else UNNAMED


def open_source(source: Any, storage_options: StorageOptions = None) -> Source:
    if isinstance(source := with_options(source, storage_options), Url):
        from hans.files.io.remote_file import RemoteFile
        from hans.files.io.remote_source import RemoteSource

        return RemoteSource(source.opened or RemoteFile(source), owned=not source.opened)
    if is_path(source):
        file = open(source, "rb", buffering=0)  # noqa: SIM115
        status = os.fstat(file.fileno())
        if open_remote := STAND_INS.get((status.st_dev, status.st_ino)):
            file.close()
            return _found_at(source, open_remote())
        if stat.S_ISREG(status.st_mode):
            return _found_at(source, FileSource(file, name_of(source)))
        return PipeSource(file, name_of(source), owned=True)
    if not hasattr(source, "read") or isinstance(source, io.TextIOBase):
        raise ParameterError(f"expected a path or a binary file object, not {type(source).__name__}")
    inner = unwrapped(source)  # on Python 3.10, a spooled file has no `seekable` of its own
    if hasattr(inner, "seekable") and inner.seekable():
        if is_plain_file(inner):
            source.flush()
            opened = DescriptorSource(source, name_of(source), source.tell())
            return _found_at(name, opened) if is_path(name := getattr(source, "name", None)) else opened
        return SeekingSource(source, name_of(source))
    return PipeSource(source, name_of(source), owned=False)


def _found_at(path: Any, source: Source) -> Source:
    source.path = Path(path).absolute()
    return source


def _read_fully(file: IO[bytes], buffer: memoryview) -> int:
    done = 0
    while done < len(buffer):
        data = file.read(min(len(buffer) - done, 1 << 22))
        if data is None:  # taking this for the end would lose data
            raise ParameterError(f"{name_of(file)} is non-blocking, and has no data ready")
        if not data:
            break
        buffer[done : done + len(data)] = data
        done += len(data)
    return done


def same_bytes(a: Source, a_start: int, b: Source, b_start: int, size: int) -> bool:
    step = 1 << 18
    ours, theirs = bytearray(min(size, step)), bytearray(min(size, step))
    for done in range(0, size, step):
        del ours[size - done :], theirs[size - done :]
        counts = (
            a.read_into(a_start + done, memoryview(ours)),
            b.read_into(b_start + done, memoryview(theirs)),
        )
        if counts != (len(ours), len(ours)) or ours != theirs:
            return False
    return True
