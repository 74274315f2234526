"""A file object to write, which becomes a container when it is closed.

The bytes are compressed as they come, and coded anew at the end: a zip archive lists its members last, HDF5
goes back to mend what it wrote, and a repeated tensor shows only in the whole.
"""

import errno
import io
import os
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hans.core.errors import HansError, ParameterError
from hans.core.pending_file import is_path, refuse_existing
from hans.files.container.base import Base, open_base
from hans.files.container.batches import Options
from hans.files.container.guards import check_safe
from hans.files.container.packing import pack
from hans.files.io.outputs import is_device, open_output
from hans.files.io.sources import name_of
from hans.files.solid.guards import check_lend_nothing
from hans.files.spool.file import SpoolFile
from hans.files.spool.pages import Pages
from hans.files.unwinding import is_leaving_block


class OriginalWriter(io.BufferedIOBase):
    """It can also seek, and read what was written. It has no descriptor, so that it sees every failure."""

    mode = "wb"

    def __init__(self, target: Any, overwrite: bool, level: str, base: Any, threads: int | None) -> None:
        self._is_pending, self._cleanup = False, ExitStack()
        self.name, self._owner = name_of(target), os.getpid()
        self._target = Path(target).absolute() if is_path(target) else target
        self._overwrite, self._level, self._threads = overwrite, level, threads
        self._earlier_error = sys.exc_info()[1]  # a file may be opened to save what an error left
        with ExitStack() as cleanup:
            self._base: Base | None = cleanup.enter_context(open_base(base, threads))
            check_safe(None, target, self._base, is_compressing=True)
            check_lend_nothing([target] * overwrite)
            self._pages = Pages(_spool_folder(target, overwrite), self.name, threads)
            self._spool = cleanup.enter_context(SpoolFile(self._pages))  # closed under the buffer, unflushed
            self._file = io.BufferedRandom(self._spool)
            self._is_pending, self._cleanup = True, cleanup.pop_all()

    def readable(self) -> bool:
        return self._file.readable()

    def writable(self) -> bool:
        return self._file.writable()

    def seekable(self) -> bool:
        return self._file.seekable()

    def write(self, data: Any) -> int:
        return self._own_file().write(data)

    def read(self, size: int | None = -1) -> bytes:
        return self._own_file().read(size)

    def read1(self, size: int = -1) -> bytes:
        return self._own_file().read1(size)

    def readline(self, size: int | None = -1) -> bytes:
        return self._own_file().readline(size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._own_file().seek(offset, whence)

    def tell(self) -> int:
        return self._file.tell()

    def truncate(self, size: int | None = None) -> int:
        return self._own_file().truncate(size)

    def close(self) -> None:
        """Makes the container, and gives it its name."""
        error = sys.exc_info()[1]
        try:
            if self._is_pending and os.getpid() == self._owner:
                self._is_pending = False
                if error is self._earlier_error or not is_leaving_block(error):
                    self._commit()
                else:  # whoever closes it may go on to suppress the error
                    message = f"{self.name} was closed by a {type(error).__name__}, so it was not written"
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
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

    def _own_file(self) -> io.BufferedRandom:
        if os.getpid() != self._owner:
            raise ParameterError(
                f"{self.name} was opened before this process was forked, and cannot be shared"
            )
        return self._file

    def _commit(self) -> None:
        if self._spool.failure:
            raise HansError(f"{self.name} was not written, since a write failed: {self._spool.failure}")
        self._file.flush()
        done = 0

        def release(count: int) -> None:  # so that the disk need not hold both forms whole
            nonlocal done
            self._pages.release(done := done + count)

        with open_output(self._target, self._overwrite) as output:
            pack(self._pages, output.write, self._level, self._base, "", Options(self._threads, release))

    def _discard(self) -> None:
        self._is_pending, self._earlier_error = False, None
        with self._cleanup:
            super().close()


def _spool_folder(target: Any, overwrite: bool) -> Path | None:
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
    return folder
