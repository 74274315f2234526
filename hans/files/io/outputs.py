"""Where a whole file goes: a path, which gets it complete or not at all, or a file object."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from hans.core.errors import ParameterError
from hans.core.pending_file import PendingFile, is_path, refuse_existing
from hans.files.io.sources import FileSource, Source, name_of
from hans.files.io.urls import refuse_url

Write = Callable[[memoryview], object]


class Output(NamedTuple):
    write: Write
    written: Source | None = None


@contextmanager
def open_output(target: Any, overwrite: bool, like: Source | None = None) -> Iterator[Output]:
    """A new file takes the permissions and the time of `like`, as it does with zstd and xz."""
    refuse_url(target)
    if not is_path(target):
        if not hasattr(target, "write") or isinstance(target, io.TextIOBase):
            raise ParameterError(f"expected a path or a binary file object, not {type(target).__name__}")
        yield Output(partial(_write_fully, target, name_of(target)))
        _write_fully(target, name_of(target), memoryview(b""), flush=True)
    elif is_device(Path(target)):
        with open(target, "wb", buffering=0) as device:
            yield Output(partial(_write_fully, device, name_of(target)))
    else:
        if not overwrite:
            refuse_existing(Path(target))
        status = like.status if isinstance(like, FileSource) else None
        with PendingFile(Path(target), status.st_mode & 0o777 if status else None) as pending:
            write = partial(_write_fully, pending.file, name_of(target), flush=True)
            yield Output(write, FileSource(pending.file, name_of(target), owned=False))
            if status:
                with suppress(OSError):
                    os.utime(pending.path, ns=(status.st_atime_ns, status.st_mtime_ns))
            pending.commit(overwrite=overwrite, durable=True)


def is_device(path: Path) -> bool:
    """Such a thing is written to, never replaced."""
    with suppress(OSError):  # /dev/stdout is a link, to whatever the output is redirected to
        if path.is_symlink() and os.path.samestat(path.stat(), os.fstat(1)):
            return True
    return path.is_char_device() or path.is_fifo()


def _write_fully(file: IO[bytes], name: str, data: memoryview, flush: bool = False) -> None:
    is_known = isinstance(file, io.BufferedWriter | io.BufferedRandom | io.FileIO | io.BytesIO)
    try:
        while len(data):
            count = file.write(data if is_known else bytes(data))  # others may keep what they are given
            if count is None and isinstance(file, io.RawIOBase):
                raise ParameterError(f"{name} is non-blocking, and takes no more data")
            data = data[len(data) if count is None else count :]
        if flush and hasattr(file, "flush"):
            file.flush()
    except OSError as error:
        error.filename = error.filename or name
        raise
