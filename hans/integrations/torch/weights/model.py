"""compress_weights."""

import gc
import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, TypeVar

import torch
from torch import nn

from hans.codec import check_level
from hans.core.errors import ParameterError
from hans.integrations.torch.weights.identity import become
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
        if not (weight.is_cpu or weight.is_cuda):
            raise ParameterError(
                f"{name} is on {weight.device}, and weights stay compressed on the CPU or CUDA"
            )
        if weight.is_cuda and settings.level != "fastest":
            raise ParameterError(f'{name} is on {weight.device}, where only level "fastest" has kernels')
    places: dict[nn.Parameter, list[nn.Module]] = defaultdict(list)  # a tied weight has several
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            places[weight].append(module)
    fused = {
        part for layer in model.modules() if isinstance(layer, _FUSED_LAYERS) for part in layer.modules()
    }
    shared = _sharing_memory([*model.parameters(), *model.buffers()])
    former = {}
    with torch.inference_mode(False), torch.no_grad():
        for name, weight in model.named_parameters():
            if id(weight) in shared or not _is_known(weight):
                continue
            former[name], modules = weakref.ref(_memory_of(weight)), places[weight]
            if is_worth_compressing(weight):
                is_linear = any(isinstance(each, nn.Linear) for each in modules) and fused.isdisjoint(modules)
                _compress(weight, modules[0], settings, LinearWeight if is_linear else CompressedWeight)
            elif (
                _is_dense(weight)
                and weight.is_cpu
                and weight.numel()
                and not weight.untyped_storage().resizable()
            ):
                _move_out_of_file(weight)
    _warn_of_survivors(model, former)
    return_freed_memory()


def is_worth_compressing(weight: torch.Tensor) -> bool:
    return _is_known(weight) and weight.dtype in DTYPES and weight.ndim > 1 and weight.numel() >= MIN_ELEMENTS


def compressed(weight: torch.Tensor, module: nn.Module, settings: Settings) -> Any:
    """A parameter with these settings: `weight` itself, if it has them."""
    plain = weight
    if isinstance(weight, CompressedWeight):
        old = weight._view
        if old.store.settings is settings and old.store.packed and old.is_whole:
            return weight
        plain = old.store.source() if old.store.source and _is_as_stored(old) else old.decode()
    view = View.compressing(plain, settings, _goes_by_columns(weight, module, settings))
    return rebuild(CompressedWeight, view, weight.requires_grad, attributes_of(weight) | {"_is_param": True})


def _goes_by_columns(weight: torch.Tensor, module: nn.Module, settings: Settings) -> bool:
    """transformers' Conv1D has a column for each output, and the direct product reads rows."""
    return not settings.exact and type(module).__name__ == "Conv1D" and weight.ndim == 2


def _is_as_stored(view: View) -> bool:
    return (
        view.shape == view.store.shape and view.dtype is view.store.dtype and view.on_meta().is_contiguous()
    )


def _compress(weight: Any, module: nn.Module, settings: Settings, kind: type[CompressedWeight]) -> None:
    """The parameter stays the same object, so that ties hold, and an optimizer still steps it."""
    if not isinstance(weight, CompressedWeight):
        become(weight, compressed(weight, module, settings))
    elif (view := weight._view).is_whole and not (view.store.source or view.store.is_foreign):
        view.store.change(settings, _goes_by_columns(weight, module, settings) and _is_as_stored(view))
        weight._unpin()
    else:
        weight.data = compressed(weight, module, settings)
    weight.__class__ = kind


def _memory_of(tensor: torch.Tensor) -> object:
    """What every view of the tensor keeps alive."""
    if not isinstance(tensor, CompressedWeight):
        return tensor.untyped_storage()
    store = tensor._view.store
    return store.lend() if store.is_foreign else store


def _warn_of_survivors(model: nn.Module, former: dict[str, "weakref.ref[Any]"]) -> None:
    """A write to a weight's former memory no longer reaches it."""
    kept = {_memory_of(tensor) for tensor in (*model.parameters(), *model.buffers()) if _is_known(tensor)}

    def survivors() -> list[str]:
        return [name for name, memory in former.items() if memory() is not None and memory() not in kept]

    if survivors():
        gc.collect()
    if names := survivors():
        warnings.warn(
            f"the former memory of {len(names)} weights, such as {names[0]}, is still held, by an earlier "
            "state_dict, view or output. It is not freed, and a write to it will not reach the model",
            stacklevel=4,
        )


def _is_known(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, CompressedWeight) or (_is_dense(tensor) and (tensor.is_cpu or tensor.is_cuda))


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
