"""One storage that autograd needs, however many of its views were saved."""

import contextlib
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from hans.core.errors import HansError
from hans.integrations.torch.activations.packed import Packed
from hans.integrations.torch.activations.sites import Site
from hans.integrations.torch.activations.stats import ActivationStats, add


@dataclass(frozen=True)
class Settings:
    folder: Path | None
    keep_fixed: bool
    threads: int | None


def _owners(storage: torch.UntypedStorage) -> int:
    return torch._C._storage_Use_Count(storage._cdata)


_NO_TENSORS = _owners(torch.empty(1, device="cpu").untyped_storage())  # the tensor is gone by the call


class SavedStorage:
    """Holds the original until `compress` replaces it. The graph owns this object, so both end together."""

    def __init__(self, storage: torch.UntypedStorage, settings: Settings, stats: ActivationStats) -> None:
        self.original: torch.UntypedStorage | None = storage
        self.nbytes = storage.nbytes()
        self.views = 0
        self.viewed_bytes = 0
        self._settings, self._stats = settings, stats
        self._lock = threading.Lock()
        self._packed: Packed | None = None
        self._restored: torch.UntypedStorage | None = None
        self._reads = 0
        self._is_wanted = False
        add(stats, original_bytes=self.nbytes, resident_bytes=self.nbytes)

    def is_in_use(self) -> bool:
        """Whether a tensor outside the graph still points to the original."""
        original = self.original
        return original is not None and _owners(original) > _NO_TENSORS

    def compress(self, site: Site, dtype: torch.dtype) -> None:
        """After an error, or where nothing is gained, the original stays."""
        start, settings = time.perf_counter(), self._settings
        with self._lock:
            if self.original is None or self.original.nbytes() != self.nbytes:  # resized by its owner
                return
            flat = torch.empty(0, dtype=torch.uint8 if self.nbytes % dtype.itemsize else dtype, device="cpu")
            packed = site.pack(flat.set_(self.original), settings.keep_fixed, settings.threads)
            if settings.folder is not None:
                packed.offload(settings.folder, settings.keep_fixed)
            if (saved := self.nbytes - packed.resident_bytes) > 0:
                self._packed, self.original = packed, None
                add(self._stats, resident_bytes=-saved, offloaded_bytes=packed.offloaded_bytes)
        add(self._stats, compress_seconds=time.perf_counter() - start)

    def read(self) -> torch.UntypedStorage:
        """The restored copy is kept until every saved view has read it, or until `forget_restored`."""
        with self._lock:
            storage = self.original if self.original is not None else self._restore()
            self._reads += 1
            self._is_wanted = False
            if self._reads % self.views == 0:
                self._restored = None
            return storage

    @property
    def holds_restored(self) -> bool:
        return self._is_wanted or self._restored is not None

    def want(self) -> bool:
        """Asks for a prefetch, and says whether one has to be queued."""
        is_new = self.original is None and not self.holds_restored
        self._is_wanted |= is_new
        return is_new

    def prefetch(self) -> None:
        # A failure is left for `read`, which meets it again on the thread that can report it.
        with self._lock, contextlib.suppress(HansError, OSError):
            if self._is_wanted:
                self._restore()

    def forget_restored(self) -> None:
        with self._lock:
            self._restored, self._is_wanted = None, False

    def remove_file(self) -> None:
        if self._packed is not None:
            self._packed.remove_file()

    def _restore(self) -> torch.UntypedStorage:
        if self._restored is None:
            assert self._packed is not None
            start = time.perf_counter()
            self._restored = self._packed.unpack(self._settings.threads)
            add(self._stats, decompress_seconds=time.perf_counter() - start)
        return self._restored
