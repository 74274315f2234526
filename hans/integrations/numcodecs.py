"""The numcodecs codec "hans", which zarr format 2 uses too."""

from typing import Any

import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_contiguous_ndarray, ensure_ndarray

from hans.codec.round_trip import compress, is_thorough
from hans.core.dtypes import from_label
from hans.core.errors import ParameterError
from hans.integrations._raw_frames import CHUNK_THREADS, decode_raw

__all__ = ["Hans"]


class Hans(Codec):  # type: ignore[misc]
    """Each chunk becomes one frame. `dtype` says what chunks hold that arrive as raw bytes."""

    codec_id = "hans"

    def __init__(self, *, level: str = "fast", dtype: Any = None) -> None:
        is_thorough(level)
        self.level = level
        self.dtype = None if dtype is None else _storable_name(dtype)

    def encode(self, buf: Any) -> bytes:
        array = ensure_ndarray(buf)
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            array = array.T  # codecs keep the order of bytes in memory
        label = self.dtype if array.dtype == np.uint8 else None
        return compress(array, level=self.level, dtype=label, threads=CHUNK_THREADS)

    def decode(self, buf: Any, out: Any = None) -> Any:
        chunk = ensure_contiguous_ndarray(buf)
        if out is None:
            return decode_raw(chunk)
        decode_raw(chunk, ensure_contiguous_ndarray(out))
        return out


def _storable_name(dtype: Any) -> str:
    """The configuration is stored as JSON."""
    label = from_label(dtype)
    if label.numpy.names is not None:
        raise ParameterError(f"dtype must name a type of number, not {label}")
    return label.numpy.str if label.big_endian else label.name
