"""A file object to write, which becomes a container when it is closed.

The bytes wait in a nameless file, for a zip archive lists its members last, HDF5 goes back to mend what it
wrote, and a repeated tensor shows only in the whole.
"""

import errno
import io
import mmap
import os
import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, TypeVar

from hans.core.errors import HansError, ParameterError
from hans.core.pending_file import is_path, refuse_existing
from hans.files.container.base import Base, open_base
from hans.files.container.batches import Options
from hans.files.container.guards import check_safe
from hans.files.container.packing import pack
from hans.files.io.outputs import is_device, open_output
from hans.files.io.sources import DescriptorSource, name_of

_T = TypeVar("_T")


class OriginalWriter(io.BufferedIOBase):
    """It can also seek, and read what was written. It has no descriptor, so that it sees every failure."""

    mode = "wb"

    def __init__(self, target: Any, overwrite: bool, level: str, base: Any, threads: int | None) -> None:
        self._is_pending, self._cleanup = False, ExitStack()
        self.name, self._owner = name_of(target), os.getpid()
        self._target = Path(target).absolute() if is_path(target) else target
        self._overwrite, self._level, self._threads = overwrite, level, threads
        self._failure: OSError | None = None
        with ExitStack() as cleanup:
            self._base: Base | None = cleanup.enter_context(open_base(base, threads))
            check_safe(None, target, self._base, is_compressing=True)
            self._file = cleanup.enter_context(_staging_file(target, overwrite))
            self._is_pending, self._cleanup = True, cleanup.pop_all()

    def readable(self) -> bool:
        return self._file.readable()

    def writable(self) -> bool:
        return self._file.writable()

    def seekable(self) -> bool:
        return self._file.seekable()

    def write(self, data: Any) -> int:
        return self._watched(self._file.write, data)

    def read(self, size: int | None = -1) -> bytes:
        return self._watched(self._file.read, size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._watched(self._file.seek, offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def truncate(self, size: int | None = None) -> int:
        return self._watched(self._file.truncate, size)

    def close(self) -> None:
        """Compresses what was written, and gives it its name."""
        try:
            if self._is_pending and os.getpid() == self._owner:
                self._is_pending = False
                self._commit()
        finally:
            self._discard()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._discard()

    def __del__(self) -> None:
        was_pending = self._is_pending and os.getpid() == self._owner
        self._discard()
        if was_pending:  # not a ResourceWarning, which nobody sees
            warnings.warn(
                f"{self.name} was never closed, so it was not written", RuntimeWarning, stacklevel=2
            )

    def _watched(self, call: Callable[..., _T], *arguments: Any) -> _T:
        if os.getpid() != self._owner:
            raise ParameterError(
                f"{self.name} was opened before this process was forked, and cannot be shared"
            )
        try:
            return call(*arguments)
        except OSError as error:
            if error.errno != errno.EINVAL:  # a bad position loses nothing
                self._failure, error.filename = error, self.name
            raise

    def _commit(self) -> None:
        if self._failure:
            raise HansError(f"{self.name} was not written, since a write failed: {self._failure}")
        self._watched(self._file.flush)
        source = _Staged(self._file, self.name)
        with open_output(self._target, self._overwrite) as output:
            pack(source, output.write, self._level, self._base, "", Options(self._threads, source.release))

    def _discard(self) -> None:
        self._is_pending = False
        with self._cleanup:
            if hasattr(self, "_file"):
                self._file.raw.close()  # unflushed: a forked child shares the file with its parent
            super().close()


class _Staged(DescriptorSource):
    """Gives its space back as it is compressed, so that the disk need not hold both forms whole."""

    _done = _released = 0

    def has_changed(self) -> bool:
        return False

    def release(self, count: int) -> None:
        self._done += count
        end = self._done - self._done % mmap.ALLOCATIONGRANULARITY
        if end > self._released and (remove := getattr(mmap, "MADV_REMOVE", None)):
            size, start, self._released = end - self._released, self._released, end
            # Not every file system has holes.
            with suppress(OSError), mmap.mmap(self.fileno(), size, offset=start) as part:
                part.madvise(remove)


def _staging_file(target: Any, overwrite: bool) -> io.BufferedRandom:
    """Beside the target, since a model is often too large for the system's temporary folder."""
    folder = None
    if not is_path(target):
        if not hasattr(target, "write") or isinstance(target, io.TextIOBase):
            raise ParameterError(f"expected a path or a binary file object, not {type(target).__name__}")
        if isinstance(target, io.IOBase) and not target.writable():
            raise ParameterError(f"{name_of(target)} is not open for writing")
    elif os.path.isdir(target) or os.fspath(target).endswith(os.sep):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(target))
    elif not is_device(Path(target)):
        folder = Path(target).absolute().parent
        if not overwrite:
            refuse_existing(Path(target))
    try:
        return tempfile.TemporaryFile(dir=folder)
    except OSError as error:
        raise OSError(error.errno, error.strerror, name_of(target)) from None
