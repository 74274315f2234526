"""What each of torch's operators does with a compressed weight: view it, read it, or write to it."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch

from hans.core.errors import ParameterError
from hans.integrations.torch.weights import products
from hans.integrations.torch.weights.store import Store
from hans.integrations.torch.weights.view import DTYPES, View

aten = torch.ops.aten

# Their results never refer to an operand, so the weight can lie in the reused buffer.
_BRIEF_READERS = {
    *(aten.mm, aten.addmm, aten.bmm, aten.mv, aten.linear, aten.matmul, aten.embedding, aten._grouped_mm),
    *(aten.convolution, aten.convolution_backward, aten.conv1d, aten.conv2d, aten.conv3d),
}
_SHAPE_READERS = {aten.empty_like, aten.zeros_like, aten.ones_like, aten.full_like}


def run(kind: Any, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`kind` is the class of compressed weights."""
    if func is aten.detach.default:
        return _alias(type(args[0]), args[0], args[0]._view)
    if func is aten.set_.source_Tensor and not isinstance(args[0], kind):
        return func(args[0], args[1]._view.borrow())
    if written := _written_arguments(func):
        return _write(kind, func, written, args, kwargs)
    if func.is_view and isinstance(args[0], kind):
        # Inference mode leaves whole the operators that may or may not copy, such as `reshape` and `to`.
        result = func.decompose(*args, **kwargs)
        return _view(kind, func, args, kwargs) if result is NotImplemented else result
    if (result := _shortcut(kind, func, args, kwargs)) is not None:
        return result
    if func.overloadpacket in _SHAPE_READERS:
        device = kwargs.get("device") or args[0]._view.store.device
        return func(args[0]._view.on_meta(), *args[1:], **kwargs | {"device": device})
    return _read(kind, func, args, kwargs)


