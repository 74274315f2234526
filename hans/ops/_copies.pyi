from hans.core.view import TensorView

def gather(
    source: TensorView,
    indices: TensorView,
    target: TensorView,
    batch: int,
    outer: int,
    length: int,
    threads: int | None,
) -> None: ...
def scatter(source: TensorView, indices: TensorView, target: TensorView, threads: int | None) -> None: ...
def copy(source: TensorView, target: TensorView, threads: int | None) -> None: ...
