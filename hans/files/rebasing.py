"""Moves a delta to another base, or to none, by way of its original."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hans.core.errors import ParameterError, missing
from hans.core.pending_file import PARTIAL_SUFFIX, is_path, refuse_existing
from hans.files.container import records
from hans.files.container.base import Base
from hans.files.container.batches import Options
from hans.files.container.guards import check_is_no_delta, check_replaceable, check_safe
from hans.files.converting import convert
from hans.files.io.sources import name_of, open_source
from hans.files.io.walk import walk
from hans.files.transfer import Action, Settings


@contextmanager
def original_of(
    src: Any, dst: Any, base: Base | None, old_base: Base | None, overwrite: bool, options: Options
) -> Iterator[Any]:
    """What to compress: `src` itself or, given its old base, a temporary copy of what it restores to."""
    is_folder = is_path(src) and os.path.isdir(src)
    if old_base is None:
        for member in _members(src) if base and is_folder else ():  # before anything is written
            with open_source(member) as source:
                if records.is_delta(source):
                    check_safe(member, None, base, is_compressing=True)
                    check_is_no_delta(source)
        yield src
        return
    if src is None or dst is None:
        raise missing("src" if src is None else "dst")
    for each in (base, old_base):
        check_safe(src, dst, each, is_compressing=False)
        check_replaceable(dst, each)
    if is_folder:
        _check_folders(Path(src), dst)
    for member in _members(src) if is_folder else [src]:  # a delta can be a link of the new base
        if base and base.earlier:
            check_safe(member, None, base, is_compressing=True)
    # Beside the result, since a model is often too large for the system's temporary folder.
    is_stored = is_path(dst) and (os.path.isfile(dst) or os.path.isdir(dst) or not os.path.exists(dst))
    if is_stored and not is_folder and not overwrite:
        refuse_existing(Path(dst))
    beside = Path(dst).resolve().parent if is_stored else None
    import tempfile  # slow to load, and seldom needed

    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".rebase.", beside) as room:
        original = Path(room, "original")
        convert(Action.DECOMPRESS, src, original, Settings("small", old_base, False, None, options))
        yield original


def _members(folder: Any) -> list[Path]:
    return [Path(folder, name) for name in walk(Path(folder)).files]


def _check_folders(src: Path, dst: Any) -> None:
    if not is_path(dst):
        raise ParameterError(f"{src} is a folder, so its destination must be a folder too")
    if Path(dst).resolve().is_relative_to(src.resolve()) or src.resolve().is_relative_to(Path(dst).resolve()):
        raise ParameterError(f"one of {name_of(dst)} and the source, {src}, lies within the other")
    for member in _members(src):
        with open_source(member) as source:
            if records.is_container(source):
                return
    raise ParameterError(f"{src} holds no compressed files, so it has no old base")
