"""A file that appears under its name whole, or not at all."""

import errno
import fcntl
import os
import stat
from contextlib import closing, suppress
from pathlib import Path
from types import TracebackType

PARTIAL_SUFFIX = ".hans-partial"
_ACCESS_LIST = "system.posix_acl_access"


class PendingFile:
    """Written beside `target` under a hidden name. Leaving the `with` block removes it, unless committed.

    It has the permissions `mode`, or else those of the file that it replaces. At no time can it be read by a
    class of users that could not read that file.
    """

    def __init__(self, target: Path, mode: int | None = None) -> None:
        if target.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(target))
        self.target = target
        self.path = target.with_name(f".{target.name[:48]}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
        is_replacing = target.is_file()
        at_first = 0o600 if is_replacing or mode is not None else 0o666
        try:
            self.file = open(self.path, "x+b", opener=lambda path, flags: os.open(path, flags, at_first))  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(target)) from None
        with suppress(OSError):  # some file systems have no permissions
            if is_replacing:
                inherit_access(self.file.fileno(), target, mode)
            elif mode is not None:
                os.fchmod(self.file.fileno(), mode)

    def commit(self, *, overwrite: bool, durable: bool) -> None:
        """`durable` waits until the contents and the name would survive a power cut."""
        self.file.flush()
        if durable:
            sync_file(self.file.fileno())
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
        try:
            with closing(self.file):
                self.path.unlink(missing_ok=True)
        except OSError:  # such as the flush of a file that is being discarded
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


def is_partial(name: str) -> bool:
    return name.startswith(".") and name.endswith(PARTIAL_SUFFIX)


def refuse_existing(target: Path) -> None:
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target)) from None


def inherit_access(new: int | Path, earlier: Path, mode: int | None = None) -> None:
    """Gives `new` the owners of `earlier`, and its permissions: all, or as much of `mode` as is no wider."""
    status = earlier.stat()
    allowed = stat.S_IMODE(status.st_mode) & (0o7777 if stat.S_ISDIR(status.st_mode) else 0o777)
    if mode is not None:
        allowed = mode & (0o700 | 0o070 * bool(allowed & 0o040) | 0o007 * bool(allowed & 0o004))
    for owner in (status.st_uid, -1):  # only root may give a file away
        with suppress(OSError):
            os.chown(new, owner, status.st_gid)
            break
    if os.stat(new).st_gid != status.st_gid:  # this other group gets what everybody does
        allowed &= ~0o070 | (allowed & 0o007) << 3
    elif hasattr(os, "getxattr"):
        with suppress(OSError):  # with such a list, the group's bits are only a ceiling
            os.setxattr(new, _ACCESS_LIST, os.getxattr(earlier, _ACCESS_LIST))
    os.chmod(new, allowed)


def sync_file(descriptor: int) -> None:
    """Waits until what was written would survive a power cut. On macOS, fsync stops at the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
            return
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY):  # as on network file systems
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # a folder that may be written but not listed
        return
    try:
        sync_file(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot sync a folder
            raise
    finally:
        os.close(descriptor)
