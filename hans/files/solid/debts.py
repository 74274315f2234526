"""Who borrows from whom, as the containers on disk say."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from hans.core.errors import CorruptDataError, HansError
from hans.core.pending_file import is_partial
from hans.files.container import records
from hans.files.container._runs import Record, read_records
from hans.files.container.in_place import Container
from hans.files.container.index import find_index
from hans.files.container.lenders import MAX_HOPS, Lenders, Shelf, find_lender
from hans.files.container.records import SUFFIX, Kind
from hans.files.io.sources import open_source


class Link(NamedTuple):
    """What a record borrows."""

    lender: Path
    offset: int
    kind: int


class Debts:
    """Among these containers. A lender that is missing is known by its name."""

    def __init__(self, containers: Iterable[Path]) -> None:
        self.containers = list(containers)
        self.lenders: dict[Path, list[Path]] = {}
        self.borrowers: dict[Path, list[Path]] = defaultdict(list)
        self.missing: dict[Path, list[str]] = defaultdict(list)  # by borrower
        self.unreadable: dict[Path, HansError] = {}  # of which it is not known what they borrow
        for path in self.containers:
            self.lenders[path] = []
            try:
                names = lender_names(path)
            except HansError as error:
                self.unreadable[path] = error
                continue
            for name in names:
                try:
                    self.lenders[path].append(lender := real(find_lender(path, name)))
                except CorruptDataError:
                    self.missing[path].append(name)
                else:
                    self.borrowers[lender].append(path)

    def above(self, files: Iterable[Path]) -> set[Path]:
        """These, and all that depend on them."""
        return _reached(files, self.borrowers)

    def below(self, files: Iterable[Path]) -> set[Path]:
        """These, and all that they depend on."""
        return _reached(files, self.lenders)

    def broken(self) -> set[Path]:
        return self.above([*self.missing, *self.unreadable])


def containers_under(root: Path) -> Iterator[Path]:
    """Those that are no links, and are not on their way in or out."""
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not is_partial(name))
        for path in (Path(parent, name) for name in sorted(names) if name.lower().endswith(SUFFIX)):
            if path.is_file() and not path.is_symlink() and not _is_foreign(path):
                yield path


def lender_names(path: Path) -> tuple[str, ...]:
    with open_source(path) as file:
        flags = records.read_flags(file)
        return find_index(file, flags, None).lenders if flags & records.HAS_LENDERS else ()


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def link_of(container: Container, record: Record) -> Link | None:
    if not record.note or record.kind == Kind.COPY or not isinstance(container.base, Lenders):
        return None
    spot = container.base.spot_of(record.note[records.BASE_NOTE.size :].decode(errors="surrogatepass"))
    return Link(container.base.locate(spot.lender), spot.offset, record.kind)


def chain_from(link: Link | None, shelf: Shelf) -> Iterator[Link]:
    """The link, and those that it leads to."""
    for _ in range(MAX_HOPS + 1):
        if not link:
            return
        yield link
        container = shelf.open(link.lender)
        if link.offset >= container.size:
            raise CorruptDataError(f"{link.lender} is shorter than what is borrowed from it")
        link = link_of(container, container.record_at(link.offset))
    raise CorruptDataError("the archive's files depend on each other in a circle, or past a limit")


def links_in(container: Container) -> set[Link]:
    links = set()
    for record in read_records(container.file, records.PREAMBLE.size, records.read_flags(container.file)):
        if record.kind == Kind.INDEX:
            break
        if link := link_of(container, record):
            links.add(link)
    return links


def _is_foreign(path: Path) -> bool:
    """Such as what macOS keeps beside a container."""
    if not path.name.startswith("._"):
        return False
    with open_source(path) as file:
        return not records.is_container(file)


def _reached(starts: Iterable[Path], edges: dict[Path, list[Path]]) -> set[Path]:
    found = list(seen := set(starts))
    for path in found:
        new = set(edges.get(path, ())) - seen
        seen |= new
        found += new
    return seen
