"""compress_file and decompress_file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hans.codec.round_trip import is_thorough
from hans.core.errors import HansError, ParameterError, missing
from hans.core.pending_file import is_path
from hans.core.pool import thread_count
from hans.core.results import check_output_size
from hans.files.base import Base
from hans.files.batches import Options
from hans.files.folders import remove_tree, transfer_folder
from hans.files.outputs import is_device
from hans.files.sources import PathOrFile
from hans.files.transfer import Action, Settings, Transfer
from hans.files.walk import walk


def compress_file(
    src: PathOrFile,
    dst: PathOrFile,
    *,
    level: str = "small",
    base: PathOrFile | None = None,
    overwrite: bool = False,
    threads: int | None = None,
) -> None:
    """Compress a file or a folder, so that `decompress_file` restores it byte for byte.

    `src` and `dst` are paths or binary file objects, pipes included. `base` is an earlier version of the
    model, as a file or a folder, plain or compressed; restoring then needs it too. A path gets its file
    complete or not at all. A truncated model or a Git LFS pointer is compressed with a warning.
    """
    with open_base(base, threads) as opened:
        convert(
            Action.COMPRESS, src, dst, Settings(is_thorough(level), opened, overwrite, None, Options(threads))
        )


def decompress_file(
    src: PathOrFile,
    dst: PathOrFile,
    *,
    base: PathOrFile | None = None,
    overwrite: bool = False,
    threads: int | None = None,
    max_output_size: int | None = None,
) -> None:
    """Restore a file or a folder that `compress_file` or `save_file` wrote, checking every byte."""
    check_output_size(0, max_output_size)
    with open_base(base, threads) as opened:
        convert(
            Action.DECOMPRESS, src, dst, Settings(True, opened, overwrite, max_output_size, Options(threads))
        )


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


def convert(action: Action, src: Any, dst: Any, settings: Settings, *, remove_source: bool = False) -> None:
    if src is None or dst is None:
        raise missing("src" if src is None else "dst")
    is_folder, tree = is_path(src) and os.path.isdir(src), None
    if remove_source:
        _check_removable(src, dst, is_folder, settings.base)
    if is_folder and not is_path(dst):
        raise ParameterError(f"{src} is a folder, so its destination must be a folder too")
    if not is_folder and is_path(dst) and os.fspath(dst).endswith(os.sep):
        raise ParameterError(f"{dst} names a folder, and a file needs a file's name")
    if is_folder:
        tree, transfers = transfer_folder(action, Path(src), Path(dst), settings)
    else:
        transfers = [Transfer(action, src, dst)]
        transfers[0].check_safe(settings)
        transfers[0].run(settings)
    if remove_source:
        stamps = [_stamp(transfer.source) for transfer in transfers]
        for transfer in transfers:
            if not transfer.is_done(settings):
                raise HansError(
                    f"{transfer.target} does not match {transfer.source}, which was therefore kept"
                )
        for transfer, stamp in zip(transfers, stamps, strict=True):
            if _stamp(transfer.source) != stamp:
                raise HansError(
                    f"{transfer.source} changed while it was being verified, so nothing was removed"
                )
        remove_tree(Path(src), tree) if tree else os.unlink(src)


def _stamp(path: Any) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


def _check_removable(src: Any, dst: Any, is_folder: bool, base: Base | None) -> None:
    if not is_path(src) or not is_path(dst) or is_device(Path(src)) or is_device(Path(dst)):
        raise ParameterError("the source is removed only when both it and the result are files or folders")
    for file in [Path(src, name) for name in walk(Path(src)).files] if is_folder else [Path(src)]:
        if base and base.holds(file):
            raise ParameterError(f"{file} is part of the base, which the result would need")
