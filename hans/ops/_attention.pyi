import numpy as np
from numpy.typing import NDArray

from hans.core.view import TensorView

KEY_BLOCK: int

def fold_block(
    scores_array: NDArray[np.float32],
    state_array: NDArray[np.float32],
    sums_array: NDArray[np.float32],
    group: int,
    mask: TensorView | None,
    mask_start: int,
    mask_stride: int,
    visible: int,
) -> None: ...
def attend_paged(
    q: TensorView,
    keys: TensorView,
    values: TensorView,
    tables: TensorView,
    lengths: TensorView,
    scale: float,
    out: TensorView,
    threads: int | None,
) -> None: ...
