"""What lies under a path or a caller's file object."""

import io
import os
import stat
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

from hans.core.pending_file import is_path

# Wrappers that pass bytes and positions through unchanged, and the attribute that holds their file.
_TRANSPARENT = {
    "tempfile._TemporaryFileWrapper": "file",
    "tempfile.SpooledTemporaryFile": "_file",
    "fsspec.implementations.local.LocalFileOpener": "f",
}
_MAX_WRAPPERS = 8


def unwrapped(file: Any) -> Any:
    while attribute := _TRANSPARENT.get(f"{type(file).__module__}.{type(file).__name__}"):
        file = getattr(file, attribute)
    return file


def is_plain_file(file: Any) -> bool:
    """Whether reading its descriptor gives what reading it would. A subclass, or gzip, may give otherwise."""
    raw = file.raw if type(file) in (io.BufferedReader, io.BufferedRandom) else file
    return type(raw) is io.FileIO and raw.readable() and stat.S_ISREG(os.fstat(raw.fileno()).st_mode)


def identities(file: Any) -> set[Hashable]:
    """Two paths or file objects share one of these if writing to one could change the other."""
    if is_path(file):
        with suppress(OSError):
            status = os.stat(file)
            return {(status.st_dev, status.st_ino)}
        return set()
    found: set[Hashable] = set()
    layer = {id(file): file} if _is_file(file) else {}
    for _ in range(_MAX_WRAPPERS):
        below: dict[int, Any] = {}
        for wrapper in layer.values():
            inner = _wrapped_by(wrapper)
            found |= _own_identities(wrapper, is_innermost=not inner)
            below |= {id(each): each for each in inner}
        layer = below
    return found


def _is_file(thing: Any) -> bool:
    return not isinstance(thing, type) and (hasattr(thing, "read") or hasattr(thing, "write"))


def _wrapped_by(file: Any) -> list[Any]:
    """Archive members, and most wrappers written by hand, have no descriptor to ask for."""
    if isinstance(file, io.BufferedReader | io.BufferedWriter | io.BufferedRandom):
        return [file.raw]
    held = list(getattr(file, "__dict__", {}).values())
    return [each for each in held if _is_file(each) and not isinstance(each, io.TextIOBase)]


def _own_identities(file: Any, is_innermost: bool) -> set[Hashable]:
    found: set[Hashable] = set()
    with suppress(AttributeError):  # fsspec's files
        found.add((type(file.fs).__name__, file.fs._fs_token, str(file.path)))
    if not is_innermost:  # asking a spooled file for its descriptor would move it to disk
        return found
    try:
        status = os.fstat(file.fileno())
    except (AttributeError, OSError, TypeError, ValueError):
        return found | {id(file)} if isinstance(file, io.BytesIO) else found
    # One terminal or socket may well be both input and output.
    is_storage = stat.S_ISREG(status.st_mode) or stat.S_ISBLK(status.st_mode)
    return found | {(status.st_dev, status.st_ino)} if is_storage else found
