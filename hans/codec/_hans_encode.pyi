from hans.core.view import TensorView

WORKSPACE_PER_THREAD: int

def fit_counts(counts: list[int], limit: int) -> list[int]: ...
def run_hans_encode(
    source: TensorView,
    pdf: TensorView,
    statistic: bool,
    reshuff: bool,
    fitted: bool,
    mantissa: TensorView,
    fixed: TensorView,
    var: TensorView,
    workspace: TensorView,
    threads: int,
) -> tuple[int, int]: ...
