"""Where a tensor lies in a store."""

from typing import NamedTuple

import torch

from hans.codec.compressed_tensor import CompressedTensor
from hans.integrations.torch.weights.gpu_store import GpuStore, store_of
from hans.integrations.torch.weights.memory import aligned
from hans.integrations.torch.weights.store import Settings, Store, tensor_over

DTYPES = (torch.bfloat16, torch.float16, torch.float32)


class View(NamedTuple):
    store: Store
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def like(cls, tensor: torch.Tensor, store: Store) -> "View":
        return cls(store, tensor.dtype, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))

    @classmethod
    def compressing(cls, plain: torch.Tensor, settings: Settings, is_transposed: bool = False) -> "View":
        """Keeps the order of the axes in memory, such as channels_last."""
        plain = plain.detach()
        order = sorted(range(plain.ndim), key=plain.stride, reverse=True)
        if plain.is_contiguous() or not plain.permute(order).is_contiguous():
            plain = stored = plain.contiguous()
        else:
            stored, is_transposed = plain.permute(order), False
        return cls.like(plain, store_of(stored, settings, is_transposed))._replace(offset=0)

    @property
    def span(self) -> int:
        """The elements from the first to the last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))

    @property
    def skew(self) -> int:
        """How far past an aligned address the plain tensor would start."""
        return self.store.skew + self.offset * self.dtype.itemsize

    @property
    def is_whole(self) -> bool:
        return self.span == torch.Size(self.shape).numel() == self.store.nbytes // self.dtype.itemsize

    def transposed(self) -> "View":
        return View(self.store, self.dtype, self.shape[::-1], self.strides[::-1], self.offset)

    def select(self, index: int) -> "View":
        offset = self.offset + index * self.strides[0]
        return View(self.store, self.dtype, self.shape[1:], self.strides[1:], offset)

    def matrix(self) -> CompressedTensor | None:
        """The compressed matrix whose rows are this view's rows, if there is one."""
        store, dtype, shape, strides, offset = self
        packed = store.packed
        if (
            not packed
            or not packed.matrices
            or dtype is not store.dtype
            or shape != packed.matrices[0]._shape
        ):
            return None
        index, rest = divmod(offset, shape[0] * shape[1])
        is_as_stored = strides == ((1, shape[0]) if store.is_transposed else (shape[1], 1))
        return packed.matrices[index] if is_as_stored and not rest else None

    def decode(self, *, briefly: bool = False, checked: bool = True) -> torch.Tensor:
        """Plain values to read. With `briefly`, they last until this thread's next such call.

        Without `checked`, a GPU is not waited for, and a later call reports any damage.
        """
        store, span, start = self.store, self.span, self.offset * self.dtype.itemsize
        if not span:
            return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=store.device)
        if store.packed is None and store.source is None:
            return self.borrow()
        if isinstance(store, GpuStore):
            stop = start + span * self.dtype.itemsize
            flat = store.decoded(start, stop, briefly=briefly, checked=checked).view(self.dtype).detach()
            return flat.as_strided(self.shape, self.strides)
        if briefly:
            flat = store.settings.workspace.take((span,), self.dtype, self.skew)[0].detach()
        else:
            flat = torch.frombuffer(aligned(span * self.dtype.itemsize, self.skew), dtype=self.dtype)
        store.read_into(start, flat)
        return flat.as_strided(self.shape, self.strides)

    def borrow(self) -> torch.Tensor:
        """Plain values whose changes reach the store."""
        return self.over(self.store.lend())

    def over(self, storage: torch.UntypedStorage) -> torch.Tensor:
        return tensor_over(storage, self.dtype).set_(storage, self.offset, self.shape, self.strides)

    def on_meta(self) -> torch.Tensor:
        flat = torch.empty(self.store.nbytes // self.dtype.itemsize, dtype=self.dtype, device="meta")
        return flat.as_strided(self.shape, self.strides, self.offset)
