"""The functions that autograd and `nn.Module` call during one `with` block."""

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable

import torch

from hans.core.stream import Stream
from hans.integrations.torch.activations.cpu_packer import FilePacker, MemoryPacker
from hans.integrations.torch.activations.gpu_packer import GpuPacker
from hans.integrations.torch.activations.parameters import ParameterStorages, has_plain_storage
from hans.integrations.torch.activations.saved_storage import SavedStorage
from hans.integrations.torch.activations.saved_tensor import KeptTensor, StorageView
from hans.integrations.torch.activations.scheduler import Scheduler
from hans.integrations.torch.activations.sites import SiteFinder
from hans.integrations.torch.activations.stats import ActivationStats

MIN_BYTES = 16 << 10  # below this, the bookkeeping costs about as much as is saved
PREFETCH = 3  # storages


class Hooks:
    def __init__(
        self, cpu_packer: MemoryPacker | FilePacker, gpu_packer: Callable[[torch.Tensor], GpuPacker]
    ) -> None:
        self.stats = ActivationStats()
        self._cpu_packer, self._gpu_packer = cpu_packer, gpu_packer
        self._thread = threading.get_ident()
        self._scheduler = Scheduler(Stream() if cpu_packer.works_in_background else None)
        self._parameters = ParameterStorages()
        self._sites = SiteFinder()
        self._by_identity: weakref.WeakValueDictionary[int, SavedStorage] = weakref.WeakValueDictionary()
        self._compressible: weakref.WeakSet[SavedStorage] = weakref.WeakSet()
        self._latest: deque[weakref.ref[SavedStorage]] = deque(maxlen=PREFETCH)
        self._is_saving = False

    def before_module(self, module: torch.nn.Module, _inputs: object) -> None:
        if self._is_ours():
            self._parameters.add_module(module)
            self._sites.enter(module)

    def after_module(self, _module: torch.nn.Module, _inputs: object, _output: object) -> None:
        if self._is_ours():
            self._scheduler.compress_released()

    def pack(self, tensor: torch.Tensor) -> KeptTensor | StorageView:
        if not has_plain_storage(tensor) or self._parameters.holds(tensor):
            return KeptTensor(tensor)
        self._is_saving = True
        self._scheduler.compress_released()
        original = tensor.untyped_storage()
        storage = self._by_identity.get(id(original))
        if storage is None or storage.original is not original:
            storage = self._by_identity[id(original)] = SavedStorage(original, self.stats)
        if (
            storage.nbytes < MIN_BYTES
            or tensor.is_conj()
            or tensor.is_neg()
            or not (self._cpu_packer.accepts(tensor) or GpuPacker.accepts(tensor))
        ):
            return KeptTensor(tensor, storage)
        if storage not in self._compressible:
            self._compressible.add(storage)
            packer = self._gpu_packer(tensor) if tensor.is_cuda else self._cpu_packer
            self._scheduler.add(storage, packer, self._sites.next_site(tensor.dtype), tensor.dtype)
        view = StorageView(tensor, storage, tuple(self._latest))
        self._latest.appendleft(weakref.ref(storage))
        return view

    def unpack(self, saved: KeptTensor | StorageView) -> torch.Tensor:
        if self._is_saving:  # a backward pass starts inside the block
            self._is_saving = False
            self._sites.end_step()
            self._scheduler.compress_released(limit=None)
            self._scheduler.wait()
        tensor = saved.restore()
        if isinstance(saved, StorageView):
            self._scheduler.note_read(saved.storage, saved.earlier)
        return tensor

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
        for storage in self._compressible:
            storage.discard()

    def _is_ours(self) -> bool:
        """Module hooks are global, while autograd's belong to one thread."""
        return not torch.compiler.is_compiling() and threading.get_ident() == self._thread
