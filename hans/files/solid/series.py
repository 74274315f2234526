"""A folder of compressed folders that borrow from each other, such as a run's checkpoints."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from hans.core.pending_file import sync_folder
from hans.files.io.suffixes import SOLID_MARK
from hans.files.solid.debts import Debts, containers_under, real
from hans.files.solid.listing import listed

_RECENT = 3  # folders, which are looked at along with all that they depend on


class Series(NamedTuple):
    """What the next folder may borrow from."""

    stored: list[Path]
    borrowers: dict[Path, int]
    takes_part: Callable[[str], bool]  # of a file, by its path in its folder


def open_series(root: Path, folders: list[Path], takes_part: Callable[[str], bool]) -> Series:
    """`folders` are those in `root` so far, the latest last. The caller holds the lock on `root`."""
    (root / SOLID_MARK).touch()
    sync_folder(root)
    files = [
        [path for path in listed(containers_under(folder)) if takes_part(path.relative_to(folder).as_posix())]
        for folder in map(real, folders)
        if folder.parent == real(root)
    ]
    debts = Debts(path for paths in files for path in paths)
    recent = debts.below(path for paths in files[-_RECENT:] for path in paths) - debts.broken()
    stored = [path for path in debts.containers if path in recent]
    return Series(stored, {path: len(debts.borrowers[path]) for path in stored}, takes_part)
