"""Pins what programs may rely on. public_interface.txt only ever gains: a line, or an optional argument."""

import argparse
import dataclasses
import enum
import importlib
import inspect
import re
from pathlib import Path

import pytest

from hans.aclnn import Executor
from hans.cli.arguments import _build_parser
from hans.files.reading import TensorSlice

PINNED = Path(__file__).with_name("public_interface.txt")
MODULES = {
    "hans": None,
    "hans.aclnn": None,
    "hans.ops": None,
    "hans.integrations.torch": "torch",
    "hans.integrations.torch.checkpoint": "fsspec",
    "hans.integrations.transformers": "transformers",
    "hans.integrations.lightning": "torch",
    "hans.integrations.numcodecs": "numcodecs",
    "hans.integrations.zarr": "zarr",
}
PUBLIC_DUNDERS = ("__enter__", "__getitem__", "__len__", "__call__")


def shown(default):
    if isinstance(default, enum.Enum):
        return default.name
    return f"{type(default).__name__}()" if dataclasses.is_dataclass(default) else repr(default)


def signature(function):
    """Without annotations, which no running program depends on."""
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    made = {field.name: field.default_factory() for field in fields if callable(field.default_factory)}
    parts = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        bare = str(parameter.replace(annotation=parameter.empty, default=parameter.empty))
        default = made.get(name, parameter.default)
        parts.append(bare if default is parameter.empty else f"{bare}={shown(default)}")
    return f"({', '.join(parts)})"


def describe(name, thing):
    if inspect.ismodule(thing) or isinstance(thing, str) or thing is Executor:  # only phase one makes one
        yield name
    elif not inspect.isclass(thing):
        yield name + signature(thing)
    elif issubclass(thing, enum.Enum):
        yield from (f"{name}.{member} = {value.value!r}" for member, value in thing.__members__.items())
    elif issubclass(thing, Exception):
        yield f"{name}: {', '.join(base.__name__ for base in thing.__bases__)}"
    else:
        yield name + signature(thing)
        fields = (
            [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        )
        ours = [base for base in thing.__mro__ if base.__module__.startswith("hans")]
        for member in sorted({member for base in ours for member in vars(base)} - set(fields)):
            if not member.startswith("_") or member in PUBLIC_DUNDERS:
                value = getattr(thing, member)
                yield from describe(f"{name}.{member}", value) if callable(value) else [f"{name}.{member}"]


def command_line(command=None):
    command = command or _build_parser()
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for each in action.choices.values():
                yield from command_line(each)
        elif action.dest != "help":
            value = "{" + ",".join(action.choices) + "}" if action.choices else action.metavar
            default = f"(default: {action.default})" if action.choices else None
            yield " ".join(filter(None, [command.prog, *action.option_strings, value, default]))


def python_names(module):
    loaded = importlib.import_module(module)
    for name in dir(loaded) if module == "hans" else loaded.__all__:
        yield from describe(f"{module}.{name}", getattr(loaded, name))
    if module == "hans":  # made only by get_slice
        yield from list(describe("hans.safe_open.get_slice()", TensorSlice))[1:]


def pinned(section):
    return re.search(rf"^\[{re.escape(section)}\]\n(.*?)(\n\n|\n?\Z)", PINNED.read_text(), re.M | re.S)[
        1
    ].split("\n")


@pytest.mark.parametrize(("module", "needs"), MODULES.items())
def test_python_names_and_signatures(module, needs):
    if needs:
        pytest.importorskip(needs)
    assert list(python_names(module)) == pinned(module)


def test_command_line_flags():
    assert list(command_line()) == pinned("command line")
