"""Finds a file's tensors, going by its content alone."""

import struct
from importlib import import_module
from types import ModuleType

from hans.core.dtypes import SAFETENSORS_NAMES
from hans.core.errors import ParameterError
from hans.core.limits import MAX_HEADER
from hans.files.formats._tensor import Tensor
from hans.files.formats.contents import Contents
from hans.files.formats.problems import NotUnderstood, PastLimit, Truncated
from hans.files.io.sources import Source

PLAIN = "plain bytes"

# Each module is loaded when a file needs it, which keeps the command's start-up short.
_READERS = {
    "GGUF": "gguf",
    "npy": "npy",
    "zip": "zip_archive",
    "PyTorch": "pytorch",
    "safetensors": "safetensors",
}
_TORCH_MAGIC = 0x1950A86A20F9469CFC6C  # the first value in PyTorch's older layout
_PREFIXES = {b"GGUF": "GGUF", b"\x93NUMPY": "npy", b"PK\x03\x04": "zip", b"L%d" % _TORCH_MAGIC: "PyTorch"}
# A hostile header may hold any type where another is expected. None of that may stop the compression.
_MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    SyntaxError,
    EOFError,
    NotImplementedError,
    ParameterError,
    struct.error,
)


def detect(source: Source) -> str | None:
    start = source.read(0, 64)
    for prefix, name in _PREFIXES.items():
        if start.startswith(prefix):
            return name
    if start.startswith(b"\x80") and _TORCH_MAGIC.to_bytes(10, "little") in start[:24]:
        return "PyTorch"
    return "safetensors" if _is_safetensors(start) else None


def _is_safetensors(start: bytes) -> bool:
    length = int.from_bytes(start[:8], "little")
    if length > MAX_HEADER:  # it will be refused, but by name
        return length < 2**40 and start[8:10] == b'{"'
    return len(start) > 8 and length >= 2 and start[8:].lstrip(b" \t\r\n")[:1] in (b"{", b"")


def _reader(name: str) -> ModuleType:
    return import_module(f"{__name__}.{_READERS[name]}")


def is_settled(tensor: Tensor) -> bool:
    """Whether its type is known. A later release may give any other tensor a new dtype or size."""
    return (
        not tensor.declared
        or tensor.declared[0] in SAFETENSORS_NAMES
        or tensor.declared[0] in _reader("GGUF").LABELS
    )


def read_contents(source: Source) -> Contents:
    """Never fails on content: what is not understood is plain bytes, with the reason."""
    name = detect(source)
    if name is None and source.read(0, 64).startswith(b"version https://git-lfs.github.com/spec/"):
        problem = "it is a Git LFS pointer, not the model itself; `git lfs pull` fetches that"
        return Contents(PLAIN, problem=problem, is_suspect=True)
    if name is None:
        return Contents(PLAIN, problem="it is not safetensors, PyTorch, GGUF, npy or npz")
    reader = _reader(name)
    malformed: tuple[type[Exception], ...] = (*_MALFORMED, *getattr(reader, "MALFORMED", ()))
    try:
        contents: Contents = reader.read(source)
    except Truncated as error:
        return Contents(PLAIN, problem=f"it looks like {name}, but is truncated: {error}", is_suspect=True)
    except NotUnderstood as error:
        problem = f"it looks like {name}, but {error!s:.1000}"
        return Contents(PLAIN, problem=problem, is_past_limit=isinstance(error, PastLimit))
    except malformed as error:
        return Contents(PLAIN, problem=f"it looks like {name}, but is malformed ({error!r:.200})")
    if len({tensor.name for tensor in contents.tensors}) < len(contents.tensors):
        contents.problem = "two of its tensors have the same name"
    if source.size is not None:
        contents.fit_to(source.size)
    return contents
