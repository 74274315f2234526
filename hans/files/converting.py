"""A file or a folder to its result, and the removal of the source."""

import os
from pathlib import Path
from typing import Any

from hans.core.errors import HansError, ParameterError, missing
from hans.core.pending_file import is_path
from hans.files.base import Base
from hans.files.folders.writing import remove_tree, transfer_folder
from hans.files.outputs import is_device
from hans.files.transfer import Action, Settings, Transfer
from hans.files.walk import walk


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
