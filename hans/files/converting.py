"""A file or a folder to its result. What one file does not need is loaded late, for a quick start."""

import os
from pathlib import Path
from typing import Any

from hans.core.errors import HansError, ParameterError, missing
from hans.core.pending_file import is_path
from hans.files.io.urls import refuse_url
from hans.files.transfer import Action, Settings, Transfer


def convert(action: Action, src: Any, dst: Any, settings: Settings, *, remove_source: bool = False) -> None:
    if src is None or dst is None:
        raise missing("src" if src is None else "dst")
    refuse_url(dst)
    is_folder = is_path(src) and os.path.isdir(src)
    removal = None
    if remove_source:
        from hans.files.removing import Removal

        removal = Removal(src, dst, settings.base)
    if is_folder and not is_path(dst):
        raise ParameterError(f"{src} is a folder, so its destination must be a folder too")
    if not is_folder and is_path(dst) and os.fspath(dst).endswith(os.sep):
        raise ParameterError(f"{dst} names a folder, and a file needs a file's name")
    if is_folder:
        from hans.files.folders.writing import written_folder

        with written_folder(action, Path(src), Path(dst), settings) as plan:
            if removal and plan.left_out:
                raise HansError(f"{plan.left_out[0]} is not in the result, so {src} was kept")
            if removal:
                removal.run(plan.transfers(Path(dst)), settings)
    else:
        transfer = Transfer(action, src, dst)
        transfer.check_safe(settings)
        transfer.run(settings)
        if removal:
            removal.run([transfer], settings)
