"""Finds and reads the files of a solid archive that a container borrows from.

Nothing identifies a lender but its name. The borrower's checksums tell whether it gave the right bytes.
"""

import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hans.core.casting import can_cast, read_cast
from hans.core.errors import CorruptDataError, HansError, MismatchError, UnsupportedFormatError
from hans.files.container import records
from hans.files.container.base_file import BaseFile
from hans.files.container.in_place import Container
from hans.files.container.loans import Spot, parse_key
from hans.files.io.roots import roots_of
from hans.files.io.sources import Source
from hans.files.io.spelling import find_entry
from hans.files.io.suffixes import MANIFEST, SOLID_MARK

MAX_HOPS = 16  # from lender to lender, for one byte
MAX_READS = 256  # of further lenders, for one read of a lender
_MAX_OPEN = 32


class _Trail(threading.local):
    """A lender is decoded on the thread that asks for it."""

    hops = reads = 0


class _Explained(CorruptDataError):
    """It names the link that is broken, so the links above it add nothing but their first."""


_trail = _Trail()


class Shelf:
    """Open containers. Each is opened once, however many borrow from it."""

    def __init__(self) -> None:
        self._containers: dict[Path, Container] = {}

    def open(self, path: Path) -> Container:
        if container := self._containers.get(path):
            return container
        file = BaseFile(path)
        try:
            file.is_watched = False
            container = Container(file, Lenders(file, self), 1)
            if container.needs_base:
                raise CorruptDataError(f"{path} is a delta against a base outside the archive")
        except BaseException:
            file.close()
            raise
        if not self.has_room and not file.is_remote:
            file.let_go()
        if (kept := self._containers.setdefault(path, container)) is not container:
            file.close()  # another thread was quicker
        return kept

    @property
    def has_room(self) -> bool:
        return len(self._containers) < _MAX_OPEN

    def hold(self, lenders: "Lenders", names: Iterable[str]) -> None:
        """Opens them and theirs now, so that a reader keeps them if they are removed meanwhile."""
        queue = [(lenders, name) for name in names][:_MAX_OPEN]
        for borrower, name in queue:
            with suppress(HansError, OSError):  # it is for the reads that need it to say so
                if self.has_room and borrower.locate(name) not in self._containers:
                    container = self.open(borrower.locate(name))
                    if isinstance(own := container.base, Lenders):
                        queue += ((own, each) for each in container.lenders[:_MAX_OPEN])

    def forget(self, path: Path) -> None:
        if container := self._containers.pop(path, None):
            container.close()

    def close(self) -> None:
        for path in list(self._containers):
            self.forget(path)


class Lenders:
    """Those of one file."""

    def __init__(self, file: Source, shelf: Shelf) -> None:
        self._name, self._path, self._shelf = file.name, starting_point(file), shelf
        self._paths: dict[str, Path] = {}
        self.listed: frozenset[str] | None = None  # by the index, once that has been read

    def locate(self, name: str) -> Path:
        if name not in self._paths:
            if self._path is None:
                raise MismatchError(
                    f"{self._name} needs {name}, from its solid archive: name it by its path in the archive."
                    " From a URL, restore the whole archive"
                )
            self._paths[name] = find_lender(self._path, name)
        return self._paths[name]

    def spot_of(self, key: str) -> Spot:
        if not (spot := parse_key(key)) or (self.listed is not None and spot.lender not in self.listed):
            raise CorruptDataError(f"{self._name} has a record that names none of its lenders")
        return spot

    def read_into(self, name: str, offset: int, buffer: memoryview) -> None:
        spot = self.spot_of(name)
        _trail.reads = _trail.reads + 1 if _trail.hops else 0
        if _trail.hops >= MAX_HOPS or _trail.reads > MAX_READS:
            raise _Explained("the archive's files depend on each other in a circle, or past a limit")
        _trail.hops += 1
        try:
            read_spot(self._shelf.open(self.locate(spot.lender)), spot, offset, buffer)
        except UnsupportedFormatError:
            raise
        except (CorruptDataError, MismatchError) as error:
            is_first = _trail.hops == 1
            if self._path is None or (isinstance(error, _Explained) and not is_first):
                raise
            kind = CorruptDataError if is_first else _Explained
            raise kind(f"{self._name} depends on {spot.lender}: {error}") from None
        finally:
            _trail.hops -= 1


def open_lenders(file: Source, names: Iterable[str] = ()) -> Lenders:
    """They are closed along with `file`."""
    lenders = Lenders(file, shelf := Shelf())
    file.also_close(shelf.close)
    shelf.hold(lenders, names)
    return lenders


def starting_point(file: Source) -> Path | None:
    """The path from which its lenders are sought. A member that was named by its own URL has none."""
    return None if file.is_remote and file.path and not roots_of(file.path) else file.path


def find_lender(borrower: Path, name: str) -> Path:
    """A folder of links, as in the Hub's cache, is the one place where a lender may be a link that leaves."""
    real = Path(os.path.realpath(borrower))
    roots = list(dict.fromkeys([*roots_of(borrower), *roots_of(real)]))
    if not roots:
        raise CorruptDataError(
            f"{borrower} is in no solid archive: put it back, or restore it from there. If the archive has"
            f" lost its {MANIFEST}, put an empty {SOLID_MARK} in its place"
        )
    for root in roots:
        if (path := find_entry(root, name)) and os.path.isfile(path):
            if real.is_relative_to(root) and not Path(os.path.realpath(path)).is_relative_to(root):
                raise CorruptDataError(f"that is a link, which leads out of {root}")
            return path
    raise CorruptDataError(f"that file is missing from {roots[-1]}")


def read_spot(original: Source, spot: Spot, offset: int, buffer: memoryview) -> None:
    """`offset` counts bytes from the spot on, after any cast."""

    def read(at: int, part: memoryview) -> None:
        original.fill(spot.offset + at, part)

    if spot.cast and not can_cast(*spot.cast):
        raise records.unknown(original.name, f"values that are lent as {spot.cast[1]}, from {spot.cast[0]}")
    (partial(read_cast, read, *spot.cast) if spot.cast else read)(offset, buffer)
