"""Lets the CPU's codec stand in for a GPU that has no kernels, on copies that torch makes."""

from typing import Any

from hans.core.devices import device_of, is_torch
from hans.core.errors import DeviceError
from hans.core.results import check_disjoint
from hans.core.torch_tensors import import_torch
from hans.core.view import any_view_of, check_writable


class HostCopies:
    """For one call. Its `inputs` and `outputs`, by name, may be anything; those on `device` are replaced."""

    def __init__(self, device: str, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        torch = import_torch()
        if not torch.cuda.is_available():
            raise DeviceError(f"torch {torch.__version__} sees no GPU")
        self._device = device
        # The copies would hide memory that is shared.
        read = {name: any_view_of(x, name, None) for name, x in inputs.items() if _is_on_gpu(x)}
        self._written = {name: x for name, x in outputs.items() if _is_on_gpu(x)}
        check_disjoint(
            {name: check_writable(any_view_of(x, name, None), x, name) for name, x in self._written.items()},
            read,
        )
        # Outputs are copied too, as a call leaves the rest of a buffer as it was.
        self._copies = {
            name: x.detach().cpu() if _is_on_gpu(x) else x for name, x in (inputs | outputs).items()
        }

    def __getitem__(self, name: str) -> Any:
        return self._copies[name]

    def write_back(self) -> None:
        for name, output in self._written.items():
            with import_torch().inference_mode(output.is_inference()):
                output.detach().copy_(self._copies[name])

    def to_device(self, result: Any) -> Any:
        return result.to(self._device)


def _is_on_gpu(tensor: Any) -> bool:
    return is_torch(tensor) and device_of(tensor) != "cpu"
