"""Fast lossless compression of model weights and activations."""

from hans import aclnn
from hans._version import __version__
from hans.codec.encode_decode import bytes_used, decode, encode
from hans.codec.operator_calls import encode_bound
from hans.codec.round_trip import compress, decompress
from hans.core.errors import (
    CorruptDataError,
    HansError,
    MismatchError,
    ParameterError,
    UnsupportedFormatError,
)
from hans.core.stream import Stream
from hans.files.reading import load_file, safe_open
from hans.files.saving import save_file
from hans.files.whole_files import compress_file, decompress_file

__all__ = [
    "CorruptDataError",
    "HansError",
    "MismatchError",
    "ParameterError",
    "Stream",
    "UnsupportedFormatError",
    "__version__",
    "aclnn",
    "bytes_used",
    "compress",
    "compress_file",
    "decode",
    "decompress",
    "decompress_file",
    "encode",
    "encode_bound",
    "load_file",
    "safe_open",
    "save_file",
]
