"""The private names of torch that hans uses. Each is looked up when needed, and may be missing."""

from contextlib import AbstractContextManager, nullcontext

import torch

# Hooks switch off autograd's check for writes in place, and only `_version` can restore it. `_base` tells a
# view of a parameter.
ESSENTIALS = ("_version", "_base")

_unused_storage: torch.UntypedStorage | None = None


def missing_essentials() -> list[str]:
    return [f"Tensor.{name}" for name in ESSENTIALS if not hasattr(torch.Tensor, name)]


def guard(name: str) -> AbstractContextManager[object]:
    return getattr(torch._C, name, nullcontext)()


def may_have_tensors(storage: torch.UntypedStorage) -> bool:
    """Whether any tensor points to `storage`. True where torch cannot tell."""
    global _unused_storage
    count_owners = getattr(torch._C, "_storage_Use_Count", None)
    if count_owners is None or not hasattr(storage, "_cdata"):
        return True
    if _unused_storage is None:
        _unused_storage = torch.empty(1, device="cpu").untyped_storage()
    return bool(count_owners(storage._cdata) > count_owners(_unused_storage._cdata))
