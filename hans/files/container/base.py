"""An earlier model, whose tensors are looked up by name: a file, a folder, a mapping, or a chain of those."""

import os
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from hans.core.casting import read_cast, stored_range
from hans.core.dtypes import BY_NAME, DType, stored_name
from hans.core.errors import MismatchError, ParameterError
from hans.core.pending_file import is_path
from hans.core.pool import thread_count
from hans.files import formats
from hans.files.container import records
from hans.files.container.base_chain import Delta
from hans.files.container.base_file import BaseFile
from hans.files.container.base_hint import BaseHint
from hans.files.container.base_links import Link, broken_link, links_of, unfounded
from hans.files.container.base_location import Reach, reached_base
from hans.files.container.base_notes import MAX_NAMES, Wanted, parse_key
from hans.files.container.base_originals import Original, Reordered
from hans.files.container.base_spares import Spares
from hans.files.container.base_tensors import Catalog, Held, Holder, long_axes, order_of
from hans.files.container.in_place import Container
from hans.files.container.index import find_hint
from hans.files.formats._tensor import Tensor
from hans.files.formats.contents import Contents, as_stored
from hans.files.io.file_objects import identities
from hans.files.io.sources import Range, Source
from hans.files.io.walk import walk

_MAX_OPEN = 32  # in a whole chain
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


