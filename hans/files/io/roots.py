"""The folders from which a file of a solid archive names the others."""

import os
from pathlib import Path

from hans.files.io.suffixes import MANIFEST, SOLID_MARK


def roots_of(path: Path) -> list[Path]:
    """The compressed folder that holds `path`, and then the marked one that holds that. Either may be absent.

    If `path` is a link, it is where the link lies that counts.
    """
    for folder in (Path(os.path.realpath(path.parent)) / "_").parents:
        if is_marked_solid(folder):
            return [folder]
        if os.path.isfile(folder / MANIFEST):
            return [folder, folder.parent] if is_marked_solid(folder.parent) else [folder]
    return []


def is_marked_solid(folder: Path) -> bool:
    """A compressed folder that merely holds a copy of a mark is not."""
    return os.path.isfile(folder / SOLID_MARK) and not os.path.lexists(folder / MANIFEST)
