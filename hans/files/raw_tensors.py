"""The lowest calls of the safetensors library, for frameworks that hand over bare memory."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hans.core.dtypes import BY_NAME
from hans.core.errors import ParameterError
from hans.core.results import adopt
from hans.files.formats._tensor import are_sizes
from hans.files.formats.safetensors import LABELS
from hans.files.io.sources import PathOrFile
from hans.files.reading import as_file, safe_open
from hans.files.saving import save, save_file


class TensorSpec:
    """A contiguous tensor in host memory, which the caller keeps alive. `dtype` is such as "bfloat16"."""

    def __init__(self, *, dtype: str, shape: Sequence[int], data_ptr: int, data_len: int) -> None:
        if dtype not in BY_NAME or BY_NAME[dtype] not in LABELS:
            raise ParameterError(f"safetensors has no dtype {dtype!r}")
        self._dtype, self._shape = BY_NAME[dtype], tuple(shape)
        if not are_sizes((*shape, data_len)) or data_len != math.prod(shape) * self._dtype.itemsize:
            raise ParameterError(f"a {dtype} tensor of shape {self._shape} does not take {data_len} bytes")
        if data_len and data_ptr <= 0:
            raise ParameterError(f"data_ptr must be an address, not {data_ptr}")
        self._address, self._size = data_ptr, data_len

    @property
    def dtype(self) -> str:
        """As in a file's header, such as "BF16"."""
        return LABELS[self._dtype]

    @property
    def shape(self) -> list[int]:
        """As in a file's header, which counts both values of a packed pair."""
        pairs = [2 * length for length in self._shape[-1:]] if self.dtype == "F4" else self._shape[-1:]
        return [*self._shape[:-1], *pairs]

    @property
    def data_ptr(self) -> int:
        return self._address

    @property
    def data_len(self) -> int:
        return self._size


def serialize(tensor_dict: Mapping[str, TensorSpec], metadata: Mapping[str, str] | None = None) -> bytes:
    """As `save`."""
    return save(_arrays(tensor_dict), metadata)


def serialize_file(
    tensor_dict: Mapping[str, TensorSpec], filename: PathOrFile, metadata: Mapping[str, str] | None = None
) -> None:
    """As `save_file`."""
    save_file(_arrays(tensor_dict), filename, metadata)


def deserialize(bytes: bytes) -> list[tuple[str, dict[str, Any]]]:
    """Each tensor's name, with its "dtype" and "shape" as in the header, and its little-endian "data"."""
    results = []
    with safe_open(as_file(bytes)) as file:
        for name in file.offset_keys():
            array = (part := file.get_slice(name))[...]
            array = array.astype(array.dtype.newbyteorder("<")) if array.dtype.byteorder == ">" else array
            data = bytearray(array.reshape(-1).view(np.uint8).data)
            results.append((name, {"shape": part.get_shape(), "dtype": part.get_dtype(), "data": data}))
    return results


def _arrays(specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    if not isinstance(specs, Mapping) or not all(isinstance(spec, TensorSpec) for spec in specs.values()):
        raise ParameterError("tensor_dict must map names to hans.TensorSpec")
    return {name: _view(spec) for name, spec in specs.items()}


def _view(spec: TensorSpec) -> Any:
    memory = (ctypes.c_char * spec.data_len).from_address(spec.data_ptr) if spec.data_len else bytearray()
    framework = "pt" if spec.dtype == "F4" else "np"  # only torch has a type for packed pairs
    return adopt(np.frombuffer(memoryview(memory), np.uint8), spec._dtype, framework).reshape(spec._shape)
