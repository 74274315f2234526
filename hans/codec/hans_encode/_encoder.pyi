from hans.core.view import TensorView

WORKSPACE_PER_THREAD: int

def run_hans_encode(
    source: TensorView,
    pdf: TensorView,
    statistic: bool,
    flags: int,
    mantissa: TensorView,
    fixed: TensorView,
    var: TensorView,
    workspace: TensorView,
    threads: int,
) -> tuple[int, int]: ...
