"""A tensor that stays compressed in memory, and is decoded a few segments at a time."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hans.codec._frame_decoder import Frame
from hans.codec.round_trip import compress
from hans.core.dtypes import DType
from hans.core.errors import CorruptDataError, MismatchError
from hans.core.results import adopt, check_framework, check_output_size
from hans.core.view import TensorView, view_of


class CompressedTensor:
    """An immutable, compressed copy of `x`, for use as Linear's weight or as `gather`'s reference."""

    def __init__(self, x: Any, *, level: str = "fast", threads: int | None = None) -> None:
        view = view_of(x, "x")
        self._hold(view.dtype, view.shape, [compress(view, level=level, threads=threads)])

    @classmethod
    def _from_frames(cls, dtype: DType, shape: Iterable[int], frames: Iterable[Any]) -> "CompressedTensor":
        """`frames` hold consecutive pieces of the row-major bytes. They are kept, not copied."""
        tensor = cls.__new__(cls)
        tensor._hold(dtype, tuple(shape), frames)
        return tensor

    def _hold(self, dtype: DType, shape: tuple[int, ...], frames: Iterable[Any]) -> None:
        self._dtype, self._shape = dtype, shape
        self._payloads = [view_of(blob, "a frame") for blob in frames]
        self._frames = [Frame(payload, "the compressed tensor") for payload in self._payloads]
        self._segments: list[tuple[Frame, TensorView, int]] = []
        self._starts: list[int] = []  # of each segment in the plain bytes, then their end
        end = 0
        for frame, payload in zip(self._frames, self._payloads, strict=True):
            frame.check_length(payload.nbytes)
            if frame.has_base:
                raise MismatchError("a tensor that was compressed against a base cannot stay compressed")
            self._segments += [(frame, payload, index) for index in range(frame.count)]
            self._starts += range(end, end + frame.nbytes, frame.segment_size)
            end += frame.nbytes
        self._starts.append(end)
        self._largest_segment = max((frame.segment_size for frame in self._frames), default=0)
        if end != self.nbytes:
            raise CorruptDataError(f"the frames hold {end} bytes, and {dtype} {shape} takes {self.nbytes}")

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
        return sum(payload.nbytes for payload in self._payloads)

    def decompress(
        self, *, framework: str = "np", threads: int | None = None, max_output_size: int | None = None
    ) -> Any:
        """The plain tensor, as a NumPy array, or as a torch tensor with `framework="pt"`."""
        framework = check_framework(framework)
        check_output_size(self.nbytes, max_output_size)
        data = np.empty(self.nbytes, np.uint8)
        self._decode(0, len(self._segments), data, threads)
        return adopt(data, self._dtype, framework).reshape(self._shape)

    def _decode(self, first: int, end: int, target: NDArray[np.uint8], threads: int | None) -> None:
        """Write segments `first` to `end` to the start of `target`."""
        starts, origin = self._starts, self._starts[first]
        while first < end:
            frame, payload, index = self._segments[first]
            stop = min(end, first + frame.count - index)
            part = view_of(target[starts[first] - origin : starts[stop] - origin], "the window")
            frame.decode(payload, 0, index, part, None, threads)
            first = stop

    def __reduce__(self) -> tuple[Any, ...]:
        frames = [payload.read(0, payload.nbytes) for payload in self._payloads]
        return self._from_frames, (self._dtype, self._shape, frames)

    def __repr__(self) -> str:
        return f"CompressedTensor({self._dtype}, {self._shape}, {self.compressed_nbytes} bytes)"


class Window:
    """Reads ranges of a compressed tensor's bytes. Read in order, it decodes each segment only once."""

    def __init__(self, tensor: CompressedTensor, buffer: NDArray[np.uint8], threads: int | None = 1) -> None:
        self._tensor, self._buffer, self._threads = tensor, buffer, threads
        self._start = self._end = 0  # of the bytes held

    @staticmethod
    def buffer_size(tensor: CompressedTensor, longest_read: int) -> int:
        return longest_read + 2 * tensor._largest_segment

    def read(self, start: int, stop: int) -> NDArray[np.uint8]:
        """The bytes from `start` to at least `stop`, as far as they are decoded. The next read ends them."""
        starts, buffer = self._tensor._starts, self._buffer
        if not self._start <= start < self._end:
            self._start = self._end = starts[bisect_right(starts, start) - 1]
        if stop > self._end:
            if self._start < start < self._end:
                buffer[: self._end - start] = buffer[start - self._start : self._end - self._start]
                self._start = start
            first, end = bisect_left(starts, self._end), bisect_left(starts, stop)
            self._tensor._decode(first, end, buffer[self._end - self._start :], self._threads)
            self._end = starts[end]
        return buffer[start - self._start : self._end - self._start]
