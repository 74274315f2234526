"""Keeps hans's own tensor operations apart from whatever transforms, modes and tracers the caller runs."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from hans.integrations.torch.activations.private_torch import guard


@contextmanager
def plain_torch() -> Iterator[None]:
    """Inside, tensors are made and changed for real, and no `torch.func` transform or mode sees it."""
    # Autograd refuses a tensor that was made in inference mode.
    with torch.inference_mode(False) if torch.is_inference_mode_enabled() else nullcontext():  # noqa: SIM117
        with guard("_DisableFuncTorch"), guard("_DisableTorchDispatch"), guard("DisableTorchFunction"):
            yield


def is_recording() -> bool:
    """Whether operators are being recorded. The record would take a restored tensor for a constant."""
    return torch.jit.is_tracing() or get_proxy_mode() is not None  # type: ignore[attr-defined,no-untyped-call]
