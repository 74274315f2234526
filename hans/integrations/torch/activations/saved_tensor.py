"""What the graph holds in place of a tensor. Hooks switch off autograd's version check; these restore it."""

import weakref

import torch

from hans.integrations.torch.activations.saved_storage import SavedStorage


class SavedTensor:
    """Holds the tensor itself, until a view of its saved storage takes its place."""

    view: "StorageView"  # once `tensor` is None
    counted: SavedStorage  # holding it keeps a storage that is passed through from being counted again

    def __init__(self, tensor: torch.Tensor) -> None:
        # An output holds its own node, so keeping it as it is would make a cycle that is never freed.
        self.tensor: torch.Tensor | None = tensor if tensor.is_leaf else tensor.detach()
        self.version = tensor._version

    def replace_with(self, view: "StorageView") -> None:
        self.view = view  # first, as another thread may be reading
        self.tensor = None

    def at_hand(self) -> torch.Tensor | None:
        """The tensor, unless it has yet to be restored."""
        if (tensor := self.tensor) is None:
            return self.view.take_restored()
        if tensor._version != self.version:
            raise _changed_in_place(tensor, "", self.version)
        return tensor


class StorageView:
    """A tensor's place in a saved storage.

    `earlier` are the storages that the backward pass needs next, and `burst` the views made with this one.
    """

    def __init__(
        self,
        tensor: torch.Tensor,
        version: int,
        storage: SavedStorage,
        earlier: tuple[weakref.ref[SavedStorage], ...],
        burst: list[weakref.ref["StorageView"]],
    ) -> None:
        self.storage, self.earlier, self.burst = storage, earlier, burst
        self._offset, self._shape, self._strides = tensor.storage_offset(), tensor.shape, tensor.stride()
        self._version = version
        self._witness = tensor.detach()  # shares the version counter, even once its data is gone
        self._witness.data = tensor.new_empty(0)
        self._restored: torch.Tensor | None = None
        storage.views += 1
        storage.viewed_bytes += tensor.nbytes
        burst.append(weakref.ref(self))

    def take_restored(self) -> torch.Tensor | None:
        """Every read starts here."""
        if self._witness._version != self._version:
            raise _changed_in_place(self._witness, f" {list(self._shape)}", self._version)
        tensor, self._restored = self._restored, None
        return tensor

    def restore_ahead(self) -> None:
        self._restored = self.restore()

    def forget_restored(self) -> None:
        self._restored = None

    def restore(self) -> torch.Tensor:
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