def _read(kind: Any, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    has_buffer = func.overloadpacket in _BRIEF_READERS
    destination = kwargs.get("device") if func is aten._to_copy.default else None
    decoded: dict[torch.UntypedStorage, tuple[Any, int]] = {}

    def read(weight: Any) -> torch.Tensor:
        nonlocal has_buffer
        briefly, has_buffer = has_buffer, False
        with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():
            plain: torch.Tensor = weight._view.decode(briefly=briefly, checked=_leaves(weight, destination))
        if not briefly:
            decoded[plain.untyped_storage()] = weight, weight._view.offset - plain.storage_offset()
        # `matmul` chooses its route by this.
        return plain.requires_grad_(weight.requires_grad and torch.is_inference_mode_enabled())

    def relink(result: torch.Tensor) -> Any:
        """Some operators give a view without saying so. A write to a view of the copy would be lost."""
        is_dense = type(result) is torch.Tensor and result.layout is torch.strided and not result.is_nested
        if not is_dense or result.untyped_storage() not in decoded:
            return result
        weight, shift = decoded[result.untyped_storage()]
        view = View.like(result, weight._view.store)
        return _alias(
            kind, weight, view._replace(offset=view.offset + shift * weight.itemsize // result.itemsize)
        )

    args, kwargs = _map(kind, read, args), {name: _map(kind, read, value) for name, value in kwargs.items()}
    if not torch.is_inference_mode_enabled():
        return _map(torch.Tensor, relink, func(*args, **kwargs))
    # Its views of the weight then inherit `requires_grad`.
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
        result = func(*args, **kwargs)
    return _map(torch.Tensor, relink, result)


def _leaves(weight: Any, destination: torch.device | None) -> bool:
    """A copy to another device may be a weight's last use, so no later one would report its damage."""
    return destination is not None and destination != weight._view.store.device


def _map(kind: Any, function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_map(kind, function, item) for item in value)
    return function(value) if isinstance(value, kind) else value


def _alias(kind: Any, source: torch.Tensor, view: View) -> Any:
    if source.is_inference() == torch.is_inference_mode_enabled():
        return kind(view)
    with torch.inference_mode(source.is_inference()):
        return kind(view)


def _view(kind: Any, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def wrap(shaped: torch.Tensor) -> Any:
        if shaped.is_neg() or shaped.is_conj():
            raise ParameterError(f"{func} cannot view a compressed weight: clone it first")
        return _alias(kind, args[0], View.like(shaped, args[0]._view.store))

    return _map(torch.Tensor, wrap, func(args[0]._view.on_meta(), *args[1:], **kwargs))


@cache
def _written_arguments(func: Any) -> dict[int, str]:
    """The schemas of torch.distributed's operators, and of batch norms, do not say what they write to."""
    return {
        place: each.name
        for place, each in enumerate(func._schema.arguments)
        if (each.alias_info and each.alias_info.is_write)
        or func.namespace == "c10d"
        or each.name in ("running_mean", "running_var")
    }


def _write(kind: Any, func: Any, written: dict[int, str], args: Any, kwargs: dict[str, Any]) -> Any:
    if func is aten.detach_.default:
        return args[0]
    if torch.Tag.inplace_view in func.tags or func.overloadpacket is aten.set_:
        raise ParameterError(f"{func} would change a compressed weight's shape or memory: clone it first")
    loans: list[tuple[Any, torch.Tensor]] = []

    def borrow(weight: Any) -> torch.Tensor:
        loans.append((weight, weight._view.borrow()))
        return loans[-1][1]

    def read(weight: Any) -> Any:
        destination = args[0].device if func is aten.copy_.default else None
        return weight._view.decode(checked=bool(loans) or _leaves(weight, destination))

    # Targets come first, so that an operand which overlaps one sees the same memory.
    args = [_map(kind, borrow, value) if place in written else value for place, value in enumerate(args)]
    kwargs = {k: _map(kind, borrow, value) if k in written.values() else value for k, value in kwargs.items()}
    args, values = _map(kind, read, (args, list(kwargs.values())))
    result = func(*args, **dict(zip(kwargs, values, strict=True)))
    if any(plain.shape != weight._view.shape for weight, plain in loans):
        raise ParameterError(f"{func} cannot resize a compressed weight")
    owners = {id(plain): weight for weight, plain in loans}
    return _map(torch.Tensor, lambda tensor: owners.get(id(tensor), tensor), result)


def _shortcut(kind: Any, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The result, or None if it takes the whole weight."""
    views = [value._view if isinstance(value, kind) else None for value in args]
    match str(func).removeprefix("aten."), views:
        case "mm.default", [None, View() as weight]:
            return products.linear(args[0], weight.transposed(), None)
        case "addmm.default", [None, None, View() as weight] if not kwargs:
            return products.linear(args[1], weight.transposed(), args[0])
        case "matmul.default", [None, View() as weight]:
            return products.linear(args[0], weight.transposed(), None)
        case "linear.default", [None, View() as weight, *_]:
            return products.linear(args[0], weight, args[2] if len(args) > 2 else None)
        case "_grouped_mm.default", [None, View() as weight, None] if args[2] is not None and not kwargs:
            return products.grouped(args[0], weight, args[2])
        case "embedding.default", [View() as weight, None, *_] if len(weight.shape) == 2:
            return products.rows(weight, args[1])
        case "index_select.default", [View() as weight, None, None] if args[1] == 0 and args[2].ndim == 1:
            return products.rows(weight, args[2])
        case "index.Tensor", [View() as weight, None] if len(args[1]) == 1:
            return products.rows(weight, args[1][0])
        case "_to_copy.default", [View() as weight]:
            return _convert(kind, weight, kwargs)
    return None


def _convert(kind: Any, weight: View, options: dict[str, Any]) -> Any:
    """A whole weight stays compressed in another dtype or memory format, as `model.to` should leave it."""
    store, dtype = weight.store, options.get("dtype") or weight.dtype
    device = torch.device(options.get("device") or store.device)
    is_here = device.type == store.device.type and store.device.index in (None, device.index)
    stays_here = is_here and not options.get("pin_memory")
    if not (stays_here and dtype in DTYPES and weight.is_whole and len(weight.shape) > 1):
        return None
    if (source := store.source) and weight.shape == store.shape and not options.get("memory_format"):
        unread = Store(dtype, store.shape, store.settings, lambda: source().to(dtype))
        return kind(weight._replace(store=unread, dtype=dtype))
    plain = aten._to_copy.default(weight.decode(), **options)
    return kind(View.compressing(plain, store.settings, store.is_transposed and plain.ndim == 2))
