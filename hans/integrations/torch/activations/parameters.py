"""Tells a model's own tensors from activations."""

import itertools
import weakref

import torch

from hans.integrations.torch.activations.running_modules import running_modules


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
        self._models: dict[int, weakref.ref[torch.nn.Module]] = {}  # searched whole in this step

    def holds(self, tensor: torch.Tensor) -> bool:
        storage, base = tensor.untyped_storage(), tensor if tensor._base is None else tensor._base
        # The graph itself keeps a leaf that needs a gradient, so compressing one would only add a copy.
        if isinstance(base, torch.nn.Parameter) or (base.is_leaf and base.requires_grad):
            self._storages.add(storage)
        elif not base.requires_grad and storage not in self._storages and (modules := running_modules()):
            # `weight.detach()` and buffers carry no sign of where they belong.
            self._add_model(modules[-1])
            self._add_tensors_of(modules[0], recurse=False)  # it may have replaced a buffer since
        return storage in self._storages

    def end_step(self) -> None:
        self._models.clear()

    def _add_model(self, model: torch.nn.Module) -> None:
        known = self._models.get(id(model))
        if known is None or known() is not model:
            self._models[id(model)] = weakref.ref(model)
            self._add_tensors_of(model, recurse=True)

    def _add_tensors_of(self, module: torch.nn.Module, recurse: bool) -> None:
        for tensor in itertools.chain(module.parameters(recurse=recurse), module.buffers(recurse=recurse)):
            if has_plain_storage(tensor):
                self._storages.add(tensor.untyped_storage())
