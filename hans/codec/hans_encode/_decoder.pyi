from hans.codec.hans_encode._operator_header import Header
from hans.core.view import TensorView

WORKSPACE_PER_THREAD: int

def run_hans_decode(
    header: Header,
    mantissa: TensorView,
    fixed: TensorView,
    var: TensorView,
    target: TensorView,
    workspace: TensorView,
    threads: int,
) -> None: ...
