"""What a compressed weight and its views share, as plain tensors share a storage."""

import copy
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from hans.codec import encode_frame
from hans.codec.compressed_tensor import CompressedTensor
from hans.core.view import view_of
from hans.integrations.torch.team import in_torch_shares
from hans.integrations.torch.weights.memory import ALIGNMENT, Bytes, Workspace, aligned

_MIN_MATRIX_BYTES = 32 << 10  # from here on, each matrix of a stack gets a frame, for a product to read

_loans = threading.RLock()  # a loan may end in any thread, and inside the collector


@dataclass(frozen=True)
class Settings:
    level: str
    exact: bool
    workspace: Workspace = field(default_factory=Workspace)


@dataclass(frozen=True)
class Packed:
    whole: CompressedTensor
    matrices: list[CompressedTensor]  # the same frames, where each is a matrix

    @classmethod
    def of(cls, plain: torch.Tensor, level: str) -> "Packed":
        is_stack = plain.ndim == 3 and plain[0].nbytes >= _MIN_MATRIX_BYTES
        views = [view_of(part, "the weight") for part in (plain if is_stack else [plain])]
        threads = torch.get_num_threads()
        frames = [encode_frame(view, view.dtype, view.shape, level, None, threads) for view in views]
        return cls.from_frames(views[0].dtype, tuple(plain.shape), frames)

    @classmethod
    def from_frames(cls, dtype: Any, shape: tuple[int, ...], frames: list[bytes]) -> "Packed":
        whole = CompressedTensor._from_frames(dtype, shape, frames)
        if len(shape) == 3 and len(frames) == shape[0]:
            return cls(whole, [CompressedTensor._from_frames(dtype, shape[1:], [frame]) for frame in frames])
        return cls(whole, [whole] if len(shape) == 2 else [])

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_frames, self.whole.__reduce__()[1]


class Store:
    """Holds a contiguous tensor's values: `packed`, or in plain memory that is on loan, or still at `source`.

    Whatever writes, or wants an address, borrows plain memory. That is then the only copy, and it is
    compressed again when the last tensor over it is gone. So no write can be lost.
    """

    device = torch.device("cpu")

    def __init__(
        self, dtype: torch.dtype, shape: tuple[int, ...], settings: Settings, source: Callable[[], Any] | None
    ) -> None:
        self.dtype, self.shape, self.settings, self.source = dtype, shape, settings, source
        self.nbytes = torch.Size(shape).numel() * dtype.itemsize
        self.packed: Packed | None = None
        self.is_transposed = False  # whether `packed` holds the matrix by columns
        self.skew = 0
        self._memory: Bytes | None = None
        self._lent: Callable[[], torch.UntypedStorage | None] = _nothing
        self._snapshot: Callable[[], torch.UntypedStorage | None] = _nothing

    @classmethod
    def of(cls, plain: torch.Tensor, settings: Settings, is_transposed: bool = False) -> "Store":
        store = cls(plain.dtype, tuple(plain.shape), settings, None)
        store.is_transposed, store.skew = is_transposed, plain.data_ptr() % ALIGNMENT
        store._pack(plain)
        return store

    @classmethod
    def over(cls, plain: torch.Tensor, settings: Settings) -> "Store":
        """For memory that others may write to, and so stays plain."""
        storage = plain.untyped_storage()
        store = cls(torch.uint8, (storage.nbytes(),), settings, None)
        store._lent = lambda: storage
        return store

    def _pack(self, plain: torch.Tensor) -> None:
        self.packed = Packed.of(plain.t().contiguous() if self.is_transposed else plain, self.settings.level)

    @property
    def is_foreign(self) -> bool:
        """Whether the values are in memory that will not be given back."""
        return self.packed is None and self.source is None and self._memory is None

    def change(self, settings: Settings, is_transposed: bool) -> None:
        """Views stay valid. Memory that is on loan gets the new form when it comes back."""
        with _loans:
            if self.packed and (settings.level, is_transposed) != (self.settings.level, self.is_transposed):
                plain = torch.from_numpy(self._decode()).view(self.dtype).view(self.shape)
                self.packed = Store.of(plain, settings, is_transposed).packed
            self.settings, self.is_transposed = settings, is_transposed

    def read_into(self, start: int, target: torch.Tensor) -> None:
        """Fills a flat tensor from byte `start` on."""
        packed, source = self.packed, self.source
        if packed and not self.is_transposed:
            in_torch_shares(packed.whole._frames.read_into, start, view_of(target, "the weight"), None)
            return
        if packed:
            plain = packed.whole.decompress(framework="pt", threads=torch.get_num_threads()).t()
        else:
            plain = source() if source else tensor_over(self.lend(), torch.uint8)
        target.view(torch.uint8).copy_(plain.reshape(-1).view(torch.uint8)[start : start + target.nbytes])

    def lend(self) -> torch.UntypedStorage:
        with _loans:
            if (storage := self._lent()) is None:
                if self._memory is None:
                    self._memory = self._decode()
                handle = self._memory[:]  # lives for as long as the storage uses this memory
                storage = torch.from_numpy(handle).untyped_storage()
                self._lent, self._snapshot = weakref.ref(storage), _nothing
                self.packed = self.source = None
                weakref.finalize(handle, _end_loan, weakref.ref(self), self._lent).atexit = False
            return storage

    def take_back(self, moved: torch.UntypedStorage | None) -> None:
        """`moved` is the storage, if it lives on in other memory, as after `share_memory_`."""
        with _loans:
            if moved is not None:
                self._lent, self._memory = lambda: moved, None
            elif self._lent() is None and self._memory is not None:
                self._pack(torch.from_numpy(self._memory).view(self.dtype).view(self.shape))
                self._memory = None

    def has_lent(self, plain: torch.Tensor) -> bool:
        return plain.untyped_storage() is self._lent()

    def snapshot(self) -> torch.UntypedStorage:
        """A plain copy. Tied weights get the same one, so that a file holds them once."""
        if (storage := self._snapshot()) is None:
            storage = torch.from_numpy(self._decode()).untyped_storage().clone()  # type: ignore[no-untyped-call]
            self._snapshot = weakref.ref(storage) if self.packed else _nothing
        return storage

    def _decode(self) -> Bytes:
        memory = aligned(self.nbytes, self.skew)
        self.read_into(0, torch.from_numpy(memory))
        return memory

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__ | {"source": None, "_memory": None, "_lent": _nothing, "_snapshot": _nothing}
        if state["packed"] is None:
            plain = torch.from_numpy(self._decode()).view(self.dtype).view(self.shape)
            state["packed"] = Store.of(plain, self.settings, self.is_transposed).packed
        return state

    def __deepcopy__(self, memo: dict[int, Any]) -> "Store":
        return copy.copy(self)  # frames never change, so the two share them until one is written to


def tensor_over(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


def _nothing() -> None:
    return None


def _end_loan(lender: "weakref.ref[Store]", lent: Callable[[], torch.UntypedStorage | None]) -> None:
    if store := lender():
        store.take_back(lent())
