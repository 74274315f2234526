"""Finds a name in a folder that a copy has respelt."""

import os
import unicodedata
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
