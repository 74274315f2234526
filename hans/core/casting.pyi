from collections.abc import Callable
from typing import Any

from hans.core.dtypes import DType

CASTABLE: tuple[str, ...]

def can_cast(source_dtype: DType, target_dtype: DType) -> bool: ...
def cast_into(source: Any, source_dtype: DType, target: Any, target_dtype: DType) -> None: ...
def stored_range(source_dtype: DType, target_dtype: DType, offset: int, size: int) -> tuple[int, int]: ...
def read_cast(
    read: Callable[[int, memoryview], object],
    source_dtype: DType,
    target_dtype: DType,
    offset: int,
    buffer: memoryview,
) -> None: ...
