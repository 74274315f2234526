"""Refuses a call that would destroy its own source or base."""

import os
from pathlib import Path
from typing import Any

from hans.core.errors import ParameterError
from hans.core.pending_file import is_path
from hans.files.base import Base


def check_safe(source: Any, target: Any, base: Base | None, is_compressing: bool) -> None:
    is_local = is_compressing and is_path(source)
    if is_local and base and base.depends_on(Path(source)):
        raise ParameterError(f"{source} is part of the base, and a delta against itself would hold nothing")
    if not is_path(target) or not os.path.exists(target):
        return
    if is_path(source) and os.path.samefile(source, target):
        raise ParameterError(f"{target} is the source itself")
    if base and base.holds(Path(target)):
        raise ParameterError(f"{target} is part of the base, which the result would need")
