"""The functions that autograd calls during one `with` block."""

import contextlib
import weakref
from collections import deque
from collections.abc import Callable

import torch

from hans.core.stream import Stream
from hans.integrations.torch.activations.cpu_packer import FilePacker, MemoryPacker
from hans.integrations.torch.activations.gpu_packer import GpuPacker
from hans.integrations.torch.activations.isolation import is_recording, plain_torch
from hans.integrations.torch.activations.packer import Packer
from hans.integrations.torch.activations.parameters import ParameterStorages, has_plain_storage
from hans.integrations.torch.activations.saved_storage import SavedStorage
from hans.integrations.torch.activations.saved_tensor import KeptTensor, StorageView
from hans.integrations.torch.activations.scheduler import Scheduler
from hans.integrations.torch.activations.sites import Site, SiteFinder
from hans.integrations.torch.activations.stats import ActivationStats

MIN_BYTES = 16 << 10  # below this, the bookkeeping costs about as much as is saved
PREFETCH = 3  # storages
MIN_PRUNED = 1024  # storages


class Hooks:
    def __init__(
        self, cpu_packer: MemoryPacker | FilePacker, gpu_packer: Callable[[torch.Tensor], Packer]
    ) -> None:
        self.stats = ActivationStats()
        self._cpu_packer, self._gpu_packer = cpu_packer, gpu_packer
        self._scheduler = Scheduler(Stream() if cpu_packer.works_in_background else None)
        self._parameters = ParameterStorages()
        self._sites = SiteFinder()
        # Weak sets and dictionaries run Python code when a key dies, and a Ctrl-C that lands there is lost.
        self._by_identity: dict[int, weakref.ref[SavedStorage]] = {}
        self._saved: list[weakref.ref[SavedStorage]] = []
        self._prune_at = MIN_PRUNED
        self._latest: deque[weakref.ref[SavedStorage]] = deque(maxlen=PREFETCH)
        self._is_saving = False

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def pack(self, tensor: torch.Tensor) -> KeptTensor | StorageView:
        if is_recording():
            return KeptTensor(tensor)
        with plain_torch():
            self._scheduler.compress_released()
            storage = self._activation_storage(tensor)
            if storage is not None and self._may_shrink(tensor, storage):
                return self._add_view(tensor, storage)
        return KeptTensor(tensor, storage)  # its tensor must stay within the caller's transforms

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    @torch.inference_mode(False)  # autograd refuses a tensor made in that mode
    @plain_torch()
    def unpack(self, saved: KeptTensor | StorageView) -> torch.Tensor:
        if self._is_saving:  # a backward pass starts inside the block
            self._is_saving = False
            self._sites.end_step()
            self._parameters.end_step()
            self._scheduler.end_step()
            self._scheduler.wait()
            self._cpu_packer.end_step()
        tensor = saved.restore()
        if isinstance(saved, StorageView):
            self._scheduler.note_read(saved.storage, saved.earlier)
        return tensor

    @plain_torch()
    def finish(self) -> None:
        self._is_saving = False
        self._scheduler.compress_rest()
        self._scheduler.wait()
        self._cpu_packer.finish()

    def abandon(self) -> None:
        """Removes the files now, as the traceback may keep the graph alive for long."""
        self._is_saving = False
        with contextlib.suppress(Exception):  # the error that ended the block is the one to report
            self._scheduler.wait()
        for reference in self._saved:
            if (storage := reference()) is not None:
                storage.discard()

    def _activation_storage(self, tensor: torch.Tensor) -> SavedStorage | None:
        if not has_plain_storage(tensor) or self._parameters.holds(tensor):
            return None
        self._is_saving = True
        return self._find(tensor.untyped_storage())

    def _may_shrink(self, tensor: torch.Tensor, storage: SavedStorage) -> bool:
        if storage.nbytes < MIN_BYTES or tensor.is_conj() or tensor.is_neg():
            return False
        return self._cpu_packer.accepts(tensor) or GpuPacker.accepts(tensor)

    def _add_view(self, tensor: torch.Tensor, storage: SavedStorage) -> StorageView:
        if not storage.views:
            packer = self._gpu_packer(tensor) if tensor.is_cuda else self._cpu_packer
            site = Site() if packer.keeps_whole else self._sites.next_site(tensor.dtype)
            self._scheduler.add(storage, packer, site, tensor.dtype)
        view = StorageView(tensor, storage, tuple(self._latest))
        self._latest.appendleft(weakref.ref(storage))
        return view

    def _find(self, original: torch.UntypedStorage) -> SavedStorage:
        reference = self._by_identity.get(id(original))
        storage = None if reference is None else reference()
        if storage is not None and storage.original is original:
            return storage
        if len(self._saved) >= self._prune_at:  # a block may span any number of steps
            self._saved = [saved for saved in self._saved if saved() is not None]
            self._by_identity = {
                key: saved for key, saved in self._by_identity.items() if saved() is not None
            }
            self._prune_at = 2 * len(self._saved) + MIN_PRUNED
        storage = SavedStorage(original, self.stats)
        self._saved.append(weakref.ref(storage))
        self._by_identity[id(original)] = self._saved[-1]
        return storage
