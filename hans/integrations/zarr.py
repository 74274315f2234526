"""The zarr format 3 codec "hans"."""

import asyncio
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from zarr.abc.codec import BytesBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer

from hans.codec.round_trip import compress, is_thorough
from hans.core.errors import ParameterError, UnsupportedFormatError
from hans.integrations._raw_frames import CHUNK_THREADS, decode_raw

__all__ = ["HansCodec"]

NAME = "hans"


@dataclass(frozen=True, kw_only=True)
class HansCodec(BytesBytesCodec):
    """A compressor: pass it as `compressors=`. Each chunk becomes one frame."""

    is_fixed_size = False

    level: str = "fast"

    def __post_init__(self) -> None:
        is_thorough(self.level)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "HansCodec":
        if data.get("name") != NAME:
            raise ParameterError(f'the codec\'s name must be "{NAME}", not {data.get("name")!r}')
        configuration = data.get("configuration") or {}
        if unknown := configuration.keys() - {"level"}:
            raise UnsupportedFormatError(f"the codec has unknown options {sorted(unknown)}; upgrade hans")
        return cls(**configuration)

    def to_dict(self) -> dict[str, Any]:
        return {"name": NAME, "configuration": {"level": self.level}}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("the size of a compressed chunk depends on its data")

    async def _encode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer:
        typed = _typed(chunk_data.as_numpy_array(), chunk_spec)
        frame = await asyncio.to_thread(compress, typed, level=self.level, threads=CHUNK_THREADS)
        return chunk_spec.prototype.buffer.from_bytes(frame)

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer:
        data = await asyncio.to_thread(decode_raw, np.ascontiguousarray(chunk_data.as_numpy_array()))
        return chunk_spec.prototype.buffer.from_bytes(data.data)


def _typed(data: np.ndarray[Any, Any], spec: ArraySpec) -> np.ndarray[Any, Any]:
    """The bytes as zarr's default serializer lays them out. A wrong guess costs size, never data."""
    dtype = spec.dtype.to_native_dtype()
    if dtype.hasobject or not data.size or data.size != math.prod(spec.shape) * dtype.itemsize:
        return data
    little_endian = dtype.newbyteorder("<") if dtype.byteorder == ">" else dtype
    return np.ascontiguousarray(data).view(little_endian).reshape(spec.shape)
