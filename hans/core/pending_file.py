"""A file that appears under its name whole, or not at all."""

import errno
import os
from pathlib import Path
from types import TracebackType

PARTIAL_SUFFIX = ".hans-partial"


class PendingFile:
    """Written beside `target` under a hidden name. Leaving the `with` block removes it, unless committed."""

    def __init__(self, target: Path) -> None:
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))
        self.target = target
        self.path = target.with_name(f".{target.name[:48]}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
        try:
            self.file = self.path.open("x+b")
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from None

    def commit(self, *, overwrite: bool, durable: bool) -> None:
        """`durable` waits until the contents and the name would survive a power cut."""
        self.file.flush()
        if durable:
            os.fsync(self.file.fileno())
        self.file.close()
        if overwrite:
            self.path.replace(self.target)
        else:
            self._rename_unless_taken()
        if durable:
            sync_folder(self.target.parent)

    def __enter__(self) -> "PendingFile":
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.path.unlink(missing_ok=True)
        try:
            self.file.close()
        except OSError:  # the flush of a file that is being discarded
            if error is None:
                raise

    def _rename_unless_taken(self) -> None:
        try:
            os.link(self.path, self.target)  # unlike a rename, this fails if the name is taken
        except OSError:  # taken, or a file system without links
            refuse_existing(self.target)
            self.path.rename(self.target)
        self.path.unlink(missing_ok=True)


def is_path(target: object) -> bool:
    return isinstance(target, str | os.PathLike)


def refuse_existing(target: Path) -> None:
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target)) from None


def sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # a folder that may be written but not listed
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)
