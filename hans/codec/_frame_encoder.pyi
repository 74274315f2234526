from typing import overload

from hans.core.dtypes import DType
from hans.core.view import TensorView

def frame_bound(nbytes: int) -> int: ...
@overload
def encode_frame(
    source: TensorView,
    coded_as: DType,
    shape: tuple[int, ...],
    thorough: bool,
    base: TensorView | None,
    threads: int | None,
) -> bytes: ...
@overload
def encode_frame(
    source: TensorView,
    coded_as: DType,
    shape: tuple[int, ...],
    thorough: bool,
    base: TensorView | None,
    threads: int | None,
    *,
    into: TensorView,
    always_try_zstd: bool = False,
) -> int: ...
