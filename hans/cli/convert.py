"""hans compress and hans decompress."""

import argparse
import os
import sys
import time
import warnings
from pathlib import Path
from typing import Any

from hans.cli.bases import open_inputs
from hans.cli.display import human, progress_bar, report, share
from hans.core.errors import ParameterError
from hans.core.pending_file import is_partial, is_path
from hans.files.container.batches import Options
from hans.files.container.records import SUFFIX
from hans.files.converting import convert
from hans.files.folders.names import is_litter, restored_name
from hans.files.hub.ids import is_hub_id
from hans.files.io.roots import roots_of
from hans.files.io.sources import name_of
from hans.files.io.urls import Url, is_url, shown
from hans.files.io.walk import identity, walk
from hans.files.transfer import Action, Settings


def input_of(name: str) -> Any:
    if name == "-" and sys.stdin.isatty():
        raise ParameterError("standard input is a terminal: name a file, or pipe one in")
    return sys.stdin.buffer if name == "-" else name


def files_of(source: Any) -> list[Any]:
    """The files to list or to measure, without what hans and macOS keep beside them."""
    if not _is_folder(source):
        return [source]
    from hans.files.folders.members import unfinished

    if error := unfinished(Path(source)):
        warnings.warn(str(error), stacklevel=2)
    files = (Path(source, file) for file in walk(Path(source)).files if not any(map(is_partial, file.parts)))
    return [file for file in files if not is_litter(file)]


def total_size(source: Any) -> int | None:
    """For the progress bar. A file with several names counts once."""
    if isinstance(source, Url):
        return source.opened.size if source.opened else None
    if not _is_folder(source):
        return os.path.getsize(source) if is_path(source) and os.path.isfile(source) else None
    paths = (Path(folder, name) for folder, _, names in os.walk(source) for name in names)
    return sum({identity(path): path.stat().st_size for path in paths if path.is_file()}.values())


def run(arguments: argparse.Namespace, name: str) -> None:
    is_compress = arguments.command == "compress"
    is_hub_model = is_compress and is_hub_id(name)
    if is_hub_model and arguments.rm:
        raise ParameterError(f"{name} is no local file, so --rm cannot remove it")
    target = _target(arguments, name.rpartition("/")[2] if is_hub_model else name)
    given, name = name, shown(name)
    start = time.perf_counter()
    with (
        open_inputs(arguments, input_of(given), target) as (source, opened),
        progress_bar(arguments, name, total_size(source)) as progress,
    ):
        settings = Settings(
            arguments.level if is_compress else "small",
            opened,
            arguments.force,
            None if is_compress else arguments.max_output_size,
            Options(arguments.threads, progress),
        )
        convert(
            Action.COMPRESS if is_compress else Action.DECOMPRESS,
            source,
            target,
            settings,
            remove_source=arguments.rm,
            solid=is_compress and arguments.solid,
        )
    read, written, seconds = settings.bytes_read, settings.bytes_written, time.perf_counter() - start
    fields = {"input": name, "output": name_of(target), "input_bytes": read, "output_bytes": written}
    skipped = f"; {settings.files_skipped} files were already there" if settings.files_skipped else ""
    sizes = f"{human(read)} -> {human(written)} ({share(written, read)})"
    if is_path(target):
        fields |= {"seconds": seconds, "files_skipped": settings.files_skipped}
        report(arguments, fields, f"{name} -> {target}: {sizes} in {seconds:.2f} s{skipped}")


def _is_folder(source: Any) -> bool:
    return is_path(source) and os.path.isdir(source)


def _target(arguments: argparse.Namespace, name: str) -> Any:
    if arguments.stdout or arguments.output == "-" or (name == "-" and arguments.output is None):
        if arguments.json:
            raise ParameterError("--json and the data cannot share standard output")
        if arguments.command == "compress" and sys.stdout.isatty() and not arguments.force:
            raise ParameterError("compressed data is not written to a terminal; use -o, or -f to insist")
        return sys.stdout.buffer
    if arguments.output is not None:
        return arguments.output
    if is_url(name):  # the result goes to the current folder
        last = Url(name).last_name
        if last in ("", ".", "..") or (arguments.command != "compress" and not restored_name(last)):
            raise ParameterError(f"{shown(name)} gives the result no name: name it with -o")
        name = last
    path = Path(name) if Path(name).name not in ("", "..") else Path(name).resolve()
    if arguments.command == "compress":
        return f"{path}{SUFFIX}"
    if (restored := restored_name(path.name)) is None:
        os.stat(name)  # that it is missing would be the better message
        if path.is_dir() and roots_of(path.resolve()):  # a member of an archive goes to the current folder
            return path.name
        raise ParameterError(f"{name} does not end in {SUFFIX}: name the result with -o")
    return str(path.with_name(restored))
