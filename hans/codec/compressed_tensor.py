"""A tensor that stays compressed in memory, and is decoded a few segments at a time."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from hans.codec.frame._frame_set import FrameSet
from hans.codec.frame._frame_writer import encode_frame
from hans.core.dtypes import DType
from hans.core.errors import CorruptDataError, MismatchError
from hans.core.results import adopt, check_framework, check_output_size
from hans.core.view import view_of


class CompressedTensor:
    """An immutable, compressed copy of `x`, for use as Linear's weight or as `gather`'s reference."""

    def __init__(self, x: Any, *, level: str = "fast", threads: int | None = None) -> None:
        view = view_of(x, "x")
        self._hold(view.dtype, view.shape, [encode_frame(view, view.dtype, view.shape, level, None, threads)])

    @classmethod
    def _from_frames(cls, dtype: DType, shape: Iterable[int], frames: Iterable[Any]) -> "CompressedTensor":
        """`frames` hold consecutive pieces of the row-major bytes. They are kept, not copied."""
        tensor = cls.__new__(cls)
        tensor._hold(dtype, tuple(shape), frames)
        return tensor

    def _hold(self, dtype: DType, shape: tuple[int, ...], frames: Iterable[Any]) -> None:
        self._dtype, self._shape, self._frames = dtype, shape, FrameSet()
        for frame in frames:
            if self._frames.add(frame, "the compressed tensor").has_base:
                raise MismatchError("a tensor that was compressed against a base cannot stay compressed")
        if (held := self._frames.stop) != self.nbytes:
            raise CorruptDataError(f"the frames hold {held} bytes, and {dtype} {shape} takes {self.nbytes}")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype.numpy

    @property
    def nbytes(self) -> int:
        """The size of the plain tensor."""
        return math.prod(self._shape) * self._dtype.itemsize

    @property
    def compressed_nbytes(self) -> int:
        return sum(payload.nbytes for payload in self._frames.stored)

    def decompress(
        self, *, framework: str = "np", threads: int | None = None, max_output_size: int | None = None
    ) -> Any:
        """The plain tensor, as a NumPy array, or as a torch tensor with `framework="pt"`."""
        framework = check_framework(framework)
        check_output_size(self.nbytes, max_output_size)
        data = np.empty(self.nbytes, np.uint8)
        self._frames.read_into(0, view_of(data, "the result"), None, threads)
        return adopt(data, self._dtype, framework).reshape(self._shape)

    def __reduce__(self) -> tuple[Any, ...]:
        frames = [payload.read(0, payload.nbytes) for payload in self._frames.stored]
        return self._from_frames, (self._dtype, self._shape, frames)

    def __repr__(self) -> str:
        return f"CompressedTensor({self._dtype}, {self._shape}, {self.compressed_nbytes} bytes)"
