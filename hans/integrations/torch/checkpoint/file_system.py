"""One of fsspec's file systems, and what differs between them."""

import os
from collections.abc import Mapping
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from hans.core.errors import HansError


class FileSystem:
    def __init__(self, fs: Any, storage_options: Mapping[str, Any]) -> None:
        self._fs, self._process = fs, os.getpid()
        self._options_from_url = {k: v for k, v in fs.storage_options.items() if k not in storage_options}
        self.is_local = isinstance(fs, LocalFileSystem)

    @property
    def fs(self) -> Any:
        """A forked child connects anew: it must not share its parent's sockets, file positions or locks."""
        if self._process != os.getpid():
            self._fs, self._process = _reopened(self._fs), os.getpid()
        return self._fs

    @property
    def is_thread_safe(self) -> bool:
        """Others, such as sftp and tar, send every request through one connection or one open file."""
        fs = self._fs.fs if isinstance(self._fs, DirFileSystem) else self._fs
        return isinstance(fs, AsyncFileSystem | LocalFileSystem | MemoryFileSystem)

    def is_same_as(self, other: "FileSystem") -> bool:
        """For two that were given the same storage options, which may be objects of any kind."""
        return type(self._fs) is type(other._fs) and self._options_from_url == other._options_from_url

    def rename(self, source: str, target: str) -> None:
        inner = self.fs
        while isinstance(getattr(inner, "fs", None), AbstractFileSystem):
            inner = inner.fs
        if self.is_local:
            os.replace(source, target)  # fsspec would fall back on a copy, which is not atomic
        elif inner.async_impl or type(inner).mv is AbstractFileSystem.mv:
            self.fs.cp_file(source, target)  # what their mv does, after it has expanded glob characters
            self.fs.rm_file(source)
        else:
            self.fs.mv(source, target)


def _reopened(fs: Any) -> Any:
    def renewed(value: Any) -> Any:
        if hasattr(value, "seek"):
            raise HansError("a checkpoint within an open file cannot be used after a fork: pass its path")
        return _reopened(value) if isinstance(value, AbstractFileSystem) else value

    options = {name: renewed(value) for name, value in fs.storage_options.items()}
    if isinstance(fs, DirFileSystem):  # its path may have been relative to another working directory
        return type(fs)(path=fs.path, fs=_reopened(fs.fs))
    return type(fs)(*map(renewed, fs.storage_args), **options)
