"""Puts a save's index in place, and removes the files that no index names or ever will.

Not every file system has locks, so safety does not rest on one. A save leaves a marker before it writes a
shard. To commit, it stages its index, checks that the marker is still there, and renames. Whoever removes
leftovers goes the other way: markers, staged indexes, and only then the shards that the index in place does
not name. So a save whose shards are removed can no longer commit.
"""

import os
import re
import threading
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from hans.core.errors import HansError
from hans.integrations.torch.checkpoint.access import Access
from hans.integrations.torch.checkpoint.folder import Folder
from hans.integrations.torch.checkpoint.index import INDEX_NAME, SHARD_NAME, read_index
from hans.integrations.torch.checkpoint.lock import FolderLock, lock_folder

_MARKER = re.compile(r"[0-9a-f]{16}\.hans-saving")
_STAGED = re.compile(rf"\.{re.escape(INDEX_NAME)}\.[0-9a-f]+\.hans-partial|{re.escape(INDEX_NAME)}\.partial")


class Transaction:
    """The coordinator's, from before any rank writes until `close`."""

    _committing = threading.RLock()  # threads share their process's lock on a folder

    def __init__(self, folder: Folder, overwrite: bool) -> None:
        self._folder, self._overwrite = folder, overwrite
        token = token_hex(8)
        self.marker, self._staged = f"{token}.hans-saving", f".{INDEX_NAME}.{token}.hans-partial"
        self._lock: FolderLock | None = None
        self._may_have_committed = False
        self._older_names: set[str] = set()

    def begin(self, check: Callable[[], None]) -> None:
        """`check` may refuse the save, once the marker is there and before anything is removed."""
        with self._committing:
            self._lock, is_alone = lock_folder(self._folder)
            with suppress(FileNotFoundError):  # an object store has no empty folders
                self._older_names = self._folder.names()
            self._folder.touch(self.marker)
            check()
            if is_alone:  # what a killed save left may be what fills the disk
                self._remove_leftovers(self._older_names)

    def commit(self, index: bytes, files: set[str], check: Callable[[], None]) -> None:
        """`check` may refuse the save at the last moment."""
        folder = self._folder
        with folder.writing(self._staged, access_of(folder)) as file:
            file.write(index)
        with self._committing:
            names = folder.names()
            if not self._overwrite and INDEX_NAME in names:
                raise occupied(folder)
            if self.marker not in names:
                raise HansError(f"another save to {folder} overtook this one, and removed its files")
            if missing := files - names:
                raise FileNotFoundError(f"{folder} lacks {min(missing)}: all ranks must share one folder")
            check()
            self._may_have_committed = True
            folder.rename(self._staged, INDEX_NAME)
            self._remove_leftovers(names - files)

    def abort(self, files: Iterable[str]) -> None:
        """Removes what it can of this save, since the caller has an error to report already."""
        with suppress(Exception):
            self._folder.remove(self._staged)
            keep = self._named_files() if self._may_have_committed else set()
            for name in {*files} - keep:
                self._folder.remove(name)
        with suppress(Exception):
            self._folder.remove(self.marker)

    def close(self) -> None:
        self._lock = None

    def _remove_leftovers(self, candidates: set[str]) -> None:
        folder = self._folder
        try:
            if self._may_have_committed:
                folder.remove(self.marker)
            markers = set(filter(_MARKER.fullmatch, folder.names())) - {self.marker}
            if markers - self._older_names:
                return  # a later save is running, and will do this when it ends
            for name in markers:
                folder.remove(name)
            for name in filter(_STAGED.fullmatch, folder.names()):
                folder.remove(name)
            if shards := set(filter(SHARD_NAME.fullmatch, candidates)):
                for name in shards - self._named_files():
                    folder.remove(name)
        except HansError:
            pass  # the index in place cannot be read, so any file may be its own
        except Exception as error:
            warnings.warn(f"files of earlier saves are left in {folder}: {error}", stacklevel=1)

    def _named_files(self) -> set[str]:
        return read_index(self._folder).files() if self._folder.exists(INDEX_NAME) else set()


def occupied(folder: Folder) -> FileExistsError:
    return FileExistsError(f"{folder} holds a checkpoint: pass overwrite=True to replace it")


def access_of(folder: Folder) -> Access | None:
    """That of the checkpoint in `folder`, if there is one and it is local."""
    if not folder.is_local or not folder.exists(INDEX_NAME):
        return None
    return Access.of(Path(folder.path_of(INDEX_NAME)), list(filter(SHARD_NAME.fullmatch, folder.names())))


os.register_at_fork(after_in_child=lambda: setattr(Transaction, "_committing", threading.RLock()))
