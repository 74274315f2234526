from hans.codec.compressed_tensor import CompressedTensor
from hans.core.view import TensorView

def dot_tier_rows(x: TensorView, weight: CompressedTensor, out: TensorView, threads: int | None) -> bool: ...
