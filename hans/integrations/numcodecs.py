"""The numcodecs codec "hans", which zarr format 2 uses too."""

from typing import Any

import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_contiguous_ndarray, ensure_ndarray

from hans.api.round_trip import compress
from hans.codec import check_level
from hans.core.dtypes import UNCODED, from_label
from hans.core.errors import ParameterError
from hans.core.results import check_output_size
from hans.integrations._raw_frames import CHUNK_THREADS, decode_raw, known_options

__all__ = ["Hans"]


class Hans(Codec):  # type: ignore[misc]
    """Each chunk becomes one frame. `dtype` says what chunks hold that arrive as raw bytes.

    `max_output_size` refuses to decode a larger chunk. It is the reader's choice, and is not stored.
    """

    codec_id = "hans"

    def __init__(self, *, level: str = "fast", dtype: Any = None, max_output_size: int | None = None) -> None:
        check_level(level)
        check_output_size(0, max_output_size)
        self.level = level
        self.dtype = None if dtype is None else _storable_name(dtype)
        self._max_output_size = max_output_size  # get_config leaves out private attributes

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Hans":
        return cls(**known_options(config, "level", "dtype", "max_output_size"))

    def encode(self, buf: Any) -> bytes:
        array = ensure_ndarray(buf)
        if array.flags.f_contiguous and not array.flags.c_contiguous:
            array = array.T  # codecs keep the order of bytes in memory
        label = self.dtype if array.dtype == np.uint8 else None
        return compress(array, level=self.level, dtype=label, threads=CHUNK_THREADS)

    def decode(self, buf: Any, out: Any = None) -> Any:
        chunk = ensure_contiguous_ndarray(buf)
        if out is None:
            return decode_raw(chunk, None, self._max_output_size)
        decode_raw(chunk, ensure_contiguous_ndarray(out), self._max_output_size)
        return out


def _storable_name(dtype: Any) -> str:
    """The configuration is stored as JSON."""
    # The first release spelt a big-endian complex32 so, which NumPy cannot parse.
    label = from_label("complex32" if isinstance(dtype, str) and dtype == ">c4" else dtype)
    if (name := label.name.removeprefix(">")) in UNCODED:
        return name  # reading must not depend on this ml_dtypes having the type
    if label.numpy.names is not None:
        raise ParameterError(f"dtype must name a type of number, not {label}")
    return label.numpy.str if label.big_endian else label.name
