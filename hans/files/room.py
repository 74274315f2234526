"""A temporary folder whose files are held in memory, and which does not outlive its process."""

import os
import resource
import shutil
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from hans.core.errors import HansError, ParameterError
from hans.core.free_memory import free_memory
from hans.files.io.sources import PathLike

_SPARE_DESCRIPTORS = 128
_SHARED = "/dev/shm"
_ADVICE = "name a folder on a disk that has room, with dir= or --dir"
# Waits for a line, or for the end of its input, which comes however the owner dies.
_JANITOR = """
trap '' HUP INT QUIT TERM
read -r line
command -p rm -rf -- "$1" || { command -p chmod -R u+rwX "$1"; command -p rm -rf -- "$1"; }
"""


class Room:
    """On Linux, `path` holds links to files that only this process's descriptors keep.

    With `parent`, or on another system, it holds the files themselves.
    """

    def __init__(self, parent: PathLike | None = None) -> None:
        if parent is not None and not os.path.isdir(parent):
            raise ParameterError(f"dir must be a folder that exists, and {parent} is not")
        self.in_memory = parent is None and hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd")
        self.path = Path(parent or tempfile.gettempdir()).resolve() / f"hans-restored-{os.urandom(8).hex()}"
        self._owner, self._files = os.getpid(), ExitStack()

    def __enter__(self) -> "Room":
        self._janitor = subprocess.Popen(
            ["/bin/sh", "-c", _JANITOR, "hans-janitor", self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,  # out of reach of a signal to the whole group
        )
        try:
            self.path.mkdir(0o700)
        except BaseException:
            self._janitor.communicate(b"\n")
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._files:  # closed last, or a link could lead to whatever takes its number next
            if os.getpid() == self._owner:  # a forked child that leaves the block must not take the files
                self._janitor.communicate(b"\n")
                shutil.rmtree(self.path, ignore_errors=True)  # in case the janitor was killed

    def check_fits(self, what: object, size: int, files: int = 1) -> None:
        """Raises unless there is room for `size` more bytes, in this many more files."""
        free = free_memory() if self.in_memory else shutil.disk_usage(self.path).free
        if free is not None and size > free:
            where = "of memory" if self.in_memory else f"in {self.path.parent}"
            raise HansError(
                f"restoring {what} needs {size:,} bytes {where}, and {free:,} are free: {_ADVICE}"
            )
        if self.in_memory:
            needed = len(os.listdir("/proc/self/fd")) + files + _SPARE_DESCRIPTORS
            soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
            if needed - _SPARE_DESCRIPTORS // 2 > hard:
                raise HansError(f"{what} has {files} files, too many to hold open in memory: {_ADVICE}")
            if needed > soft:
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(needed, hard), hard))

    def with_real_files(self, path: Path, size: int) -> "tuple[Room, Path]":
        """A room and a path in it, to stand for `path`: in shared memory, if that can take `size` bytes."""
        if not self.in_memory or not os.access(_SHARED, os.W_OK) or shutil.disk_usage(_SHARED).free < size:
            return self, path
        annex = self._files.enter_context(Room(_SHARED))
        path.symlink_to(annex.path / path.name)
        return annex, annex.path / path.name

    def create(self, path: Path, *, is_small: bool = False) -> IO[bytes]:
        """A new file at this path within the room, for the caller to close. A small one is a real file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        if is_small or not self.in_memory:
            return open(path, "x+b")
        descriptor = os.memfd_create("hans")
        self._files.callback(os.close, descriptor)
        # Not getpid: /proc may be that of another namespace.
        path.symlink_to(f"/proc/{os.readlink('/proc/self')}/fd/{descriptor}")
        return open(descriptor, "r+b", closefd=False)
