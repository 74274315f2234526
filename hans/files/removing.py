"""Removes a source, once its result has been read back, and if it has not changed meanwhile."""

import os
import stat
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hans.core.errors import HansError, ParameterError
from hans.core.pending_file import PARTIAL_SUFFIX, is_path
from hans.files.container.base import Base
from hans.files.folders.claiming import discard
from hans.files.io.outputs import is_device
from hans.files.io.walk import stamp
from hans.files.transfer import Settings, Transfer


class Removal:
    """Made before the source is read, so that whatever happens to it later is noticed."""

    def __init__(self, source: Any, target: Any, base: Base | None) -> None:
        if not is_path(source) or not is_path(target) or is_device(Path(source)) or is_device(Path(target)):
            raise ParameterError(
                "the source is removed only when both it and the result are files or folders"
            )
        self._name, path = os.fspath(source), Path(source)
        self._path = path if path.is_symlink() else path.resolve()
        self._before = _describe(self._path)
        for file in (self._path / name for name in _entries(self._path, through_links=True)):
            if base and file.is_file() and base.holds(file):
                raise ParameterError(f"{file} is part of the base, which the result would need")

    def run(self, transfers: list[Transfer], settings: Settings) -> None:
        stamps = [stamp(transfer.source) for transfer in transfers]
        for transfer in transfers:
            if not transfer.is_done(settings):
                raise HansError(
                    f"{transfer.target} does not match {transfer.source}, which was therefore kept"
                )
        if stamps != [stamp(transfer.source) for transfer in transfers]:
            raise self._changed()
        if settings.base:
            settings.base.check_unchanged()
        shortfall = _shortfall(self._path)
        # In one step, so that no part of a model is left under its name, and no later save is caught.
        hidden = self._path.with_name(f".{self._path.name[:48]}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}")
        self._path.rename(hidden)
        try:
            if _describe(hidden) != self._before:
                raise self._changed()
        except BaseException:
            if not os.path.lexists(self._path):
                hidden.rename(self._path)
            raise
        discard(hidden)
        if shortfall:
            warnings.warn(f"removing {self._name} freed {shortfall}", stacklevel=2)

    def _changed(self) -> HansError:
        return HansError(f"{self._name} changed while it was being verified, so nothing was removed")


def _entries(root: Path, through_links: bool = False) -> Iterator[Path]:
    """Relative paths, the root's own first. No link within it is entered."""
    yield Path()
    if through_links or not root.is_symlink():
        for folder, folders, files in os.walk(root):
            yield from (Path(folder, name).relative_to(root) for name in folders + files)


def _describe(root: Path) -> dict[Path, tuple[int, ...]]:
    statuses = {name: (root / name).lstat() for name in _entries(root)}
    return {
        name: () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
        for name, status in statuses.items()
    }


def _shortfall(root: Path) -> str | None:
    """How much removing it frees, in words, if most of its data has other names that stay."""
    sizes: dict[tuple[int, int], int] = {}
    names_left: Counter[tuple[int, int]] = Counter()
    own = {(root / name) for name in _entries(root) if not (root / name).is_symlink()}
    folders = [root] + [root / name for name in _entries(root) if (root / name).is_symlink()]
    for path in {top / name for top in folders for name in _entries(top, through_links=True)}:
        if path.is_file():
            status = path.stat()
            key = status.st_dev, status.st_ino
            if key not in sizes:
                sizes[key], names_left[key] = status.st_size, status.st_nlink
            names_left[key] -= path in own
    total, freed = sum(sizes.values()), sum(size for key, size in sizes.items() if names_left[key] <= 0)
    if 2 * freed >= total:
        return None
    amount = f"only {freed} of its {total} bytes" if freed else "nothing"
    return f"{amount}: a link was removed, and the data is still on disk under another name"
