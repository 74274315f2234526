"""What a model file holds, and where."""

import math
from dataclasses import dataclass, field

from hans.core.dtypes import DType

MAX_HEADER = 100_000_000  # bytes of names, metadata and pickle; also the safetensors library's limit


class NotUnderstood(Exception):
    """The file looks like a known format, but its tensors cannot be found."""


@dataclass(frozen=True)
class Tensor:
    """`strides` is in bytes, and None for row-major order.

    Values that no array can index, such as quantised blocks, are an array of bytes, and `declared` is
    the file's own type name and shape.
    """

    name: str
    dtype: DType
    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...] | None = None
    declared: tuple[str, tuple[int, ...]] | None = None

    def __post_init__(self) -> None:
        numbers = (self.offset, *self.shape, *(self.strides or ()))
        if (
            not all(type(number) is int and 0 <= number < 2**63 for number in numbers)
            or len(self.shape) > 64
            or len(self.byte_strides) != len(self.shape)
            or not isinstance(self.name, str)
        ):
            raise NotUnderstood(f"tensor {self.name!r} has an impossible shape or position")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return row_major(self.shape, self.dtype.itemsize) if self.strides is None else self.strides

    @property
    def end(self) -> int:
        return self.offset + span(self.shape, self.byte_strides, self.dtype.itemsize)


@dataclass
class Contents:
    """`blocks` are the row-major arrays that the file is coded as: the tensors, or the storages under them.

    `problem` says why the file was not understood, or not wholly.
    """

    format: str
    tensors: list[Tensor] = field(default_factory=list)
    blocks: list[Tensor] = field(default_factory=list)
    metadata: dict[str, str] | None = None
    problem: str | None = None
    is_suspect: bool = False  # the problem is one that the user should hear of

    def fit_to(self, size: int) -> None:
        """Drop the tensors that lie beyond the end of the file."""
        needed = max((tensor.end for tensor in (*self.tensors, *self.blocks) if tensor.nbytes), default=0)
        if needed > size:
            self.tensors = [tensor for tensor in self.tensors if tensor.end <= size]
            self.problem = f"it is truncated: it has {size} bytes, and its tensors need {needed}"
            self.is_suspect = True


class Truncated(NotUnderstood):
    """The file ends within its header."""


def row_major(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def span(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> int:
    """Bytes from the first element's start to the last one's end."""
    return 0 if 0 in shape else itemsize + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))


def as_stored(tensor: Tensor) -> Tensor | None:
    """The row-major array that a tensor is a transposition of, if it has no gaps."""
    axes = sorted(axis for axis in zip(tensor.byte_strides, tensor.shape, strict=True) if axis[1] != 1)[::-1]
    shape = tuple(length for _, length in axes)
    if tuple(step for step, _ in axes) != row_major(shape, tensor.dtype.itemsize):
        return None
    return Tensor(tensor.name, tensor.dtype, shape, tensor.offset)
