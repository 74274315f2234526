"""hans verify."""

import argparse
from pathlib import Path
from typing import Any

from hans.cli.bases import open_inputs
from hans.cli.convert import files_of, input_of, total_size
from hans.cli.display import human, progress_bar, report
from hans.core.errors import CorruptDataError, HansError, UnsupportedFormatError
from hans.files.base import Base
from hans.files.batches import Options
from hans.files.damage import damaged_tensors
from hans.files.folders import restored_name
from hans.files.sources import open_source
from hans.files.unpacking import unpack


def run(arguments: argparse.Namespace, name: str) -> None:
    with open_inputs(arguments, input_of(name)) as (source, base):
        _verify(arguments, name, source, base)


def _verify(arguments: argparse.Namespace, name: str, source: Any, base: Base | None) -> None:
    everything = files_of(source)
    files = [file for file in everything if not isinstance(file, Path) or restored_name(file.name)]
    if not files:
        raise UnsupportedFormatError(f"{name} holds no compressed files")
    size, unchecked = 0, len(everything) - len(files)
    faults: list[HansError] = []
    damaged: list[str] = []
    with progress_bar(arguments, name, total_size(files)) as progress:
        for file in files:
            with open_source(file) as opened:
                try:
                    size += sum(
                        unpack(opened, lambda _: None, base, Options(arguments.threads, progress)).sizes
                    )
                except CorruptDataError as error:
                    names = damaged_tensors(opened, base, arguments.threads)
                    faults.append(CorruptDataError(f"{error}; {_finding(names, opened.size is None)}"))
                    damaged += names or []
                except HansError as error:
                    if len(files) == 1:
                        raise
                    faults.append(error)
    fields: dict[str, Any] = {
        "input": name,
        "intact": not faults,
        "files": len(files),
        "unchecked_files": unchecked,
        "damaged_tensors": damaged,
    }
    if arguments.json or not faults:
        summary = f"{name}: intact; {len(files)} compressed file(s) restore to {human(size)}"
        report(arguments, fields, summary + f"; {unchecked} other file(s) have no checksum" * bool(unchecked))
    if faults:
        raise type(faults[0])("; ".join(map(str, faults)))


def _finding(names: list[str] | None, is_pipe: bool) -> str:
    if names is None:
        return f"the damaged tensors cannot be named {'from a pipe' if is_pipe else 'without the index'}"
    return f"damaged tensors: {', '.join(names)}" if names else "every tensor can still be read"
