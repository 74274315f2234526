"""compress_weights."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

import torch
from torch import nn

from hans.codec import check_level
from hans.core.errors import ParameterError
from hans.integrations.torch.weights.memory import ALIGNMENT, aligned, return_freed_memory
from hans.integrations.torch.weights.store import Settings
from hans.integrations.torch.weights.tensor import CompressedWeight, LinearWeight, attributes_of, rebuild
from hans.integrations.torch.weights.view import DTYPES, View

Model = TypeVar("Model", bound=nn.Module)

MIN_ELEMENTS = 4096  # fewer save less than their bookkeeping takes
_FUSED_LAYERS = (nn.MultiheadAttention, nn.TransformerEncoderLayer)


def compress_weights(model: Model, *, level: str = "fastest", exact: bool = False) -> Model:
    """Keep the model's BF16, FP16 and FP32 matrices compressed in memory. Works in place; returns the model.

    The weights keep every bit. With `exact`, so do the results; without it, products are quicker, and sum
    in another order.
    """
    if not isinstance(model, nn.Module):
        raise ParameterError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    compress_model(model, make_settings(level, exact))
    return model


def make_settings(level: str, exact: bool) -> Settings:
    check_level(level)
    if not isinstance(exact, bool):
        raise ParameterError(f"exact must be True or False, not {exact!r}")
    return Settings(level, exact)


def compress_model(model: nn.Module, settings: Settings) -> None:
    for name, weight in model.named_parameters():
        if nn.parameter.is_lazy(weight):
            raise ParameterError(f"{name} has no values yet: run the model once before compressing it")
        if not weight.is_cpu:
            raise ParameterError(f"{name} is on {weight.device}, and only weights on the CPU stay compressed")
    places: dict[int, list[tuple[nn.Module, str]]] = defaultdict(list)  # a tied weight has several
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False, remove_duplicate=False):
            places[id(weight)].append((module, name))
    fused = {
        part for layer in model.modules() if isinstance(layer, _FUSED_LAYERS) for part in layer.modules()
    }
    shared = _sharing_memory([*model.parameters(), *model.buffers()])
    with torch.inference_mode(False), torch.no_grad():
        for key, owners in places.items():
            weight = owners[0][0]._parameters[owners[0][1]]  # type: ignore[assignment]
            modules = [module for module, _ in owners]
            if key in shared:
                continue
            if is_worth_compressing(weight):
                is_linear = any(isinstance(each, nn.Linear) for each in modules) and fused.isdisjoint(modules)
                kind = LinearWeight if is_linear else CompressedWeight
                _replace(weight, compressed(weight, modules[0], settings), kind, owners)
            elif _is_dense(weight) and weight.numel() and not weight.untyped_storage().resizable():
                _move_out_of_file(weight)
    return_freed_memory()


def is_worth_compressing(weight: torch.Tensor) -> bool:
    is_known = isinstance(weight, CompressedWeight) or (_is_dense(weight) and weight.is_cpu)
    return is_known and weight.dtype in DTYPES and weight.ndim > 1 and weight.numel() >= MIN_ELEMENTS


def compressed(weight: torch.Tensor, module: nn.Module, settings: Settings) -> Any:
    """A parameter with these settings: `weight` itself, if it has them."""
    # transformers' Conv1D has a column for each output, and the direct product reads rows.
    by_columns = not settings.exact and type(module).__name__ == "Conv1D" and weight.ndim == 2
    plain = weight
    if isinstance(weight, CompressedWeight):
        old = weight._view
        if old.store.settings is settings and old.store.packed and old.is_whole:
            return weight
        plain = old.store.source() if old.store.source and _is_as_stored(old) else old.decode()
    view = View.compressing(plain, settings, by_columns)
    return rebuild(CompressedWeight, view, weight.requires_grad, attributes_of(weight) | {"_is_param": True})


def _is_as_stored(view: View) -> bool:
    return (
        view.shape == view.store.shape and view.dtype is view.store.dtype and view.on_meta().is_contiguous()
    )


def _replace(old: Any, new: Any, kind: type[CompressedWeight], owners: list[tuple[nn.Module, str]]) -> None:
    """The parameter stays the same object where torch allows, so that an optimizer still holds it."""
    if isinstance(old, CompressedWeight):
        old.data, old.__class__ = new, kind
        return
    new.__class__, new.grad = kind, old.grad
    for hook in (old._backward_hooks or {}).values():
        new.register_hook(hook)
    for hook in (old._post_accumulate_grad_hooks or {}).values():
        new.register_post_accumulate_grad_hook(hook)
    if not old._backward_hooks and not old._post_accumulate_grad_hooks:
        with suppress(RuntimeError):  # a view or a graph refers to it
            torch.utils.swap_tensors(old, new)  # type: ignore[no-untyped-call]
            return
    for module, name in owners:
        setattr(module, name, new)


def _is_dense(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in (torch.Tensor, nn.Parameter) and not (tensor.is_nested or tensor.is_quantized)
    return is_plain and tensor.layout is torch.strided


def _sharing_memory(tensors: Iterable[torch.Tensor]) -> set[int]:
    """The ids of those that overlap another. Compressed apart, they would miss each other's writes."""
    extents = []
    for tensor in tensors:
        if isinstance(tensor, CompressedWeight):
            place, start = id(tensor._view.store), int(tensor.storage_offset()) * tensor.itemsize
        elif _is_dense(tensor) and tensor.numel():
            place, start = 0, tensor.data_ptr()
        else:
            continue
        last = sum((length - 1) * step for length, step in zip(tensor.shape, tensor.stride(), strict=True))
        extents.append(((place, start), (place, start + (last + 1) * tensor.itemsize), id(tensor)))
    shared, reached, furthest = set(), (0, 0), 0
    for first, end, key in sorted(extents):
        if first < reached:
            shared |= {key, furthest}
        if end > reached:
            reached, furthest = end, key
    return shared


def _move_out_of_file(weight: torch.Tensor) -> None:
    """One small weight would keep a whole mapped file in the process."""
    if weight.is_contiguous() and not weight.is_shared() and not weight.is_inference():  # type: ignore[no-untyped-call]
        memory = torch.frombuffer(aligned(weight.nbytes, weight.data_ptr() % ALIGNMENT), dtype=weight.dtype)
        weight.data = memory.view(weight.shape).copy_(weight)
