from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hans.core.dtypes import DType
from hans.core.view import TensorView

def apply(
    formula: str,
    inputs: Sequence[TensorView],
    out: TensorView,
    threads: int | None,
    a: float = 0,
    b: float = 0,
) -> None: ...
def to_integers(x: TensorView, dtype: DType, out: TensorView | None, threads: int | None) -> bool: ...
def sum_workspace_size(size: int) -> int: ...
def sum_smooth_l1(
    inputs: Sequence[TensorView], beta: float, workspace: TensorView, threads: int | None
) -> float: ...
def read_floats(source: TensorView, float_array: NDArray[np.float32]) -> None: ...
def write_floats(target: TensorView, float_array: NDArray[np.float32]) -> None: ...
