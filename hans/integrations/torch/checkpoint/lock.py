"""Keeps other processes from saving to a local folder."""

import fcntl
import os
import weakref

from hans.integrations.torch.checkpoint.folder import Folder


class FolderLock:
    """Held until nothing refers to it, as torch does not tell a writer when a save is given up.

    For the same reason the saves of one process share it: one that was given up must not refuse its retry.
    """

    def __init__(self, descriptor: int) -> None:
        self.close = weakref.finalize(self, _release, descriptor, os.getpid())


_HELD: weakref.WeakValueDictionary[tuple[int, int], FolderLock] = weakref.WeakValueDictionary()


def lock_folder(folder: Folder) -> tuple[FolderLock | None, bool]:
    """The lock, if the file system has locks, and whether it shows that no other save is running."""
    if not folder.is_local:
        return None, False
    status = os.stat(folder.path)
    identity = status.st_dev, status.st_ino
    if held := _HELD.get(identity):
        return held, False
    descriptor = os.open(folder.path, os.O_RDONLY)
    lock = FolderLock(descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        lock.close()
        if isinstance(error, BlockingIOError):
            raise BlockingIOError(error.errno, f"another process is saving to {folder}") from None
        return None, False
    _HELD[identity] = lock
    return lock, True


def _release(descriptor: int, owner: int) -> None:
    try:
        if owner == os.getpid():  # a child that was forked a moment ago may still have a copy
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    except OSError:
        pass
    finally:
        os.close(descriptor)


def _leave_to_parent() -> None:
    for lock in list(_HELD.values()):
        lock.close()
    _HELD.clear()


os.register_at_fork(after_in_child=_leave_to_parent)
