"""Lets any of torch's operators take tensors of the emulated GPU, within `with Operators():` on one thread.

An operator runs at once, after what its stream holds, so this can hide a missing wait.
"""

import contextlib

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.cuda.emulator.as_torch import Stream, plain_empty
from tests.cuda.emulator.memory import DEVICE, allocate, as_the_device, driver

aten = torch.ops.aten
ON_ONE_DEVICE = (aten.mm, aten.addmm, aten.bmm, aten.cat, aten.equal, aten.embedding)


def on_device(tensor):
    if tensor.is_cuda:
        return tensor
    data = allocate(tensor.untyped_storage().nbytes(), DEVICE, Stream.current())
    storage = torch.from_numpy(data).untyped_storage()
    moved = plain_empty(0, dtype=tensor.dtype).set_(
        storage, tensor.storage_offset(), tensor.shape, tensor.stride()
    )
    with as_the_device():
        storage[: tensor.untyped_storage().nbytes()].copy_(tensor.untyped_storage())
    return moved


class _Kernels(TorchDispatchMode):
    destination = None  # of the copy or the new tensor that is being made; by default that of the arguments

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        for kind in types:
            if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
                return self._let_subclass_run(kind, operator, types, args, kwargs or {})
        device = (kwargs or {}).get("device")
        if device is not None and torch.device(device).type == "cuda":  # only a subclass names it here
            with self.bound_for("cuda"):
                return self.__torch_dispatch__(
                    operator, types, args, kwargs | {"device": torch.device("cpu")}
                )
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        uses_gpu = self.destination == "cuda" or any(tensor.is_cuda for tensor in tensors)
        if not uses_gpu or operator.is_view or operator.overloadpacket in (aten.set_, aten.lift_fresh):
            return operator(*args, **(kwargs or {}))
        is_strict = torch.Tag.pointwise in operator.tags or operator.overloadpacket in ON_ONE_DEVICE
        if is_strict and not self.destination and any(tensor.is_cpu and tensor.dim() for tensor in tensors):
            raise RuntimeError(f"{operator} was given tensors on cuda:0 and on the CPU")
        driver.emulator_synchronize(Stream.current().ptr)
        with as_the_device():
            result = operator(*args, **(kwargs or {}))
        if self.destination == "cpu" or operator._schema.is_mutable:
            return result
        return tree_map_only(torch.Tensor, on_device, result)

    @contextlib.contextmanager
    def bound_for(self, destination):
        outer, self.destination = self.destination, destination
        try:
            yield
        finally:
            self.destination = outer

    def _let_subclass_run(self, kind, operator, types, args, kwargs):
        """It sees the device that was asked for, and its own operators come back here."""
        if self.destination == "cuda":
            kwargs = kwargs | {"device": torch.device("cuda:0")}
        with self, self.bound_for("cpu" if self.destination == "cpu" else None):
            return kind.__torch_dispatch__(operator, types, args, kwargs)


class _DeviceArguments(TorchFunctionMode):
    """A build without CUDA refuses the name before any operator is reached."""

    def __init__(self, kernels):
        super().__init__()
        self._kernels = kernels

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch._C.TensorBase.to:
            device, dtype, *_ = torch._C._nn._parse_to(
                *args[1:], **{k: v for k, v in kwargs.items() if k != "copy"}
            )
            if device is not None:
                device = args[1].device if args[1:] and isinstance(args[1], torch.Tensor) else device
                moves = device.type != args[0].device.type
                args, kwargs = args[:1], {"device": device, "dtype": dtype, "copy": kwargs.get("copy", moves)}
        if kwargs.get("device") is None or function is torch._C._nn._parse_to:
            return function(*args, **kwargs)
        destination = "cuda" if type(kwargs["device"]) is int else torch.device(kwargs["device"]).type
        if destination not in ("cpu", "cuda"):
            return function(*args, **kwargs)
        with self._kernels.bound_for(destination):
            result = function(*args, **kwargs | {"device": "cpu"})
        return result.cuda() if destination == "cuda" else result  # torch.tensor() calls no operator


@contextlib.contextmanager
def Operators():
    with _Kernels() as kernels, _DeviceArguments(kernels):
        yield
