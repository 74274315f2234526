"""Refuses a call that knows nothing of solid archives, and would break one."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hans.core.errors import HansError, ParameterError
from hans.core.pending_file import is_path
from hans.files.container import records
from hans.files.io.roots import roots_of
from hans.files.io.sources import open_source
from hans.files.io.spelling import as_on_disk
from hans.files.io.suffixes import MANIFEST

if TYPE_CHECKING:
    from hans.files.solid.debts import Debts


def check_lend_nothing(locations: Iterable[Any]) -> None:
    """For files or folders that are about to be replaced or deleted."""
    going: dict[Path, list[Path]] = {}
    for path in map(Path, filter(is_path, locations)):
        if os.path.exists(path) and not path.is_symlink() and (roots := roots_of(path := path.resolve())):
            going.setdefault(roots[-1], []).append(as_on_disk(roots[-1], path))
    for root, paths in going.items():
        debts = _debts_in(root)
        for borrower in (each for each in debts.containers if not _is_within(each, paths)):
            if error := debts.unreadable.get(borrower):
                raise type(error)(f"{error}, so it is not known whether it depends on {paths[0]}")
            for lender in (each for each in debts.lenders[borrower] if _is_within(each, paths)):
                raise ParameterError(
                    f"{borrower} depends on {lender}, and would be lost with it:"
                    " `hans remove` takes a member out of a solid archive"
                )


def check_borrows_nothing(location: Any) -> None:
    """For what is about to be packed as the bytes that it is, and so to leave its archive."""
    if not is_path(location) or not os.path.exists(location):
        return
    path = Path(location).resolve()
    for root in roots_of(path)[-1:]:
        for borrower, lenders in _debts_in(root).lenders.items():
            if borrower.is_relative_to(path) and not all(each.is_relative_to(path) for each in lenders):
                raise ParameterError(
                    f"{borrower} is compressed already, and is of no use without {root}: restore it first"
                )


def check_may_be_root(folder: Path) -> None:
    """For a folder that is about to get a manifest, from where its files would then look for each other."""
    if not os.path.isdir(folder) or os.path.isfile(folder / MANIFEST):
        return
    folder = folder.resolve()
    for root in roots_of(folder / "_")[-1:]:
        debts = _debts_in(root)
        if any(path.is_relative_to(folder) for path in [*debts.containers, *debts.borrowers]):
            raise ParameterError(
                f"{folder} holds files of the solid archive {root}, and cannot be a compressed folder of its"
                " own: `hans compress --solid` adds to an archive, and `hans remove` takes a member out"
            )


def _is_within(path: Path, places: list[Path]) -> bool:
    return any(map(path.is_relative_to, places))


def _debts_in(root: Path) -> "Debts":
    """Of the containers that borrow. Most compressed folders have none, and may have files of any state."""
    from hans.files.solid.debts import Debts, containers_under  # few calls come this far

    return Debts(filter(_borrows, containers_under(root)))


def _borrows(path: Path) -> bool:
    with suppress(HansError, OSError), open_source(path) as file:
        return bool(records.read_flags(file) & records.HAS_LENDERS)
    return False
