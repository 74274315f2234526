"""An earlier model, as a file or a folder, plain or compressed, whose tensors are looked up by name."""

import os
import re
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hans.core.cached import cached_property
from hans.core.dtypes import stored_name
from hans.core.errors import MismatchError, ParameterError
from hans.core.pending_file import is_path
from hans.core.pool import thread_count
from hans.files import formats
from hans.files.container import records
from hans.files.container.base_file import BaseFile
from hans.files.container.base_hint import BaseHint, hint_for
from hans.files.container.base_location import reached_base
from hans.files.container.in_place import Container
from hans.files.formats._tensor import Tensor
from hans.files.formats.contents import Contents, as_stored
from hans.files.io.file_objects import identities
from hans.files.io.sources import Source, name_of
from hans.files.io.walk import walk

_MAX_OPEN = 32
_SUFFIX = re.compile(re.escape(records.SUFFIX) + r"\Z", re.IGNORECASE)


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

    def __init__(self, location: Any, threads: int | None, hint: BaseHint | None = None) -> None:
        self.name, self._threads = hint.name if hint else name_of(location), threads
        self.hint = hint or hint_for(self.name)
        self._files: list[BaseFile] = []  # those that hold tensors
        self._originals: list[Source] = []  # and what each restores to
        self._tensors: dict[str, _Namesakes] = {}
        is_folder = is_path(location) and os.path.isdir(location)
        members = [Path(location, p) for p in walk(Path(location)).files] if is_folder else [location]
        self._identities: set[Hashable] = identities(location).union(*map(identities, members))
        self._paths = [Path(member).absolute() for member in members if is_path(member)]
        self._entries: set[Path] = set()  # found when first needed
        try:
            for member in members:
                place = member.relative_to(location).as_posix() if is_folder else os.path.basename(self.name)
                self._add(BaseFile(member), _SUFFIX.sub("", place), is_folder)
            if not self._tensors:
                raise MismatchError(
                    f"the base {self.name} holds no tensors that hans can read, or only deltas"
                )
        except BaseException:
            self.close()
            raise

    def holds(self, file: Any) -> bool:
        """Whether a path or a file object leads to any of the base."""
        return not self._identities.isdisjoint(identities(file))

    def depends_on(self, file: Any) -> bool:
        """Whether removing this would take a file from the base. Another link to the same data would not."""
        if not is_path(file) or not self._paths:
            return self.holds(file)
        self._entries = self._entries or {entry for p in self._paths for entry in (_entry(p), p.resolve())}
        return _entry(file) in self._entries

    def match(self, block: Tensor, place: str) -> tuple[str, int] | None:
        """The key and the size of the tensor that `block`, from the file at `place`, can be coded against."""
        name = f"{stored_name(block.dtype)}\0{block.name}"
        if not (namesakes := self._tensors.get(name)):
            return None
        best = namesakes.nearest(place)
        number, tensor = namesakes.at[best]
        self._files[number].watch()
        return f"{best}\0{name}", tensor.nbytes

    def read_into(self, name: str, offset: int, buffer: memoryview) -> None:
        place, _, typed_name = name.partition("\0")
        namesakes = self._tensors.get(typed_name)
        found = namesakes.at[namesakes.nearest(place)] if namesakes else None
        if found is None or offset + len(buffer) > found[1].nbytes:
            tensor = typed_name.replace("\0", " tensor ", 1)
            raise MismatchError(
                f"the base {self.name} is not the right one: it lacks the {tensor}, or part of it"
            )
        self._originals[found[0]].fill(found[1].offset + offset, buffer)

    def check_unchanged(self, *, again: bool = False) -> None:
        """A delta against bytes that are no longer there could never be restored.

        `again` is for the end of a folder: it covers what earlier checks did, too.
        """
        for file in self._files:
            if file.is_watched:
                file.check_unchanged(self._threads, again)

    def close(self) -> None:
        for source in (*self._files, *self._originals):
            source.close()

    def _add(self, file: BaseFile, place: str, is_member: bool) -> None:
        number = len(self._files)
        self._files.append(file)
        original, contents = open_model(file, None, self._threads)
        file.is_watched = False  # until a delta is written against it
        is_delta = isinstance(original, Container) and original.needs_base
        if is_delta and not is_member:  # in a folder, deltas may be kept beside their base
            raise ParameterError(f"the base {self.name} is itself a delta: decompress it first")
        if is_delta or not contents.tensors:
            self._files.pop().close()
            return
        self._originals.append(original)
        if number >= _MAX_OPEN:
            file.let_go()
        for stored in filter(None, map(as_stored, filter(formats.is_settled, contents.tensors))):
            namesakes = self._tensors.setdefault(f"{stored_name(stored.dtype)}\0{stored.name}", _Namesakes())
            namesakes.at[place] = number, stored


@contextmanager
def open_base(
    location: Any,
    threads: int | None,
    hint: BaseHint | None = None,
    *,
    delta: Any = None,
) -> Iterator[Base | None]:
    """`location` may be a URL or a Hub id. A `delta` against that model chooses the commit."""
    thread_count(threads, 1)
    if isinstance(location, Base):  # opened once, for many files
        yield location
        return
    if location is None:
        yield None
        return
    with (
        reached_base(location, delta) as (reached, found),
        closing(Base(reached, threads, hint or found)) as base,
    ):
        yield base


def _entry(path: Any) -> Path:
    return Path(path).parent.resolve() / Path(path).name
