from collections.abc import Sequence

from hans.core.dtypes import DType

class Tensor:
    name: str
    dtype: DType
    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...] | None
    declared: tuple[str, tuple[int, ...]] | None
    nbytes: int
    end: int
    byte_strides: tuple[int, ...]
    is_row_major: bool
    def __init__(
        self,
        name: str,
        dtype: DType,
        shape: tuple[int, ...],
        offset: int,
        strides: tuple[int, ...] | None = None,
        declared: tuple[str, tuple[int, ...]] | None = None,
    ) -> None: ...
    def at(self, offset: int) -> Tensor: ...
    def read_as(self, dtype: DType, shape: tuple[int, ...]) -> Tensor: ...

def are_sizes(numbers: Sequence[object]) -> bool: ...
def row_major(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]: ...
def span(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> int: ...
