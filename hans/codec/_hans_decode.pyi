from hans.codec._slots import Header
from hans.core.view import TensorView

WORKSPACE_PER_THREAD: int

def check_buffers(header: Header, mantissa: TensorView, fixed: TensorView, var: TensorView) -> None: ...
def run_hans_decode(
    header: Header,
    mantissa: TensorView,
    fixed: TensorView,
    var: TensorView,
    target: TensorView,
    workspace: TensorView,
    threads: int,
) -> None: ...
