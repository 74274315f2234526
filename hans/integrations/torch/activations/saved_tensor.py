"""What the graph holds in place of a tensor. Hooks switch off autograd's version check; these restore it."""

import weakref

import torch

from hans.integrations.torch.activations.saved_storage import SavedStorage


class KeptTensor:
    """A tensor that is passed through. Holding `counted` keeps its storage from being counted again."""

    def __init__(self, tensor: torch.Tensor, counted: SavedStorage | None = None) -> None:
        # An output holds its own node, so keeping it as it is would make a cycle that is never freed.
        self._tensor = tensor if tensor.grad_fn is None else tensor.detach()
        self._version = tensor._version
        self._counted = counted

    def restore(self) -> torch.Tensor:
        if self._tensor._version != self._version:
            raise _changed_in_place(self._tensor, "", self._version)
        return self._tensor


class StorageView:
    """A tensor's place in a saved storage. `earlier` are the storages that the backward pass needs next."""

    def __init__(
        self, tensor: torch.Tensor, storage: SavedStorage, earlier: tuple[weakref.ref[SavedStorage], ...]
    ) -> None:
        self.storage, self.earlier = storage, earlier
        self._offset, self._shape, self._strides = tensor.storage_offset(), tensor.shape, tensor.stride()
        self._version = tensor._version
        self._witness = tensor.detach()  # shares the version counter, even once its data is gone
        self._witness.data = tensor.new_empty(0)
        storage.views += 1
        storage.viewed_bytes += tensor.nbytes

    def restore(self) -> torch.Tensor:
        if self._witness._version != self._version:
            raise _changed_in_place(self._witness, f" {list(self._shape)}", self._version)
        data = self._witness.new_empty(0).set_(self.storage.read(), self._offset, self._shape, self._strides)
        if data.is_cuda:  # a copy that several views share may have been made on another stream
            data.record_stream(torch.cuda.current_stream(data.device))
        tensor = self._witness.detach()  # so that a second-order graph follows the same counter
        tensor.data = data
        return tensor


def _changed_in_place(tensor: torch.Tensor, shape: str, expected: int) -> RuntimeError:
    """The type and the key words are autograd's, which callers catch and search for."""
    return RuntimeError(
        f"a {tensor.dtype}{shape} tensor that the backward pass needs has been modified by an inplace "
        f"operation: it was saved at version {expected}, and is now at version {tensor._version}"
    )
