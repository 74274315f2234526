from typing import Any

from numpy.typing import NDArray

from hans.core.view import TensorView

def dot_rows(
    x: TensorView, weight_array: NDArray[Any], out: TensorView, column: int, threads: int | None
) -> None: ...
