"""What a name in a folder means, however the folder was copied."""

import os
from pathlib import Path

from hans.files.container.records import SUFFIX, is_container
from hans.files.io.sources import open_source
from hans.files.io.spelling import find_entry as find_entry
from hans.files.io.spelling import folded as folded
from hans.files.io.suffixes import MANIFEST as MANIFEST
from hans.files.io.suffixes import WEIGHT_SUFFIXES as WEIGHT_SUFFIXES

UNFINISHED = "hans-unfinished.txt"

_APPLE_DOUBLE_MAGIC = b"\0\x05\x16\x07"


def restored_name(name: str) -> str | None:
    stem = name[: -len(SUFFIX)]
    return stem if name[len(stem) :].lower() == SUFFIX and stem not in ("", ".", "..") else None


def has_weight_suffix(name: str) -> bool:
    return name.lower().endswith(WEIGHT_SUFFIXES)


def has_litter_name(name: str) -> bool:
    return name.startswith("._") or name.lower() == ".ds_store"


def is_litter(file: Path) -> bool:
    """Whether macOS left this file, to hold the Finder's settings or the attributes of another file."""
    if not has_litter_name(file.name) or not file.is_file():
        return False
    if not file.name.startswith("._"):
        return True
    with open_source(file) as source:
        describes_another = file.name != "._" and os.path.lexists(file.parent / file.name[2:])
        return source.read(0, 4) == _APPLE_DOUBLE_MAGIC or (describes_another and not is_container(source))
