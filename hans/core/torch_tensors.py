"""Making and changing torch tensors. torch is imported only when a torch result is asked for."""

from typing import Any

from hans.core.dtypes import BY_NAME, DType
from hans.core.errors import ParameterError


def import_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise ParameterError('framework "pt" needs torch, which is not installed') from error
    return torch


def torch_dtype(dtype: DType) -> Any:
    torch = import_torch()
    # torch names some sub-byte integers, but cannot compute with them.
    if dtype.name not in BY_NAME or dtype.name.endswith(("int4", "int2")) or not hasattr(torch, dtype.name):
        raise ParameterError(f'torch has no dtype {dtype}: use framework="np"')
    return getattr(torch, dtype.name)


def note_torch_write(owner: Any) -> None:
    """Tell autograd that a tensor changes in place, as torch's own `out=` does."""
    if not owner[0].is_inference():
        import_torch().autograd.graph.increment_version(owner[0])
