"""Where a reader decodes, and where its results then go."""

from typing import Any, NamedTuple

from hans.core.devices import parse_device
from hans.core.errors import DeviceError, ParameterError
from hans.core.torch_tensors import import_torch
from hans.cuda.opening import open_gpu


class Placement(NamedTuple):
    decoder: str  # "cpu" or "cuda:N"
    torch_device: Any = None  # one that hans cannot decode on, which torch copies to

    def deliver(self, tensor: Any) -> Any:
        return tensor if self.torch_device is None else tensor.to(self.torch_device)


def placement(device: Any, framework: str) -> Placement:
    try:
        name = parse_device("cpu" if device is None else device)
    except ParameterError:
        if framework != "pt":
            raise
        return _through_host(device)
    if name == "cpu":
        return Placement(name)
    try:
        with open_gpu(name, framework) as gpu:
            return Placement(gpu.name)
    except DeviceError:
        if framework != "pt" or not import_torch().cuda.is_available():
            raise
    return _through_host(name)  # ROCm, or CUDA without the packages that hans decodes with


def _through_host(device: Any) -> Placement:
    torch = import_torch()
    try:
        target = torch.device(device)
    except (RuntimeError, TypeError, ValueError) as error:
        raise ParameterError(f"device must be one that torch knows, not {device!r}: {error}") from None
    if target.type == "cpu":
        return Placement("cpu")
    try:
        return Placement("cpu", torch.empty(0, device=target).device)
    except (RuntimeError, AssertionError, ImportError) as error:  # each back end has its own way to say so
        raise DeviceError(f"torch cannot use the device {target}: {error!s:.200}") from error
