"""hans verify."""

import argparse
from pathlib import Path
from typing import Any

from hans.cli.convert import base_of, files_of, input_of, total_size
from hans.cli.display import human, progress_bar, report
from hans.core.errors import CorruptDataError, UnsupportedFormatError
from hans.files.base import Base
from hans.files.batches import Options
from hans.files.container import Container, new_buffer
from hans.files.folders import restored_name
from hans.files.records import MAX_PIECE
from hans.files.sources import Source, open_source
from hans.files.unpacking import unpack
from hans.files.whole_files import open_base


def run(arguments: argparse.Namespace, name: str) -> None:
    source = input_of(name)
    files = [file for file in files_of(source) if not isinstance(file, Path) or restored_name(file.name)]
    if not files:
        raise UnsupportedFormatError(f"{name} holds no compressed files")
    size, faults = 0, []
    damaged: list[str] = []
    with (
        open_base(base_of(arguments), arguments.threads) as base,
        progress_bar(arguments, name, total_size(files)) as progress,
    ):
        for file in files:
            with open_source(file) as opened:
                try:
                    size += sum(
                        unpack(opened, lambda _: None, base, Options(arguments.threads, progress)).sizes
                    )
                except CorruptDataError as error:
                    names = _damaged_tensors(opened, base, arguments.threads)
                    faults.append(f"{error}; damaged tensors: {', '.join(names)}" if names else str(error))
                    damaged += names
    fields: dict[str, Any] = {
        "input": name,
        "intact": not faults,
        "files": len(files),
        "damaged_tensors": damaged,
    }
    if arguments.json or not faults:
        report(arguments, fields, f"{name}: intact; {len(files)} compressed file(s) restore to {human(size)}")
    if faults:
        raise CorruptDataError("; ".join(faults))


def _damaged_tensors(file: Source, base: Base | None, threads: int | None) -> list[str]:
    if file.size is None:
        return []
    try:
        container = Container(file, base, threads)
    except CorruptDataError:
        return []
    buffer, names = new_buffer(4 * MAX_PIECE), []
    for tensor in container.contents.tensors:
        try:
            for offset in range(tensor.offset, tensor.end, len(buffer)):
                container.fill(offset, buffer[: tensor.end - offset])
        except CorruptDataError:
            names.append(tensor.name)
    return names
