"""Runs a command on each input, and turns errors into one line and an exit status."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from hans.cli.arguments import parse
from hans.cli.display import complain
from hans.core.errors import (
    CorruptDataError,
    HansError,
    MismatchError,
    ParameterError,
    UnsupportedFormatError,
)
from hans.files.io.urls import shown

# The module of each command that has no module of its own name. Only the chosen one is loaded.
MODULES = {"compress": "convert", "decompress": "convert"}
EXIT_STATUSES: dict[type[Exception], int] = {
    ParameterError: 2,
    UnsupportedFormatError: 5,  # first, since an unknown mode is both
    CorruptDataError: 3,
    MismatchError: 4,
    FileExistsError: 6,
}
OTHER_FAILURE = 1


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # the last collection would take a tenth of a short run
    try:
        arguments = parse(argv)
        inputs = arguments.inputs or ["-"]
        joins_outputs = getattr(arguments, "output", None) or (
            arguments.command == "compress" and arguments.stdout
        )
        if len(inputs) > 1 and joins_outputs:
            raise ParameterError(
                "-o and -c take one input; to compress several together, put them in a folder"
            )
    except ParameterError as error:
        complain(error)
        return EXIT_STATUSES[ParameterError]
    if sys.stdin is None or sys.stdout is None:
        complain("standard input or output is closed")
        return OTHER_FAILURE
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (signal.SIGTERM, signal.SIGHUP):  # unwind, so that partial files are removed
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        statuses = [_run(arguments, name) for name in inputs]
        sys.stdout.flush()
    except KeyboardInterrupt:
        complain("interrupted")
        return 128 + signal.SIGINT
    except OSError as error:  # in writing to standard output
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        complain(f"standard output: {error.strerror}")
        return OTHER_FAILURE
    return next(filter(None, statuses), 0)


def _run(arguments: argparse.Namespace, name: str) -> int:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if arguments.quiet else "always", UserWarning)
        warnings.showwarning = lambda message, *_, **__: complain(f"warning: {message}")
        try:
            module = import_module(f"hans.cli.{MODULES.get(arguments.command, arguments.command)}")
            return module.run(arguments, name) or 0
        except BrokenPipeError:
            raise
        except (HansError, OSError, MemoryError) as error:
            complain(_describe(error, shown(name)))
            return next(
                (status for kind, status in EXIT_STATUSES.items() if isinstance(error, kind)), OTHER_FAILURE
            )


def _describe(error: Exception, name: str) -> str:
    if isinstance(error, OSError) and not isinstance(error, HansError):
        advice = "; -f overwrites it" if isinstance(error, FileExistsError) else ""
        return f"{error.filename2 or error.filename or name}: {error.strerror or error}{advice}"
    message = str(error) or "out of memory"
    return message if name in message else f"{name}: {message}"
