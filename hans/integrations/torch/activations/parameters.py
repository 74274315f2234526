"""Tells a model's own tensors from activations."""

import itertools
import weakref

import torch


def has_plain_storage(tensor: torch.Tensor) -> bool:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    if tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return False
    try:
        storage = tensor.untyped_storage()
        return storage.data_ptr() != 0 or storage.nbytes() == 0
    except RuntimeError:  # torch's internal wrappers and zero tensors have no memory
        return False


class ParameterStorages:
    """Goes by live storage, not by address: a freed tensor's address is soon another's."""

    def __init__(self) -> None:
        self._storages: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

    def add_module(self, module: torch.nn.Module) -> None:
        """Needed for `weight.detach()` and buffers, which carry no sign of where they belong."""
        for tensor in itertools.chain(module.parameters(recurse=False), module.buffers(recurse=False)):
            if has_plain_storage(tensor):
                self._storages.add(tensor.untyped_storage())

    def holds(self, tensor: torch.Tensor) -> bool:
        base = tensor if tensor._base is None else tensor._base
        # The graph itself keeps a leaf that needs a gradient, so compressing one would only add a copy.
        if isinstance(base, torch.nn.Parameter) or (base.is_leaf and base.requires_grad):
            self._storages.add(tensor.untyped_storage())
        return tensor.untyped_storage() in self._storages
