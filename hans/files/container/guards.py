"""Refuses a call that would destroy its own source or base, or would not do what it seems to."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hans.codec import KINDS
from hans.core.errors import ParameterError
from hans.core.pending_file import is_path
from hans.files.container import records
from hans.files.container.base import Base
from hans.files.container.index import find_hint
from hans.files.formats.contents import Contents
from hans.files.io.file_objects import identities
from hans.files.io.sources import Source, name_of

_COMPRESSORS = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zXZ\0": "xz",
    b"\x04\x22\x4d\x18": "lz4",
    b"7z\xbc\xaf\x27\x1c": "7-Zip",
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
    **dict.fromkeys(KINDS, "hans"),
}


def check_safe(source: Any, target: Any, base: Base | None, is_compressing: bool) -> None:
    """Each may be a path or a file object: it is the files under them that are compared."""
    if is_compressing and base and base.depends_on(source):
        raise ParameterError(
            f"{name_of(source)} is part of the base, and a delta against itself would hold nothing"
        )
    if not identities(target).isdisjoint(identities(source)):
        raise ParameterError(f"{name_of(target)} is the source itself")
    if base and base.holds(target):
        raise ParameterError(f"{name_of(target)} is part of the base, which the result would need")


def check_is_a_copy(tensors: Mapping[str, Any], base: Base | None) -> None:
    """A state_dict shares its model's memory, and so follows it through training."""
    if not base or base.mapping is None:
        return
    from hans.files.container.base_mapping import shared_bytes  # the command has no use for it

    shared, total = shared_bytes(tensors, base.mapping)
    problem = (
        "the base shares its memory with the tensors that are saved, so the delta could not be restored once"
        " they change: copy the base first, as copy.deepcopy does"
    )
    if shared == total > 0:
        raise ParameterError(problem)
    if 100 * shared > 99 * total:  # the rest may be buffers that were replaced, or all that is being trained
        warnings.warn(problem, stacklevel=3)


def check_replaceable(folder: Any, base: Base | None) -> None:
    """Refuses to replace a folder that holds any of the base, or a link by which the base is reached."""
    if not base or not is_path(folder):
        return
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if base.holds(path):
                raise ParameterError(f"{path} is part of the base, which the result would need")


def check_input(source: Source, contents: Contents, base: Base | None) -> None:
    """Compressed input is stored as the bytes that it is, which is seldom what was meant."""
    if base:
        check_is_no_delta(source)
    start = b"" if contents.tensors else source.read(0, 16)
    if tool := next((tool for magic, tool in _COMPRESSORS.items() if start.startswith(magic)), None):
        warnings.warn(
            f"{source.name} is already compressed, by {tool}, so it will hardly shrink, and restoring gives"
            " it back still compressed",
            stacklevel=2,
        )


def check_is_no_delta(source: Source) -> None:
    if records.is_delta(source):
        hint = find_hint(source)
        raise ParameterError(
            f"{source.name} is a delta, and would still need its old base{f', {hint}' if hint else ''}."
            " To move it to a new base, give the old one too: --old-base, or old_base= in Python"
        )
