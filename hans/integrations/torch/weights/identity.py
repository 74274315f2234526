"""Gives a tensor other contents while it stays the same object, which ties and optimizers hold."""

import torch

from hans.core.errors import ParameterError


def become(tensor: torch.Tensor, other: torch.Tensor) -> None:
    """`tensor` takes the class, attributes and values of `other`, and keeps its gradient and hooks.

    torch.utils.swap_tensors would refuse while a weak reference, a view or an earlier call's output exists.
    """
    gradient, hooks, later_hooks = tensor.grad, tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    torch.clear_autocast_cache()  # its weak references would prevent the swap
    torch._C._swap_tensor_impl(tensor, other)
    tensor.__class__, other.__class__ = other.__class__, tensor.__class__
    tensor.__dict__, other.__dict__ = other.__dict__, tensor.__dict__
    if gradient is not None:
        tensor.grad = gradient.to(tensor.device, tensor.dtype)
    # The same dictionaries, so that the hooks' handles still remove them.
    if hooks is not None:
        tensor._backward_hooks = hooks
    if later_hooks is not None:
        tensor._post_accumulate_grad_hooks = later_hooks
    if other.requires_grad and not other.is_inference():
        other.register_hook(_refuse_gradient)  # type: ignore[no-untyped-call]


def _refuse_gradient(_gradient: torch.Tensor) -> None:
    """Earlier graphs lead to the former contents, where a gradient would be lost."""
    raise ParameterError(
        "a weight was compressed or moved between the forward pass and this backward pass: "
        "run the forward pass again"
    )
