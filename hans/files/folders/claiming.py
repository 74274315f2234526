"""A writer's hold on a folder: the lock that refuses another, and the mark that says it is unfinished."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hans.codec import checksum
from hans.core.errors import HansError
from hans.core.pending_file import PARTIAL_SUFFIX, sync_folder
from hans.files.folders.names import UNFINISHED, find_entry

_NOTICE = (
    b"hans has not finished writing this folder, so files may be missing. Repeat the command that wrote it.\n"
)


@contextmanager
def locked(folder: Path, shown_as: Path) -> Iterator[None]:
    """The system lets go when the process ends, so a kill leaves no lock behind."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = os.path.samestat(os.fstat(descriptor), os.stat(folder))  # or it was just replaced
        except (BlockingIOError, FileNotFoundError):
            is_ours = False
        except OSError:  # a file system without locks
            is_ours = True
        if not is_ours:
            raise _busy(shown_as)
        yield
    finally:
        with suppress(OSError):  # a forked child would keep it
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def claim(folder: Path, mode: int, cleanup: ExitStack) -> None:
    """Locks the folder until `cleanup` ends. A new one appears with its mark already in it."""
    hidden = beside(folder)
    if os.path.lexists(folder):
        cleanup.enter_context(locked(folder, folder))
        if hidden.is_dir():
            with locked(hidden, folder):
                discard(hidden)
        return
    try:
        hidden.mkdir(mode, exist_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from None
    cleanup.enter_context(locked(hidden, folder))
    try:
        if os.path.lexists(folder):
            raise _busy(folder)
        for leftover in hidden.iterdir():
            discard(leftover)
        mark(hidden)
        hidden.rename(folder)
    except BaseException:
        with suppress(OSError):
            discard(hidden)
        raise
    sync_folder(folder.parent)


def beside(folder: Path) -> Path:
    """Where a folder is made before it takes its name. It is always the same, so the next run finds it."""
    return folder.with_name(f".{folder.name[:48]}.{checksum(os.fsencode(folder.name)):08x}{PARTIAL_SUFFIX}")


def is_marked(folder: Path) -> bool:
    return find_entry(folder, UNFINISHED) is not None


def mark(folder: Path) -> None:
    """Only the name counts, so it need not be written whole."""
    if not is_marked(folder):
        with open(folder / UNFINISHED, "xb") as file:
            file.write(_NOTICE)
    sync_folder(folder)


def unmark(folder: Path) -> None:
    if path := find_entry(folder, UNFINISHED):
        path.unlink()
        sync_folder(folder)


def discard(path: Path) -> None:
    """Removes one of hans's own hidden files or folders."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for folder, _, _ in os.walk(path):
        if not os.access(folder, os.W_OK):
            os.chmod(folder, 0o700)
    shutil.rmtree(path)


def _busy(folder: Path) -> HansError:
    return HansError(f"{folder} is being written by another run of hans")
