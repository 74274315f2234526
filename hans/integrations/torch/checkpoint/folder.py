"""A checkpoint's folder, on any file system that fsspec knows."""

import os
import posixpath
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, urlsplit

from fsspec.core import url_to_fs

from hans.core.errors import CorruptDataError, ParameterError
from hans.core.pending_file import sync_file, sync_folder
from hans.integrations.torch.checkpoint.access import Access
from hans.integrations.torch.checkpoint.file_system import FileSystem

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Folder:
    """HTTP's paths are whole URLs, so there `origin` goes before `path`, and `query` after a file's name."""

    system: FileSystem
    path: str
    origin: str = ""
    query: str = ""

    @classmethod
    def at(cls, location: Location, storage_options: Mapping[str, Any] | None = None) -> "Folder":
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise ParameterError(f"a checkpoint's location must be a path or a URL, not {location!r:.80}")
        fs, path = url_to_fs(os.fspath(location), **(storage_options or {}))
        system = FileSystem(fs, storage_options or {})
        if not path.startswith(("http://", "https://")):
            return cls(system, posixpath.normpath(path) if path else "")
        url = urlsplit(path)
        query = url.query and f"?{url.query}"
        return cls(system, posixpath.normpath(url.path or "/"), f"{url.scheme}://{url.netloc}", query)

    @classmethod
    def chain_at(
        cls, base: Location | Sequence[Location] | None, storage_options: Mapping[str, Any] | None
    ) -> list["Folder"]:
        if isinstance(base, list | tuple) and not base:
            raise ParameterError("base is an empty list: give the chain from its oldest link on, or None")
        links: Any = base if isinstance(base, list | tuple) else [] if base is None else [base]
        return [cls.at(link, storage_options) for link in links]

    @classmethod
    def can_open(cls, location: Location) -> bool:
        try:
            cls.at(location)
        except (ValueError, ImportError):
            return False
        return True

    def __str__(self) -> str:
        return self.origin + self.path

    @property
    def is_local(self) -> bool:
        return self.system.is_local

    def resolved(self) -> "Folder":
        """A link such as `latest` moves on, so saves, loads and routes hold to the folder itself."""
        return replace(self, path=os.path.realpath(self.path)) if self.is_local else self

    def route_to(self, other: "Folder") -> str:
        return posixpath.relpath(f"/{other.resolved().path}", f"/{self.resolved().path}")

    def follow(self, route: str) -> "Folder":
        path = posixpath.join(self.resolved().path, quote(route) if self.origin else route)
        return replace(self, path=posixpath.normpath(path))

    def path_of(self, name: str) -> str:
        return self.origin + posixpath.join(self.path, name) + self.query

    def create(self) -> None:
        self.system.fs.makedirs(self.path, exist_ok=True)

    def names(self) -> set[str]:
        if self.is_local:  # fsspec also looks at each file, which another save may be removing
            return set(os.listdir(self.path))
        return {posixpath.basename(path) for path in self._uncached().ls(self.path, detail=False)}

    def exists(self, name: str = "") -> bool:
        """Unlike fsspec's own, this does not take a failed request for an absent file."""
        try:
            self._uncached().info(self.path_of(name))
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.system.fs.rm_file(self.path_of(name))

    def size_of(self, name: str) -> int | None:
        """None if a web server does not tell."""
        size = self._uncached().size(self.path_of(name))
        return None if size is None else int(size)

    def read(self, name: str) -> bytes:
        return bytes(self._uncached().cat_file(self.path_of(name)))

    def read_range(self, name: str, start: int, size: int) -> bytes:
        data = bytes(self.system.fs.cat_file(self.path_of(name), start=start, end=start + size))
        if len(data) > size:
            warnings.warn(f"{self} ignores byte ranges, so each request fetches a whole file", stacklevel=1)
            data = data[start : start + size]
        if len(data) != size:
            raise CorruptDataError(f"{self}/{name} is truncated: it ends before byte {start + size}")
        return data

    def touch(self, name: str) -> None:
        self.system.fs.pipe_file(self.path_of(name), b"")

    @contextmanager
    def writing(self, name: str, access: Access | None) -> Iterator[BinaryIO]:
        """The file is durable once the block ends, and gone if it fails."""
        path = self.path_of(name)
        try:
            if access:
                Path(path).touch(0o600)
            with self.system.fs.open(path, "wb") as file:
                if access:
                    access.give_to(Path(path))
                yield file
                if self.is_local:
                    file.flush()
                    sync_file(file.fileno())
                    sync_folder(Path(self.path))
        except BaseException:
            with suppress(Exception):  # the first error is the one to report
                self.remove(name)
            raise

    def rename(self, source: str, target: str) -> None:
        """Readers see the old `target` or the new one, never a part."""
        self.system.rename(self.path_of(source), self.path_of(target))
        if self.is_local:
            sync_folder(Path(self.path))
            sync_folder(Path(self.path).parent)

    def _uncached(self) -> Any:
        fs = self.system.fs
        fs.invalidate_cache(self.path)  # other processes write here too
        return fs
