from collections.abc import Sequence

from hans.core.view import TensorView

def normalize(
    x: TensorView,
    gamma: TensorView,
    y: TensorView,
    epsilon: float,
    threads: int | None,
    *,
    beta: TensorView | None = None,
    bias: TensorView | None = None,
    residual: TensorView | None = None,
    zoom: float = 1,
    gamma_offset: float = 0,
    total: TensorView | None = None,
    rstd: TensorView | None = None,
) -> None: ...
def softmax(x: TensorView, n: int, inner: int, y: TensorView, threads: int | None) -> None: ...
def rope(
    inputs: Sequence[TensorView],
    angles: Sequence[TensorView],
    outputs: Sequence[TensorView],
    size: int,
    span: int,
    threads: int | None,
) -> None: ...
def quantize(
    x: TensorView, y: TensorView, scales: TensorView, offsets: TensorView | None, threads: int | None
) -> None: ...
