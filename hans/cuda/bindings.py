"""Calls into NVIDIA's libraries, through cuda-bindings, and turns their failures into DeviceError."""

import importlib
from functools import cache
from typing import Any

from hans.core.errors import DeviceError

INSTALL = 'install the "cuda" extra of hans-codec'


@cache
def library(name: str) -> Any:
    """The module for "driver" or for "nvrtc"."""
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError as error:
        raise DeviceError(f"the GPU back end needs the package cuda-bindings: {INSTALL}") from error


def checked(function: Any, *arguments: Any) -> Any:
    """The bindings return a status, and then what the C function writes through pointers."""
    status, *results = function(*arguments)
    if int(status):
        raise DeviceError(f"{function.__name__} failed with {status.name}")
    return results[0] if len(results) == 1 else results
