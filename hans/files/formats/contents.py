"""What a model file holds, and where."""

import math
from dataclasses import dataclass, field

from hans.core.dtypes import DType
from hans.core.limits import MAX_HEADER, MAX_NESTING, MAX_RANK, MAX_TENSORS
from hans.files.formats._meters import are_sizes as are_sizes
from hans.files.formats._meters import dense_size


class NotUnderstood(Exception):
    """The file looks like a known format, but its tensors cannot be found."""


class Truncated(NotUnderstood):
    """The file ends within its header."""


class PastLimit(NotUnderstood):
    """The file may well be sound."""

    def __init__(self, excess: str) -> None:
        super().__init__(f"it is past a limit: {excess}")


class HeaderTooLong(PastLimit):
    def __init__(self, limit: int = MAX_HEADER) -> None:
        super().__init__(f"its header is longer than {limit} bytes")


class TooManyTensors(PastLimit):
    def __init__(self) -> None:
        super().__init__(f"it has more than {MAX_TENSORS} tensors")


class TooManyDimensions(PastLimit):
    def __init__(self) -> None:
        super().__init__(f"a tensor has more than {MAX_RANK} dimensions")


class TooDeep(PastLimit):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_NESTING} deep")


@dataclass(slots=True)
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
    nbytes: int = field(init=False)
    end: int = field(init=False)

    def __post_init__(self) -> None:
        label, declared_shape = self.declared or ("", ())
        if len(self.shape) > MAX_RANK or len(declared_shape) > MAX_RANK:
            raise TooManyDimensions
        if not isinstance(self.name, str) or not isinstance(label, str):
            raise NotUnderstood("a tensor's name or type is not text")
        self.nbytes, strides = dense_size(self.shape, self.dtype.itemsize), self.strides
        if (
            self.nbytes < 0
            or not are_sizes((self.offset, *declared_shape))
            or (strides is not None and not (are_sizes(strides) and len(strides) == len(self.shape)))
        ):
            raise NotUnderstood(f"tensor {self.name!r:.200} has an impossible shape or position")
        self.end = self.offset + (
            self.nbytes if strides is None else span(self.shape, strides, self.dtype.itemsize)
        )

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return row_major(self.shape, self.dtype.itemsize) if self.strides is None else self.strides

    @property
    def is_row_major(self) -> bool:
        return self.strides is None or self.strides == row_major(self.shape, self.dtype.itemsize)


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
    is_past_limit: bool = False

    def fit_to(self, size: int) -> None:
        """Drop the tensors that lie beyond the end of the file."""
        needed = max((tensor.end for tensor in (*self.tensors, *self.blocks) if tensor.nbytes), default=0)
        if needed > size:
            self.tensors = [tensor for tensor in self.tensors if tensor.end <= size]
            self.problem = f"it is truncated: it has {size} bytes, and its tensors need {needed}"
            self.is_suspect = True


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