class Base:
    """One link of a chain, whose deltas are read against `earlier`. It offers its own tensors only.

    It guards the earlier links too, but does not close them. `chain` serves to explain a broken one.
    """

    def __init__(
        self,
        location: Any,
        threads: int | None,
        hint: BaseHint | None = None,
        earlier: "Base | None" = None,
        chain: Sequence[Link] = (),
    ) -> None:
        self._link = Link(location, hint)
        self.name, self.hint = self._link.name, self._link.hint
        self.earlier, self._threads, self._chain = earlier, threads, chain
        self._holders: list[Holder] = []
        self._catalog = Catalog()
        self._spares: Spares = earlier._spares if earlier else Spares()
        self._reordered: Reordered = earlier._reordered if earlier else []
        self._files_opened: int = earlier._files_opened if earlier else 0
        self._passed_over: list[BaseHint | None] = []  # what the deltas name that lack their own base
        self._is_watched = False
        self.mapping = location if isinstance(location, Mapping) else None
        self.has_deltas = False
        is_folder = is_path(location) and os.path.isdir(location)
        members = [Path(location, p) for p in walk(Path(location)).files] if is_folder else [location]
        self._identities: set[Hashable] = identities(location).union(*map(identities, members))
        self._paths = [Path(member).absolute() for member in members if is_path(member)]
        self._entries: set[Path] = set()  # found when first needed
        if isinstance(location, Mapping):
            self._add_mapping(location)
            return
        try:
            for member in members:
                place = member.relative_to(location).as_posix() if is_folder else os.path.basename(self.name)
                self._add_file(BaseFile(member), _SUFFIX.sub("", place), is_folder)
            if not self._catalog:
                advice = (
                    f": {unfounded(self._link, self._passed_over[0], chain)}" if self._passed_over else ""
                )
                raise MismatchError(
                    f"the base {self.name} holds no tensors that hans can read, or only deltas{advice}"
                )
        except BaseException:
            self.close()
            raise

    def links(self) -> Iterator["Base"]:
        """This one, and then each earlier one."""
        link: Base | None = self
        while link:
            yield link
            link = link.earlier

    def holds(self, file: Any) -> bool:
        """Whether a path or a file object leads to any of the base."""
        its = identities(file)
        return any(not link._identities.isdisjoint(its) for link in self.links())

    def depends_on(self, file: Any) -> bool:
        """Whether removing this would take a file from the base. Another link to the same data would not."""
        if not is_path(file):
            return self.holds(file)
        its, entry = identities(file), _entry(file)
        for link in self.links():
            link._entries = link._entries or {e for p in link._paths for e in (_entry(p), p.resolve())}
            if entry in link._entries if link._paths else not link._identities.isdisjoint(its):
                return True
        return False

    def offers(self, block: Tensor) -> bool:
        return self._catalog.best_for(stored_name(block.dtype), block.name, "") is not None

    def match(self, block: Tensor, place: str) -> tuple[str, int] | None:
        """The key and the size of the tensor with the name and dtype of `block`, from the file at `place`."""
        dtype = stored_name(block.dtype)
        if not (held := self._catalog.get(dtype, block.name, place)):
            return None
        self._watch(held.holder)
        return Wanted(held.place, dtype, (block.name,)).key, held.tensor.nbytes

    def tensor_for(self, key: str) -> Tensor | None:
        held = self._catalog.find(parse_key(key))
        return held.tensor if held else None

    def match_loosely(self, block: Tensor, place: str, aliases: Sequence[str]) -> tuple[str, int] | None:
        """Likewise, but cast to the block's type and put in its order, for which the key may be a long one.

        `aliases` are the names of tensors that are tied to the block.
        """
        dtype, names = stored_name(block.dtype), (block.name, *aliases)
        held = next(filter(None, (self._catalog.best_for(dtype, name, place) for name in names)), None)
        if held is None:
            return None
        self._watch(held.holder)
        tensor, its_dtype = held.tensor, stored_name(held.tensor.dtype)
        # A mapping has every name of a tied weight, and the same model's file may have any one of them.
        others = names if not isinstance(held.holder, Original) else ()
        known = dict.fromkeys([tensor.name, *(n for n in others if self._catalog.get(its_dtype, n, place))])
        own, axes = order_of(tensor), order_of(block)
        axes = axes if len(axes) == len(own) else own
        is_plain = own == axes == tuple(range(len(axes)))
        cast_to = None if its_dtype == dtype else dtype
        wanted = Wanted(held.place, its_dtype, tuple(known)[:MAX_NAMES], cast_to, None if is_plain else axes)
        size = tensor.nbytes // tensor.dtype.itemsize * block.dtype.itemsize if cast_to else tensor.nbytes
        return wanted.key, size

    def read_into(self, name: str, offset: int, buffer: memoryview) -> None:
        wanted = parse_key(name)
        if not (found := self._locate(wanted, offset, len(buffer))):
            raise self._lacking(wanted)
        (holder, _, tensor), _, _ = found
        read: Callable[[int, memoryview], None] = partial(holder.read, tensor, wanted.axes)
        for old, new in _casts(tensor, wanted):
            read = partial(read_cast, read, old, new)
        read(offset, buffer)

    def needs(self, key: str, offset: int, size: int) -> tuple[Delta, Range] | None:
        """What such a read would have to decode against an earlier link."""
        wanted = parse_key(key)
        if self.earlier is None or not (found := self._locate(wanted, offset, size)):
            return None
        (holder, _, tensor), start, size = found
        if not isinstance(holder, Original) or not isinstance(holder.source, Delta):
            return None
        span = holder.needs(tensor, wanted.axes, start, size)
        return span and (holder.source, span)

    def check_unchanged(self, *, again: bool = False) -> None:
        """A delta against bytes that are no longer there could never be restored.

        `again` is for the end of a folder: it covers what earlier checks did, too.
        """
        for link in self.links():
            for holder in link._holders:
                holder.check_unchanged(self._threads, again)

    def close(self) -> None:
        for holder in self._holders:
            holder.close()

    def _locate(self, wanted: Wanted, offset: int, size: int) -> tuple[Held, int, int] | None:
        """The tensor, and which of its bytes those are before any cast."""
        if not (held := self._catalog.find(wanted)):
            return None
        for old, new in reversed(_casts(held.tensor, wanted)):
            offset, size = stored_range(old, new, offset, size)
        has_axes = wanted.axes is None or len(wanted.axes) == len(long_axes(held.tensor.shape))
        return (held, offset, size) if has_axes and offset + size <= held.tensor.nbytes else None

    def _lacking(self, wanted: Wanted) -> MismatchError:
        tensor = f"{wanted.dtype} tensor {wanted.names[0]}"
        text = f"the base {self.name} is not the right one: it lacks the {tensor}, or part of it"
        if self._passed_over:
            text += f". It has deltas too: {unfounded(self._link, self._passed_over[0], self._chain)}"
        return MismatchError(text)

    def _watch(self, holder: Holder) -> None:
        """A delta may lead to any file of the earlier links."""
        holder.watch()
        if not self._is_watched:
            self._is_watched = True
            self._spares.clear()
            self._reordered.clear()
            for link in self.earlier.links() if self.earlier else ():
                for each in link._holders:
                    each.watch()

    def _add_mapping(self, mapping: Any) -> None:
        from hans.files.container.base_mapping import HeldMapping  # the command has no use for it

        holder = HeldMapping(mapping, self.name)
        self._holders.append(holder)
        for value in holder.values.values():
            self._catalog.add(Held(holder, "", value.tensor))
        if not self._catalog:
            cause = f": {holder.problem}" if holder.problem else ""
            raise MismatchError(f"the base {self.name} holds no tensors that hans can read{cause}")

    def _add_file(self, file: BaseFile, place: str, is_member: bool) -> None:
        with ExitStack() as cleanup:
            cleanup.enter_context(file)
            is_delta = file.size is not None and records.is_delta(file)
            if is_delta and self.earlier:
                delta = Delta(file, self.earlier, self._spares, self._explain)
                source: Source = delta
                contents, self.has_deltas = delta.contents, True
            else:
                source, contents = open_model(file, None, self._threads)
            if is_delta and not self.earlier:
                self._passed_over.append(find_hint(file))
                if is_member:  # in a folder, deltas may be kept beside their base
                    return
                error = MismatchError if len(self._chain) > 1 else ParameterError
                advice = unfounded(self._link, self._passed_over[0], self._chain)
                raise error(f"the base {self.name} is itself a delta: {advice}")
            if not contents.tensors:
                return
            cleanup.pop_all()
        file.is_watched = False  # until a delta is written against it
        self._holders.append(original := Original(file, source, self._reordered))
        self._files_opened += 1
        if self._files_opened > _MAX_OPEN:
            file.let_go()
        for tensor in filter(as_stored, filter(formats.is_settled, contents.tensors)):
            self._catalog.add(Held(original, place, tensor))

    def _explain(self, delta: Delta, error: Exception) -> str:
        assert self.earlier
        return broken_link(delta.name, delta.base_hint, self.earlier._link, self._chain, error)


