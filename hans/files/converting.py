"""A file or a folder to its result. What one file does not need is loaded late, for a quick start."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hans.core.errors import HansError, ParameterError, missing
from hans.core.pending_file import is_path
from hans.files.io.sources import name_of
from hans.files.io.urls import refuse_url
from hans.files.solid.guards import check_borrows_nothing, check_lend_nothing, check_may_be_root
from hans.files.transfer import Action, Settings, Transfer

if TYPE_CHECKING:
    from hans.files.folders.plan import Plan
    from hans.files.solid.series import Series


def convert(
    action: Action,
    src: Any,
    dst: Any,
    settings: Settings,
    *,
    remove_source: bool = False,
    solid: "bool | Series" = False,
) -> None:
    if src is None or dst is None:
        raise missing("src" if src is None else "dst")
    refuse_url(dst)
    is_folder = is_path(src) and os.path.isdir(src)
    if solid and not is_folder:
        raise ParameterError(f"{name_of(src)} is no folder: a solid archive is made of a folder of models")
    check_lend_nothing([src] * remove_source + [dst] * (settings.overwrite and not is_folder))
    if action is Action.COMPRESS and remove_source:
        check_borrows_nothing(src)
    if action is Action.COMPRESS and is_folder and is_path(dst):
        check_may_be_root(Path(dst))
    removal = None
    if remove_source:
        from hans.files.removing import Removal

        removal = Removal(src, dst, settings.base)
    if is_folder and not is_path(dst):
        raise ParameterError(f"{src} is a folder, so its destination must be a folder too")
    if not is_folder and is_path(dst) and os.fspath(dst).endswith(os.sep):
        raise ParameterError(f"{dst} names a folder, and a file needs a file's name")
    if is_folder:
        with _written(action, Path(src), Path(dst), settings, solid) as plan:
            if removal and plan.left_out:
                raise HansError(f"{plan.left_out[0]} is not in the result, so {src} was kept")
            if removal:
                check_lend_nothing([src] * bool(solid))  # it may lie in the archive, and have come to lend
                removal.run(plan.transfers(Path(dst)), settings)
    else:
        transfer = Transfer(action, src, dst)
        transfer.check_safe(settings)
        transfer.run(settings)
        if removal:
            removal.run([transfer], settings)


def _written(
    action: Action, src: Path, dst: Path, settings: Settings, solid: "bool | Series"
) -> AbstractContextManager["Plan"]:
    if solid:
        from hans.files.solid.adding import written_archive

        return written_archive(src, dst, settings, None if solid is True else solid)
    from hans.files.folders.writing import written_folder

    return written_folder(action, src, dst, settings, check_lend_nothing)
