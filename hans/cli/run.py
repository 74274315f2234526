"""hans run: a command, with the original file or folder in place of {}."""

import argparse
import shutil
from contextlib import ExitStack

from hans.cli.bases import open_inputs
from hans.cli.child import NOT_FOUND, end_like, execute
from hans.cli.convert import input_of, total_size
from hans.cli.display import complain, progress_bar
from hans.files.container.batches import Options
from hans.files.restoring import restore
from hans.files.room import Room
from hans.files.transfer import Settings

PLACEHOLDER = "{}"


def run(arguments: argparse.Namespace, name: str) -> int:
    program = arguments.words[0]
    if "/" not in program and PLACEHOLDER not in program and not shutil.which(program):  # before the wait
        complain(f"{program}: command not found")
        return NOT_FOUND
    with Room(arguments.dir) as room:
        with ExitStack() as reading:
            source, base = reading.enter_context(open_inputs(arguments, input_of(name)))
            progress = reading.enter_context(progress_bar(arguments, name, total_size(source)))
            path = restore(room, source, Settings(base=base, options=Options(arguments.threads, progress)))
        status = execute([word.replace(PLACEHOLDER, str(path)) for word in arguments.words])
    return end_like(status)