@contextmanager
def open_base(
    location: Any,
    threads: int | None,
    hint: BaseHint | None = None,
    *,
    delta: Any = None,
    reach: Reach = reached_base,
) -> Iterator[Base | None]:
    """`location` may be a URL or a Hub id, or a list of bases from the oldest on.

    A `delta` against a Hub model chooses the commit, and so does each link for the one before it.
    """
    thread_count(threads, 1)
    if location is None or isinstance(location, Base):  # the latter is opened once, for many files
        yield location
        return
    locations, base = links_of(location), None
    with ExitStack() as cleanup:
        chain: list[Link] = []
        for each in reversed(locations):
            reached, found = cleanup.enter_context(reach(each, delta))
            chain.append(Link(reached, found if chain else hint or found))
            delta = None if isinstance(reached, Mapping) else reached
        for link in reversed(chain):
            base = cleanup.enter_context(closing(Base(link.location, threads, link.given, base, chain)))
        yield base


def _casts(tensor: Tensor, wanted: Wanted) -> list[tuple[DType, DType]]:
    """From the type that is held to the one that the writer had, and on to the one that it needed."""
    names = filter(None, (stored_name(tensor.dtype), wanted.dtype, wanted.cast_to))
    return [(BY_NAME[old], BY_NAME[new]) for old, new in pairwise(names) if old != new]


def _entry(path: Any) -> Path:
    return Path(path).parent.resolve() / Path(path).name
