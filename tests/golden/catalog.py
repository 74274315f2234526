"""The golden files, with what each must decode to."""

import hashlib
import json
import lzma
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.golden.dtypes import numpy_dtype

FOLDER = Path(__file__).parent / "v1"


class Expected(NamedTuple):
    dtype: np.dtype
    shape: tuple
    sha256: str

    @classmethod
    def of(cls, result):
        """Describes a NumPy array, or raw bytes."""
        array = np.frombuffer(result, np.uint8) if isinstance(result, bytes) else result
        return cls(array.dtype, array.shape, sha256(array.tobytes()))

    @classmethod
    def listed(cls, entry):
        return cls(numpy_dtype(entry["dtype"]), tuple(entry["shape"]), entry["sha256"])


class GoldenFrame(NamedTuple):
    name: str
    frame: bytes
    base: np.ndarray | None
    is_raw_bytes: bool
    expected: Expected


class GoldenBuffers(NamedTuple):
    name: str
    mantissa: bytes
    fixed: bytes
    var: bytes
    expected: Expected


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def manifest():
    return json.loads((FOLDER / "manifest.json").read_bytes())


def frame(name, entry):
    expected, base = Expected.listed(entry), None
    if entry["base"]:
        base = np.frombuffer((FOLDER / entry["base"]).read_bytes(), expected.dtype).reshape(expected.shape)
    return GoldenFrame(name, (FOLDER / entry["path"]).read_bytes(), base, entry["raw bytes"], expected)


def buffers(name, entry):
    # A mantissa is never coded, so xz keeps it small here.
    mantissa = lzma.decompress((FOLDER / entry["mantissa"]).read_bytes())
    var = (FOLDER / entry["var"]).read_bytes() if entry["var"] else b""
    return GoldenBuffers(name, mantissa, (FOLDER / entry["fixed"]).read_bytes(), var, Expected.listed(entry))


def frames():
    return (frame(*item) for item in manifest()["frames"].items())


def operator_buffers():
    return (buffers(*item) for item in manifest()["operator buffers"].items())
