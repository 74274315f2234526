"""Tells a model's own tensors from activations."""

import itertools
import weakref

import torch

from hans.integrations.torch.activations.running_modules import running_modules

PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)


def has_plain_storage(tensor: torch.Tensor) -> bool:
    if type(tensor) not in PLAIN_TYPES or tensor.layout != torch.strided:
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
        self._trained: set[int] = set()
        self.gradient_bytes = 0  # in host memory, as far as this step has shown

    def recognises(self, tensor: torch.Tensor) -> bool:
        """What can be told only while `tensor` is being saved. `holds` has the last word."""
        base = tensor._base
        if base is None:
            base = tensor
        if base.requires_grad:  # the graph itself keeps such a leaf, so compressing it would only add a copy
            if is_leaf := base.is_leaf:
                self._count_gradient(base)
            return is_leaf
        if isinstance(base, torch.nn.Parameter):
            return True
        # `weight.detach()` and buffers carry no sign of where they belong.
        if not has_plain_storage(tensor):
            return False
        storage = tensor.untyped_storage()
        if storage not in self._storages and (modules := running_modules()):
            self._add_model(modules[-1])
            self._add_tensors_of(modules[0], recurse=False)  # it may have replaced a buffer since
        return storage in self._storages

    def holds(self, storage: torch.UntypedStorage, is_recognised: bool) -> bool:
        if is_recognised:
            self._storages.add(storage)
        return is_recognised or storage in self._storages

    def end_step(self) -> None:
        self._models.clear()
        self._trained.clear()
        self.gradient_bytes = 0

    def _count_gradient(self, leaf: torch.Tensor) -> None:
        if id(leaf) not in self._trained and leaf.is_cpu:
            self._trained.add(id(leaf))
            self.gradient_bytes += leaf.numel() * leaf.itemsize

    def _add_model(self, model: torch.nn.Module) -> None:
        known = self._models.get(id(model))
        if known is None or known() is not model:
            self._models[id(model)] = weakref.ref(model)
            self._add_tensors_of(model, recurse=True)

    def _add_tensors_of(self, module: torch.nn.Module, recurse: bool) -> None:
        for tensor in itertools.chain(module.parameters(recurse=recurse), module.buffers(recurse=recurse)):
            if has_plain_storage(tensor):
                self._storages.add(tensor.untyped_storage())
                if tensor.requires_grad:
                    self._count_gradient(tensor)
