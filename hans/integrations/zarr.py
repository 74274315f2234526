"""The zarr format 3 codec "hans"."""

import asyncio
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from zarr.abc.codec import BytesBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer

from hans.api.round_trip import compress
from hans.codec import check_level
from hans.core.errors import ParameterError
from hans.core.results import check_output_size
from hans.integrations._raw_frames import CHUNK_THREADS, decode_raw, known_options

__all__ = ["HansCodec"]

NAME = "hans"


@dataclass(frozen=True, kw_only=True)
class HansCodec(BytesBytesCodec):
    """A compressor: pass it as `compressors=`. Each chunk becomes one frame.

    `max_output_size` refuses to decode a larger chunk. It is the reader's choice, and is not stored.
    """

    is_fixed_size = False

    level: str = "fast"
    max_output_size: int | None = None

    def __post_init__(self) -> None:
        check_level(self.level)
        check_output_size(0, self.max_output_size)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "HansCodec":
        if data.get("name") != NAME:
            raise ParameterError(f'the codec\'s name must be "{NAME}", not {data.get("name")!r}')
        return cls(**known_options(data.get("configuration") or {}, "level", "max_output_size"))

    def to_dict(self) -> dict[str, Any]:
        return {"name": NAME, "configuration": {"level": self.level}}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("the size of a compressed chunk depends on its data")

    def _encode_sync(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer:
        typed = _typed(chunk_data.as_numpy_array(), chunk_spec)
        frame = compress(typed, level=self.level, threads=CHUNK_THREADS)
        return chunk_spec.prototype.buffer.from_bytes(frame)

    def _decode_sync(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer:
        # Only zarr knows the codecs before this one. Its newer releases pass on the size that they imply.
        limit = getattr(chunk_spec, "_decode_limit", None)
        chunk = np.ascontiguousarray(chunk_data.as_numpy_array())
        data = decode_raw(chunk, None, self.max_output_size, getattr(limit, "nbytes", None))
        return chunk_spec.prototype.buffer.from_bytes(data.data)

    async def _encode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer:
        return await asyncio.to_thread(self._encode_sync, chunk_data, chunk_spec)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer:
        return await asyncio.to_thread(self._decode_sync, chunk_data, chunk_spec)


def _typed(data: np.ndarray[Any, Any], spec: ArraySpec) -> np.ndarray[Any, Any]:
    """The bytes as zarr's default serializer lays them out. A wrong guess costs size, never data."""
    dtype = spec.dtype.to_native_dtype()
    if dtype.hasobject or not data.size or data.size != math.prod(spec.shape) * dtype.itemsize:
        return data
    little_endian = dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype
    return np.ascontiguousarray(data).view(little_endian).reshape(spec.shape)
