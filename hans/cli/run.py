"""hans run: a command, with the original file or folder in place of {}."""

import argparse
import shutil
import warnings
from pathlib import Path

from hans.cli.bases import open_inputs
from hans.cli.child import NOT_FOUND, end_like, execute
from hans.cli.convert import input_of, total_size
from hans.cli.display import complain, progress_bar
from hans.core.errors import ParameterError
from hans.files.container.batches import Options
from hans.files.hub.ids import on_hub
from hans.files.io.urls import shown
from hans.files.restoring import restore
from hans.files.room import Room
from hans.files.transfer import Settings

PLACEHOLDER = "{}"


def run(arguments: argparse.Namespace, name: str) -> int:
    program = arguments.words[0]
    if "/" not in program and PLACEHOLDER not in program and not shutil.which(program):  # before the wait
        complain(f"{program}: command not found")
        return NOT_FOUND
    if not on_hub(name) and not any(PLACEHOLDER in word for word in arguments.words):
        warnings.warn(
            f"the command has no {PLACEHOLDER}, so it is not told where the files are", stacklevel=2
        )
    with Room(arguments.dir) as room:
        path, environment = (_cached_model if on_hub(name) else _original)(arguments, name, room)
        status = execute([word.replace(PLACEHOLDER, str(path)) for word in arguments.words], environment)
    return end_like(status)


def _original(arguments: argparse.Namespace, name: str, room: Room) -> tuple[Path, dict[str, str] | None]:
    with (
        open_inputs(arguments, input_of(name)) as (source, base),
        progress_bar(arguments, shown(name), total_size(source)) as progress,
    ):
        return restore(room, source, Settings(base=base, options=Options(arguments.threads, progress))), None


def _cached_model(arguments: argparse.Namespace, name: str, room: Room) -> tuple[Path, dict[str, str] | None]:
    from hans.cli.cache_view import CacheView

    if arguments.base:
        raise ParameterError(f"{name} is no file, and a model in the cache takes no --base")
    view = CacheView(name, arguments.cache_dir)
    with progress_bar(arguments, name, view.stored_size) as progress:
        return view.build(room, Settings(options=Options(arguments.threads, progress)))
