"""Finds a name in a folder that a copy has respelt."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path


def folded(name: str) -> str:
    """The same for all spellings of a name: some file systems change its case, or decompose its accents."""
    return unicodedata.normalize("NFD", name).casefold()


def find_entry(folder: Path, name: str) -> Path | None:
    """The entry at the relative path `name`, in that spelling or else in another."""
    for part in Path(name).parts:
        if not os.path.lexists(folder / part):
            try:
                part = min(entry for entry in os.listdir(folder) if folded(entry) == folded(part))
            except (ValueError, FileNotFoundError, NotADirectoryError, PermissionError):
                return None
        folder /= part
    return folder


def as_on_disk(folder: Path, path: Path) -> Path:
    """`path` as a walk of `folder` spells it. A file system may open it in other spellings too."""
    for part in path.relative_to(folder).parts:
        with suppress(OSError, ValueError):
            if part not in (entries := os.listdir(folder)):
                part = min(entry for entry in entries if folded(entry) == folded(part))
        folder /= part
    return folder
