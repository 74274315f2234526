"""One storage that autograd needs, however many of its views were saved."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial

import torch

from hans.core.errors import HansError
from hans.integrations.torch.activations.packer import Packed, Packer
from hans.integrations.torch.activations.private_torch import may_have_tensors
from hans.integrations.torch.activations.sites import Site
from hans.integrations.torch.activations.stats import ActivationStats, add
from hans.integrations.torch.activations.temporary_path import Removal


class _Copy:
    """A restored storage, unpacked by the first thread that asks for it."""

    def __init__(self, packed: Packed, stats: ActivationStats) -> None:
        self._packed, self._stats = packed, stats
        self._lock = threading.Lock()
        self._storage: torch.UntypedStorage | None = None

    def get(self) -> torch.UntypedStorage:
        with self._lock:
            if self._storage is None:
                start = time.perf_counter()
                self._storage = self._packed.unpack()
                add(self._stats, decompress_seconds=time.perf_counter() - start)
            return self._storage


class SavedStorage:
    """Holds the original until `compress` replaces it. The graph owns this object, so both end together."""

    def __init__(self, storage: torch.UntypedStorage, stats: ActivationStats) -> None:
        self._packed: Packed | None = None
        self.original: torch.UntypedStorage | None = storage
        self.nbytes = storage.nbytes()
        self.views = 0  # that may be compressed
        self.viewed_bytes = 0
        self._stats = stats
        self._lock = threading.Lock()
        self._copy: _Copy | None = None
        self._removal: Removal | None = None
        self._reads = 0
        self._may_prefetch = False
        add(stats, original_bytes=self.nbytes, resident_bytes=self.nbytes)

    def is_in_use(self) -> bool:
        """Whether a tensor outside the graph may still point to the original."""
        original = self.original
        return original is not None and may_have_tensors(original)

    def compress(self, packer: Packer, site: Site, dtype: torch.dtype) -> None:
        """After an error, or where nothing is gained, the original stays."""
        start = time.perf_counter()
        with self._lock:
            if self.original is None or self.original.nbytes() != self.nbytes:  # resized by its owner
                return
            packed = packer.pack(_flat(self.original, dtype), site)
            if (saved := self.nbytes - packed.resident_bytes) > 0:
                self._packed, self.original = packed, None
                self._may_prefetch = packer.works_in_background
                # The file goes with this object, though a prefetch may hold the packed form a moment longer.
                self._removal = None if packed.path is None else Removal(packed.path)
                packed.replace_original()
                add(self._stats, resident_bytes=-saved, offloaded_bytes=packed.offloaded_bytes)
        add(self._stats, compress_seconds=time.perf_counter() - start)

    def read(self) -> torch.UntypedStorage:
        """The restored copy is kept until every saved view has read it, or until `forget_copy`."""
        with self._lock:
            self._reads += 1
            if self._packed is None:
                assert self.original is not None
                return self.original
            copy = self._copy or _Copy(self._packed, self._stats)
            self._copy = copy if self._reads % self.views else None
        return copy.get()

    @property
    def holds_copy(self) -> bool:
        return self._copy is not None

    def plan_prefetch(self) -> Callable[[], None] | None:
        """The work for another thread, if there is any. It does not keep this object alive."""
        if self._packed is None or self.holds_copy or not self._may_prefetch:
            return None
        copy = self._copy = _Copy(self._packed, self._stats)
        return partial(_prefetch, weakref.ref(copy))

    def forget_copy(self) -> None:
        self._copy = None

    def discard(self) -> None:
        """Removes its file, if it has one."""
        self._removal = None


def _flat(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.Tensor:
    whole_elements = torch.uint8 if storage.nbytes() % dtype.itemsize else dtype
    return torch.empty(0, dtype=whole_elements, device=storage.device).set_(storage)


def _prefetch(reference: weakref.ref[_Copy]) -> None:
    # A failure is left for `read`, which meets it again on the thread that can report it.
    if (copy := reference()) is not None:
        with contextlib.suppress(HansError, OSError):
            copy.get()
