"""The command line's grammar."""

import argparse
import json
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from hans._version import __version__
from hans.codec import LEVELS
from hans.core.errors import ParameterError

_BASE = "the earlier model that a delta is against; repeat it for a chain, the oldest first"
_OLD_BASE = "the input is a delta against this, or this chain: move it to --base"
_RUN = "run a command, with the restored file or folder in place of {}"
_CACHE = "compress, restore or list the models in the Hugging Face cache"
_REMOVE = "take members out of a solid archive, and keep those that depend on them"
_RUN_USAGE = "hans run [options] PATH -- COMMAND ..."


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ParameterError(f"{message} (see `{self.prog} --help`)")


def _threads(text: str) -> int | None:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of threads, not {text!r}")
    return int(text) or None


def _size(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+) ?(?:([KMGT])i?)?B?", text, re.IGNORECASE)):
        raise argparse.ArgumentTypeError(f"expected a size such as 500M or 20G, not {text!r}")
    return int(match[1]) << 10 * " KMGT".index((match[2] or " ").upper())


def _option(text: str) -> tuple[str, Any]:
    key, has_value, value = text.partition("=")
    if not (key and has_value):
        raise argparse.ArgumentTypeError("expected KEY=VALUE")
    try:
        parsed = json.loads(value)
    except ValueError:
        parsed = value
    return key, parsed


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _build_parser()
    argv = list(sys.argv[1:] if argv is None else argv)
    words: list[str] = []
    if argv[:1] == ["run"] and "--" in argv:  # what follows is the command's own
        argv, words = argv[: argv.index("--")], argv[argv.index("--") + 1 :]
    arguments, rest = parser.parse_known_args(argv)  # paths may also come after options
    if arguments.command == "run":
        if not words or len(arguments.inputs) + len(rest) != 1:
            parser.error("run takes one file or folder, and a command after --: hans run PATH -- COMMAND {}")
        arguments.words = words
    if unknown := [word for word in rest if word.startswith("-") and word != "-"]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if arguments.command == "cache":  # one run takes all the models, since they may share blobs
        arguments.models, rest = [*arguments.models, *rest], []
    if arguments.command == "remove":
        arguments.members, rest = [*arguments.members, *rest], []
    arguments.inputs = [*arguments.inputs, *rest]
    return arguments


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="hans", description="Lossless compression of model weights.", allow_abbrev=False)
    parser.add_argument("-V", "--version", action="version", version=f"hans {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in {
        "compress": "compress files, folders or Hub models",
        "decompress": "restore them, byte for byte",
        "verify": "check compressed files or folders, writing nothing",
        "info": "list the tensors of plain or compressed files",
        "bench": "compare hans with zstd on your own file",
    }.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add = command.add_argument
        add("inputs", nargs="+" if name == "bench" else "*", metavar="PATH", help="- or none: standard input")
        if name in ("compress", "decompress"):
            destination = command.add_mutually_exclusive_group().add_argument
            destination("-o", "--output", metavar="PATH", help="default: add or remove .hans")
            destination("-c", "--stdout", action="store_true", help="write to standard output")
            add("-f", "--force", action="store_true", help="overwrite files; write to a terminal")
            add("--rm", action="store_true", help="remove the source, once the result is verified")
        if name == "compress":
            add("--level", choices=LEVELS, default="small", help="default: small")
            add("--solid", action="store_true", help="store a folder's models against each other")
        if name == "decompress":
            add("--max-output-size", type=_size, metavar="SIZE", help="refuse to write more, such as 20G")
        if name in ("compress", "decompress", "verify"):
            add("--base", action="append", metavar="PATH", help=_BASE)
        if name == "compress":
            add("--old-base", action="append", metavar="PATH", help=_OLD_BASE)
            hub = command.add_argument_group("Hub models").add_argument
            hub("--revision", metavar="REVISION", help="a branch, tag or commit; default: main")
            hub("--include", action="append", metavar="GLOB", help="fetch only these files; may be repeated")
            hub("--exclude", action="append", metavar="GLOB", help="leave out these files; may be repeated")
        _add_storage_option(command)
        add("-T", "--threads", type=_threads, metavar="N", help="default, or 0: every available core")
        add("-q", "--quiet", action="store_true", help="no progress, summaries or warnings")
        add("--json", action="store_true", help="print one JSON object for each input")
    _add_run(commands.add_parser("run", help=_RUN, description=_RUN, usage=_RUN_USAGE, allow_abbrev=False))
    _add_remove(commands.add_parser("remove", help=_REMOVE, description=_REMOVE, allow_abbrev=False))
    _add_cache(commands.add_parser("cache", help=_CACHE, description=_CACHE, allow_abbrev=False))
    return parser


def _add_run(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("inputs", nargs="*", metavar="PATH", help="a compressed file or folder, or a cached Hub model")
    add("--base", action="append", metavar="PATH", help=_BASE)
    add("--dir", metavar="FOLDER", help="restore under this folder; default: in memory")
    add("--cache-dir", metavar="FOLDER", help="where a Hub model is; default: the Hub library's cache")
    _add_storage_option(command)
    add("-T", "--threads", type=_threads, metavar="N", help="default, or 0: every available core")
    add("-q", "--quiet", action="store_true", help="no progress or warnings")


def _add_remove(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("inputs", nargs=1, metavar="ARCHIVE")
    add("members", nargs="+", metavar="MEMBER", help="a file or folder, by its path in the archive")
    add("-T", "--threads", type=_threads, metavar="N", help="default, or 0: every available core")
    add("-q", "--quiet", action="store_true", help="no progress, summaries or warnings")
    add("--json", action="store_true", help="print one JSON object")


def _add_cache(cache: argparse.ArgumentParser) -> None:
    actions = cache.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, summary in {
        "compress": "replace the weights with compressed ones",
        "restore": "put the originals back",
        "list": "show each model's size, and how much of it is compressed",
    }.items():
        command = actions.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(inputs=["cache"])
        add = command.add_argument
        add("models", nargs="*", metavar="OWNER/NAME", help="default: every model")
        add("--cache-dir", metavar="FOLDER", help="default: the Hub library's cache")
        if name == "compress":
            add("--level", choices=LEVELS, default="small", help="default: small")
            add("--no-solid", dest="solid", action="store_false", help="store each file by itself")
        add("-T", "--threads", type=_threads, metavar="N", help="default, or 0: every available core")
        add("-q", "--quiet", action="store_true", help="no progress, summaries or warnings")
        add("--json", action="store_true", help="print one JSON object for each model")


def _add_storage_option(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--storage-option",
        action="append",
        default=[],
        type=_option,
        metavar="KEY=VALUE",
        help="for fsspec, to read a URL; VALUE is JSON, or else text; may be repeated",
    )
