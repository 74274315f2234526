"""All that the core knows about torch. It imports torch only when asked for a torch result."""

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


def describe_torch(
    tensor: Any, name: str
) -> tuple[int, DType, tuple[int, ...], tuple[int, ...], Any, bool, str]:
    """Address, dtype, shape, byte strides, owner, writability and location."""
    if not (tensor.is_cpu or tensor.is_cuda):
        raise ParameterError(f"{name} is on device {tensor.device}, not in host memory")
    if tensor.is_nested or tensor.is_quantized or str(tensor.layout) != "torch.strided":
        raise ParameterError(f"{name} is sparse, nested or quantized; pass its dense parts")
    dtype = BY_NAME.get(str(tensor.dtype).removeprefix("torch."))
    if dtype is None:
        raise ParameterError(f"{name} has dtype {tensor.dtype}, which hans does not know; view it as uint8")
    is_lazy = tensor.is_conj() or tensor.is_neg()  # its memory does not hold its values
    if is_lazy:
        tensor = tensor.resolve_conj().resolve_neg()
    shape, strides = tuple(tensor.shape), tensor.stride()
    last = tensor.storage_offset() + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
    try:
        address, storage = tensor.data_ptr(), tensor.untyped_storage()
    except RuntimeError as error:
        raise ParameterError(f"{name} has no memory of its own: {error}") from error
    if 0 not in shape and (not address or storage.nbytes() < (last + 1) * dtype.itemsize):
        raise ParameterError(f"{name} has no memory behind it: it is a wrapper, or its storage was freed")
    # The storage is held too, as assigning to `tensor.data` would release it.
    return (
        address,
        dtype,
        shape,
        tuple(step * dtype.itemsize for step in strides),
        (tensor, storage),
        not is_lazy,
        "cpu" if tensor.is_cpu else str(tensor.device),
    )


def note_torch_write(owner: Any) -> None:
    """Tell autograd that a tensor changes in place, as torch's own `out=` does."""
    if not owner[0].is_inference():
        import_torch().autograd.graph.increment_version(owner[0])
