"""Lets a loader fill a model that is never plain as a whole."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from hans.integrations.torch.weights.model import compressed, is_worth_compressing
from hans.integrations.torch.weights.store import Settings, Store
from hans.integrations.torch.weights.tensor import CompressedWeight, attributes_of
from hans.integrations.torch.weights.view import View


def unread(read: Callable[[], Any], dtype: torch.dtype, shape: tuple[int, ...], settings: Settings) -> Any:
    """A tensor that a loader may rename, cast or join, and that takes no memory until a module gets it."""
    shaped = torch.empty(shape, dtype=dtype, device="meta")
    weight = CompressedWeight(View.like(shaped, Store(dtype, shape, settings, read)))
    return weight if is_worth_compressing(weight) else read()


@contextmanager
def compressing_on_arrival(settings: Settings) -> Iterator[None]:
    """Compresses each parameter that this thread gives to a module."""
    thread = threading.get_ident()

    def on_parameter(module: nn.Module, _name: str, weight: Any) -> Any:
        if threading.get_ident() != thread or weight is None:
            return None
        if is_worth_compressing(weight):
            return compressed(weight, module, settings)
        if isinstance(weight, CompressedWeight):  # a small part of a larger tensor
            plain = nn.Parameter(weight._view.decode().clone(), weight.requires_grad)
            plain.__dict__.update(attributes_of(weight))
            return plain
        return None

    def on_buffer(_module: nn.Module, _name: str, buffer: Any) -> Any:
        if threading.get_ident() != thread or not isinstance(buffer, CompressedWeight):
            return None
        plain = buffer._view.decode()
        plain.__dict__.update(attributes_of(buffer))
        return plain

    with (
        nn.modules.module.register_module_parameter_registration_hook(on_parameter),
        nn.modules.module.register_module_buffer_registration_hook(on_buffer),
    ):
        yield
