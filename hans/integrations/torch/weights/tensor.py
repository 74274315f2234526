"""The tensor that stands in for a weight. It works below autograd, which so saves it compressed."""

import copy
import warnings
from typing import Any

import torch

from hans.core.errors import ParameterError
from hans.integrations.torch.weights import operators, products
from hans.integrations.torch.weights.assignments import watch_data_assignments
from hans.integrations.torch.weights.gpu_store import GpuStore
from hans.integrations.torch.weights.identity import become
from hans.integrations.torch.weights.store import Store
from hans.integrations.torch.weights.view import View

_OWN_ATTRIBUTES = ("_view", "_loan")


class CompressedWeight(torch.Tensor):
    _view: View
    _loan: torch.Tensor | None = None  # keeps an address valid for as long as this tensor lives

    # With it, torch's own attention and encoder layers would leave their fused route, and round differently.
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls: Any, view: View) -> Any:
        self = torch.Tensor._make_wrapper_subclass(
            cls, view.shape, view.strides, view.offset, dtype=view.dtype, device=view.store.device
        )
        self._view = view
        torch._C._set_throw_on_mutable_data_ptr(self)  # for compiled code that goes straight for the memory
        watch_data_assignments(CompressedWeight)
        return self

    def __init__(self, view: View) -> None:
        pass

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        return operators.run(CompressedWeight, func, args, kwargs or {})

    @property
    def data(self) -> torch.Tensor:
        """Plain, because it is often assigned to another tensor's `data`, where no subclass has a say."""
        return self._view.borrow()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"data must be a tensor, not {type(value).__name__}")
        store = self._view.store
        if not isinstance(value, CompressedWeight):
            if not (
                store.is_over_loan(value)
                if isinstance(store, GpuStore)
                else products.is_plain(value, value.dtype)
            ):
                self._become(value)
                return
            store = store if store.has_lent(value) else Store.over(value, store.settings)
            value = CompressedWeight(View.like(value, store))
        if value is not self:
            torch.Tensor.data.__set__(self, value)  # type: ignore[attr-defined]
            self._view, self._loan = (
                value._view,
                self._loan if value._view.store is self._view.store else None,
            )

    def _become(self, value: torch.Tensor) -> None:
        """Turns into a plain tensor, as on another device. It stays the same object, so ties hold."""
        plain = value.detach().requires_grad_(self.requires_grad)
        plain = torch.nn.Parameter(plain, self.requires_grad) if self._is_parameter() else plain
        plain.__dict__.update(attributes_of(self))
        become(self, plain)

    def _is_parameter(self) -> bool:
        return isinstance(self, torch.nn.Parameter)

    def _pinned(self) -> torch.Tensor:
        if self._loan is None:
            if self._is_parameter() and self._view.store.packed:
                warnings.warn(
                    "a compressed weight was asked for its address, so it stays plain until the next "
                    "compress_weights(model)",
                    stacklevel=3,
                )
            self._loan = self._view.borrow()
        torch.Tensor.data.__set__(self, self._loan)  # type: ignore[attr-defined]
        return self._loan

    def _unpin(self) -> None:
        torch.Tensor.data.__set__(self, CompressedWeight(self._view))  # type: ignore[attr-defined]
        self._loan = None

    def data_ptr(self) -> int:
        return self._pinned().data_ptr()

    def const_data_ptr(self) -> int:
        return self._pinned().data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        return self._pinned().untyped_storage()

    def set_(self, *args: Any, **kwargs: Any) -> Any:
        """torch's parametrizations set a weight's values in this way."""
        if kwargs or len(args) != 1 or not isinstance(args[0], torch.Tensor) or args[0].dtype != self.dtype:
            return super().set_(*args, **kwargs)
        self.data = args[0]
        torch.autograd.graph.increment_version(self)
        return self

    def is_set_to(self, tensor: torch.Tensor) -> bool:
        if isinstance(tensor, CompressedWeight):
            return self._view == tensor._view
        return self._view.store.has_lent(tensor) and self.data.is_set_to(tensor)

    def is_shared(self) -> bool:
        return False

    def share_memory_(self) -> Any:
        raise ParameterError("a compressed weight cannot move to shared memory; a forked process shares it")

    def numpy(self, *, force: bool = False) -> Any:
        return self.data.requires_grad_(self.requires_grad).numpy(force=force)

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any:
        return self.data.requires_grad_(self.requires_grad).__dlpack__(*args, **kwargs)

    def tolist(self) -> Any:
        return self._view.decode().tolist()

    def apply_(self, callable: Any) -> Any:
        self.data.apply_(callable)
        return self

    def map_(self, other: torch.Tensor, callable: Any) -> Any:
        self.data.map_(other.data, callable)
        return self

    def map2_(self, x: torch.Tensor, y: torch.Tensor, callable: Any) -> Any:
        self.data.map2_(x.data, y.data, callable)
        return self

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"CompressedWeight({self._view.decode()!r}, requires_grad={self.requires_grad})"

    def __format__(self, format_spec: str) -> str:
        return format(self.item(), format_spec) if self.ndim == 0 else super().__format__(format_spec)  # type: ignore[no-untyped-call]

    def __copy__(self) -> Any:
        return rebuild(type(self), self._view, self.requires_grad, attributes_of(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        view = self._view._replace(store=copy.deepcopy(self._view.store, memo))
        return rebuild(type(self), view, self.requires_grad, copy.deepcopy(attributes_of(self), memo))

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._is_parameter():
            return rebuild, (type(self), self._view, self.requires_grad, attributes_of(self))
        # A saved state_dict is an ordinary one, which opens with weights_only=True and without hans.
        plain = self._view.over(self._view.store.snapshot())
        return plain.requires_grad_(self.requires_grad).__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


class LinearWeight(CompressedWeight):
    """Takes a Linear's call before torch splits it up, which would cost as much as a small product."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        if func is _linear and len(args) == 3 and len(types) == 1 and type(args[1]) is cls:
            x, weight, bias = args
            is_recorded = torch.is_grad_enabled() and any(a is not None and a.requires_grad for a in args)
            if not (is_recorded or torch.is_autocast_enabled("cpu") or _is_transformed()):
                out = products.linear(x, weight._view, bias)
                if out is not None:
                    return out
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **(kwargs or {}))


_linear = torch.nn.functional.linear


def _is_transformed() -> bool:
    """Whether vmap, forward-mode differentiation or a tracer has to see each operator."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._get_tracing_state() is not None
        or torch._C._len_torch_dispatch_stack() > 0
    )


def attributes_of(tensor: torch.Tensor) -> dict[str, Any]:
    return {name: value for name, value in tensor.__dict__.items() if name not in _OWN_ATTRIBUTES}


def rebuild(kind: type[CompressedWeight], view: View, requires_grad: bool, attributes: dict[str, Any]) -> Any:
    """Pickles name this function."""
    weight = kind(view).requires_grad_(requires_grad)
    weight.__dict__.update(attributes)
    return weight
