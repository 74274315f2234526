"""Fast lossless compression of model weights and activations."""

import importlib
from typing import TYPE_CHECKING

from hans._version import __version__
from hans.core.errors import (
    CorruptDataError,
    DeviceError,
    HansError,
    MismatchError,
    ParameterError,
    UnsupportedFormatError,
)

# Without `open`, or `from hans import *` would hide Python's own.
__all__ = [
    "CompressedTensor",
    "CorruptDataError",
    "DeviceError",
    "HansError",
    "MismatchError",
    "ParameterError",
    "SafetensorError",
    "Stream",
    "TensorSpec",
    "UnsupportedFormatError",
    "__version__",
    "aclnn",
    "apply_patch",
    "bytes_used",
    "compress",
    "compress_file",
    "decode",
    "decompress",
    "decompress_file",
    "deserialize",
    "encode",
    "encode_bound",
    "load",
    "load_file",
    "make_patch",
    "ops",
    "restored",
    "safe_open",
    "save",
    "save_file",
    "serialize",
    "serialize_file",
]

SafetensorError = HansError  # for programs that changed only their import

if TYPE_CHECKING:
    from hans import aclnn, ops
    from hans.api.encode_decode import bytes_used, decode, encode
    from hans.api.patches import apply_patch, make_patch
    from hans.api.round_trip import compress, decompress
    from hans.codec.compressed_tensor import CompressedTensor
    from hans.codec.hans_encode import encode_bound
    from hans.core.stream import Stream
    from hans.files.opening import open as open
    from hans.files.raw_tensors import TensorSpec, deserialize, serialize, serialize_file
    from hans.files.reading import load, load_file, safe_open
    from hans.files.restoring import restored
    from hans.files.saving import save, save_file
    from hans.files.whole_files import compress_file, decompress_file
else:
    # Loaded on first use, so that the command line does not wait for NumPy.
    _MODULES = {
        "codec.compressed_tensor": ["CompressedTensor"],
        "api.encode_decode": ["bytes_used", "decode", "encode"],
        "codec.hans_encode": ["encode_bound"],
        "api.patches": ["apply_patch", "make_patch"],
        "api.round_trip": ["compress", "decompress"],
        "core.stream": ["Stream"],
        "files.opening": ["open"],
        "files.raw_tensors": ["TensorSpec", "deserialize", "serialize", "serialize_file"],
        "files.reading": ["load", "load_file", "safe_open"],
        "files.restoring": ["restored"],
        "files.saving": ["save", "save_file"],
        "files.whole_files": ["compress_file", "decompress_file"],
    }

    def __getattr__(name):
        if name in ("aclnn", "ops"):
            return importlib.import_module(f"hans.{name}")
        for module, names in _MODULES.items():
            if name in names:
                return globals().setdefault(name, getattr(importlib.import_module(f"hans.{module}"), name))
        raise AttributeError(f"module 'hans' has no attribute {name!r}")

    def __dir__():
        return [*__all__, "open"]
