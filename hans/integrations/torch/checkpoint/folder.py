"""A checkpoint's folder, on any file system that fsspec knows."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from hans.core.errors import CorruptDataError, ParameterError
from hans.core.pending_file import PendingFile, sync_folder

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Folder:
    fs: Any
    path: str

    @classmethod
    def at(cls, location: Location, storage_options: Mapping[str, Any] | None = None) -> "Folder":
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise ParameterError(f"a checkpoint's location must be a path or a URL, not {location!r}")
        fs, path = url_to_fs(os.fspath(location), **(storage_options or {}))
        return cls(fs, posixpath.normpath(path))

    @classmethod
    def can_open(cls, location: Location) -> bool:
        try:
            cls.at(location)
        except (ValueError, ImportError):
            return False
        return True

    def __str__(self) -> str:
        return self.path

    def route_to(self, other: "Folder") -> str:
        return posixpath.relpath(other._real_path(), self._real_path())

    def follow(self, route: str) -> "Folder":
        return Folder(self.fs, posixpath.normpath(posixpath.join(self._real_path(), route)))

    def create(self) -> None:
        self.fs.makedirs(self.path, exist_ok=True)

    def names(self) -> list[str]:
        self.fs.invalidate_cache(self.path)  # other ranks write here too
        return [posixpath.basename(path) for path in self.fs.ls(self.path, detail=False)]

    def exists(self, name: str = "") -> bool:
        self.fs.invalidate_cache(self.path)
        return bool(self.fs.exists(self._path_of(name)))

    def remove(self, name: str) -> None:
        self.fs.rm_file(self._path_of(name))

    def size_of(self, name: str) -> int:
        self.fs.invalidate_cache(self.path)
        return int(self.fs.size(self._path_of(name)))

    def read(self, name: str) -> bytes:
        return bytes(self.fs.cat_file(self._path_of(name)))

    def read_range(self, name: str, start: int, size: int) -> bytes:
        data = bytes(self.fs.cat_file(self._path_of(name), start=start, end=start + size))
        if len(data) != size:
            raise CorruptDataError(f"{self._path_of(name)} is truncated: it ends before byte {start + size}")
        return data

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """The file is durable once the block ends."""
        with self.fs.open(self._path_of(name), "wb") as file:
            yield file
            if self._is_local:
                file.flush()
                os.fsync(file.fileno())
                sync_folder(Path(self.path))

    def replace(self, name: str, data: bytes) -> None:
        """Readers see the old file or the new one, never a part."""
        if self._is_local:
            with PendingFile(Path(self._path_of(name))) as pending:
                pending.file.write(data)
                pending.commit(overwrite=True, durable=True)
            sync_folder(Path(self.path).parent)
        else:
            partial = self._path_of(f"{name}.partial")
            self.fs.pipe_file(partial, data)
            self.fs.mv(partial, self._path_of(name))

    @property
    def _is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def _real_path(self) -> str:
        """A link such as `latest` moves on, so routes lead from and to the folders themselves."""
        return os.path.realpath(self.path) if self._is_local else self.path

    def _path_of(self, name: str) -> str:
        return posixpath.join(self.path, name)
