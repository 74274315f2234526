"""An earlier model, as a file or a folder, plain or compressed, whose tensors are looked up by name."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from hans.core.dtypes import stored_name
from hans.core.errors import MismatchError, ParameterError
from hans.core.pending_file import is_path
from hans.core.pool import thread_count
from hans.files import formats, records
from hans.files.container import Container
from hans.files.contents import Contents, Tensor, as_stored
from hans.files.sources import Source, name_of, open_source
from hans.files.walk import walk

_MAX_OPEN = 32


def open_model(
    file: Source, base: "Base | None", threads: int | None, max_output_size: int | None = None
) -> tuple[Source, Contents]:
    """The original bytes of a plain or compressed file, and what they hold."""
    if file.size is None:
        raise ParameterError(f"{file.name} is a pipe, and reading in place needs a seekable file")
    if not records.is_container(file):
        return file, formats.read_contents(file)
    container = Container(file, base, threads, max_output_size)
    return container, container.contents


class _Namesakes:
    """The tensors of one name and dtype, each with the number of its file, by the file's place."""

    def __init__(self) -> None:
        self.at: dict[str, tuple[int, Tensor]] = {}

    def nearest(self, wanted: str) -> str:
        if wanted in self.at:
            return wanted
        if len(self.at) == 1:
            return next(iter(self.at))
        (by_folder, by_name, first), (folder, name) = self._firsts, os.path.split(wanted)
        return by_folder.get(folder, by_name.get(name, first))

    @cached_property
    def _firsts(self) -> tuple[dict[str, str], dict[str, str], str]:
        places = sorted(self.at, reverse=True)
        return {os.path.dirname(p): p for p in places}, {os.path.basename(p): p for p in places}, places[-1]


class Base:
    """Where several files hold the same name, as in a pipeline's folder, each is told apart by its path."""

    def __init__(self, location: Any, threads: int | None) -> None:
        self.name, self._threads, self._lock = name_of(location), threads, threading.Lock()
        self._open: OrderedDict[int, Source] = OrderedDict()
        self._containers: dict[int, Container] = {}  # kept while closed, as an index can be long
        self._tensors: dict[str, _Namesakes] = {}
        is_folder = is_path(location) and os.path.isdir(location)
        self._files: list[Any] = (
            [Path(location, p) for p in walk(Path(location)).files] if is_folder else [location]
        )
        for number, file in enumerate(self._files):
            place = file.relative_to(location).as_posix() if is_folder else os.path.basename(self.name)
            source, contents = self._load(number)
            if isinstance(source, Container) and source.needs_base:
                if is_folder:  # deltas may be kept beside their base
                    continue
                self.close()
                raise ParameterError(f"the base {self.name} is itself a delta: decompress it first")
            for stored in filter(None, map(as_stored, filter(formats.is_settled, contents.tensors))):
                namesakes = self._tensors.setdefault(
                    f"{stored_name(stored.dtype)}\0{stored.name}", _Namesakes()
                )
                namesakes.at[place.removesuffix(records.SUFFIX)] = number, stored
        if not self._tensors:
            self.close()
            raise MismatchError(f"the base {self.name} holds no tensors that hans can read, or only deltas")

    def holds(self, path: Path) -> bool:
        return path.exists() and _identity(path) in self._identities

    def depends_on(self, path: Path) -> bool:
        """Whether removing this directory entry would take a file from the base."""
        return _entry(path) in self._entries

    def match(self, block: Tensor, place: str) -> tuple[str, int] | None:
        """The key and the size of the tensor that `block`, from the file at `place`, can be coded against."""
        name = f"{stored_name(block.dtype)}\0{block.name}"
        if not (namesakes := self._tensors.get(name)):
            return None
        best = namesakes.nearest(place)
        return f"{best}\0{name}", namesakes.at[best][1].nbytes

    def read_into(self, name: str, offset: int, buffer: memoryview) -> None:
        place, _, typed_name = name.partition("\0")
        namesakes = self._tensors.get(typed_name)
        found = namesakes.at[namesakes.nearest(place)] if namesakes else None
        if found is None or offset + len(buffer) > found[1].nbytes:
            tensor = typed_name.replace("\0", " tensor ", 1)
            raise MismatchError(
                f"the base {self.name} is not the right one: it lacks the {tensor}, or part of it"
            )
        with self._lock:
            source = self._open.get(found[0]) or self._reopen(found[0])
            if len(self._files) > _MAX_OPEN:  # another thread could close it
                source.fill(found[1].offset + offset, buffer)
                return
        source.fill(found[1].offset + offset, buffer)

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].close()

    @cached_property
    def _identities(self) -> set[tuple[int, int]]:
        return {_identity(file) for file in self._files if is_path(file)}

    @cached_property
    def _entries(self) -> set[Path]:
        return {
            entry for file in self._files if is_path(file) for entry in (_entry(file), Path(file).resolve())
        }

    def _load(self, number: int) -> tuple[Source, Contents]:
        try:
            source, contents = open_model(self._reopen(number), None, self._threads)
        except BaseException:
            self.close()
            raise
        if isinstance(source, Container):
            self._open[number] = self._containers[number] = source
        return source, contents

    def _reopen(self, number: int) -> Source:
        if len(self._open) >= _MAX_OPEN:
            self._open.popitem(last=False)[1].close()
        self._open[number] = open_source(self._files[number])
        if container := self._containers.get(number):
            container.file, self._open[number] = self._open[number], container
        return self._open[number]


@contextmanager
def open_base(location: Any, threads: int | None) -> Iterator[Base | None]:
    thread_count(threads, 1)
    if isinstance(location, Base):  # opened once, for many files
        yield location
        return
    base = None if location is None else Base(location, threads)
    try:
        yield base
    finally:
        if base:
            base.close()


def _identity(path: Any) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _entry(path: Any) -> Path:
    return Path(path).parent.resolve() / Path(path).name
