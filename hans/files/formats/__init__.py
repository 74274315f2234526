"""Finds a file's tensors, going by its content alone."""

import struct
import zipfile
import zlib

from hans.core.dtypes import SAFETENSORS_NAMES
from hans.core.errors import ParameterError
from hans.files.formats import gguf, npy, pytorch, safetensors, zip_archive
from hans.files.formats.contents import Contents, NotUnderstood, PastLimit, Tensor, Truncated
from hans.files.formats.floats import holds_weights as holds_weights
from hans.files.io.sources import Source

PLAIN = "plain bytes"

_READERS = {
    "GGUF": gguf,
    "npy": npy,
    "zip": zip_archive,
    "PyTorch": pytorch,
    "safetensors": safetensors,
}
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
    zipfile.BadZipFile,
    zlib.error,
)


def detect(source: Source) -> str | None:
    start = source.read(0, 64)
    return next((name for name, reader in _READERS.items() if reader.matches(start)), None)


def is_settled(tensor: Tensor) -> bool:
    """Whether its type is known. A later release may give any other tensor a new dtype or size."""
    return not tensor.declared or tensor.declared[0] in SAFETENSORS_NAMES or tensor.declared[0] in gguf.LABELS


def read_contents(source: Source) -> Contents:
    """Never fails on content: what is not understood is plain bytes, with the reason."""
    name = detect(source)
    if name is None and source.read(0, 64).startswith(b"version https://git-lfs.github.com/spec/"):
        problem = "it is a Git LFS pointer, not the model itself; `git lfs pull` fetches that"
        return Contents(PLAIN, problem=problem, is_suspect=True)
    if name is None:
        return Contents(PLAIN, problem="it is not safetensors, PyTorch, GGUF, npy or npz")
    try:
        contents: Contents = _READERS[name].read(source)
    except Truncated as error:
        return Contents(PLAIN, problem=f"it looks like {name}, but is truncated: {error}", is_suspect=True)
    except NotUnderstood as error:
        problem = f"it looks like {name}, but {error!s:.1000}"
        return Contents(PLAIN, problem=problem, is_past_limit=isinstance(error, PastLimit))
    except _MALFORMED as error:
        return Contents(PLAIN, problem=f"it looks like {name}, but is malformed ({error!r:.200})")
    if len({tensor.name for tensor in contents.tensors}) < len(contents.tensors):
        contents.problem = "two of its tensors have the same name"
    if source.size is not None:
        contents.fit_to(source.size)
    return contents
