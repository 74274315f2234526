"""Who may use a local checkpoint's files, so that those which replace them are open to no one more."""

from contextlib import suppress
from pathlib import Path
from stat import S_IRWXG
from typing import NamedTuple

from hans.core.pending_file import inherit_access


class Access(NamedTuple):
    """That of `index_file`, as far as the other files allow it too."""

    index_file: Path
    mode: int

    @classmethod
    def of(cls, index: Path, others: list[str]) -> "Access":
        status = index.stat()
        mode, group = status.st_mode & 0o666, status.st_gid
        for name in others:
            with suppress(FileNotFoundError):
                status = index.with_name(name).stat()
                mode &= status.st_mode & ~(0 if status.st_gid == group else S_IRWXG)
        return cls(index, mode)

    def give_to(self, path: Path) -> None:
        """The file is empty and private so far, and stays private where the system has no permissions."""
        with suppress(OSError):
            inherit_access(path, self.index_file, self.mode)
