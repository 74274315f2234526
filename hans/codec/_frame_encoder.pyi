from hans.core.dtypes import DType
from hans.core.view import TensorView

def encode_frame(
    source: TensorView,
    coded_as: DType,
    shape: tuple[int, ...],
    thorough: bool,
    base: TensorView | None,
    threads: int | None,
) -> bytes: ...
