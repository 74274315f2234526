from typing import Any

from hans.core.dtypes import DType
from hans.core.view import TensorView

def frame_bound(nbytes: int) -> int: ...
def encode_frame(
    source: TensorView,
    coded_as: DType,
    shape: tuple[int, ...],
    thorough: bool,
    base: TensorView | None,
    threads: int | None,
    *,
    into: TensorView | None = None,
    always_try_zstd: bool = False,
) -> Any: ...
