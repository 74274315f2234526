from hans.core.view import TensorView

def sum_groups(
    x: TensorView,
    length: int,
    inner: int,
    groups: int,
    starts: TensorView | None,
    out: TensorView,
    threads: int | None,
) -> None: ...
