"""Tells which GPU a tensor is on, or an argument names, without loading any GPU library."""

import re
import sys
from typing import Any

from hans.core.errors import ParameterError
from hans.core.torch_tensors import import_torch

DLPACK_CUDA = (2, 13)  # device memory, and managed memory


def parse_device(device: Any) -> str:
    """As "cpu", "cuda:N", or "cuda" for the current GPU. Also takes an index, or a framework's device."""
    index = device.id if type(device).__module__.startswith("cupy") else device
    name = f"cuda:{index}" if type(index) is int else str(device)
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]{0,3}))?", name):
        raise ParameterError(f'device must be "cpu", "cuda", "cuda:N" or an index, not {device!r}')
    return name


def is_torch(tensor: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(tensor, torch.Tensor)


def framework_of(tensor: Any) -> str:
    return "pt" if is_torch(tensor) else "np"


def device_of(tensor: Any) -> str:
    """The GPU that holds a tensor, as "cuda:N"; "cpu" for anything else."""
    if is_torch(tensor):
        return str(tensor.device) if tensor.is_cuda else "cpu"
    kind, index = tensor.__dlpack_device__() if hasattr(tensor, "__dlpack_device__") else (None, None)
    return f"cuda:{index}" if kind in DLPACK_CUDA else "cpu"


def common_device(tensors: dict[str, Any], asked: str = "cpu") -> str:
    """The one GPU that the tensors are on; `asked` if they are all in host memory."""
    found, first = asked, "device"
    for name, tensor in tensors.items():
        device = device_of(tensor)
        if device == "cpu":
            continue
        if found not in ("cpu", "cuda", device):
            raise ParameterError(f"{name} is on {device}, and {first} on {found}: one call uses one GPU")
        found, first = device, name
    return found


def result_device(device: Any, out: Any) -> str | None:
    """Where `device=` and `out=` want a result; None if neither is given."""
    asked = None if device is None else parse_device(device)
    if out is None:
        return asked
    actual = device_of(out)
    if asked not in (None, actual, actual.partition(":")[0]):
        raise ParameterError(f"out is on {actual}, and device is {asked}")
    return actual


def is_rocm(framework: str) -> bool:
    """ROCm's torch calls its GPUs "cuda" too, but hans has no kernels for them."""
    return framework == "pt" and import_torch().version.hip is not None
