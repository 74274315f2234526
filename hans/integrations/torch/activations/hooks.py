"""The functions that autograd calls during one `with` block."""

import contextlib
import weakref
from collections import deque
from collections.abc import Callable

import torch

from hans.core.stream import Stream
from hans.integrations.torch.activations.bursts import Arrivals, Lookahead
from hans.integrations.torch.activations.cpu_packer import FilePacker, MemoryPacker
from hans.integrations.torch.activations.gpu_packer import GpuPacker
from hans.integrations.torch.activations.isolation import is_recording, plain_torch
from hans.integrations.torch.activations.packer import Packer
from hans.integrations.torch.activations.parameters import PLAIN_TYPES, ParameterStorages, has_plain_storage
from hans.integrations.torch.activations.saved_storage import SavedStorage
from hans.integrations.torch.activations.saved_tensor import SavedTensor, StorageView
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
        self._arrivals, self._lookahead = Arrivals(), Lookahead()
        self._is_saving = False

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def pack(self, tensor: torch.Tensor) -> SavedTensor:
        saved = SavedTensor(
            tensor
        )  # outside `plain_torch`: its tensor must stay within the caller's transforms
        if type(tensor) not in PLAIN_TYPES or is_recording():
            return saved
        is_parameter = self._parameters.recognises(tensor)
        self._is_saving |= not is_parameter
        is_due = self._arrivals.add(
            saved, is_parameter, 0 if is_parameter else tensor.numel() * tensor.itemsize
        )
        # A site, and a GPU's stream, are those of this very moment.
        if is_due or not (tensor.is_cpu and self._cpu_packer.keeps_whole):
            with plain_torch():
                self._scheduler.compress_released(self._admit_arrivals())
        return saved

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def unpack(self, saved: SavedTensor) -> torch.Tensor:
        if self._is_saving:
            self._start_backward()
        tensor = saved.at_hand()
        return self._restore(saved.view) if tensor is None else tensor

    @plain_torch()
    def finish(self) -> None:
        self._is_saving = False
        self._admit_arrivals()
        self._scheduler.compress_rest()
        self._scheduler.wait()
        self._cpu_packer.finish()

    def abandon(self) -> None:
        """Removes the files now, as the traceback may keep the graph alive for long."""
        self._is_saving = False
        self._arrivals.take()
        with contextlib.suppress(Exception):  # the error that ended the block is the one to report
            self._scheduler.wait()
        for reference in self._saved:
            if (storage := reference()) is not None:
                storage.discard()

    @plain_torch()
    def _start_backward(self) -> None:
        """Of a backward pass inside the block."""
        self._is_saving = False
        self._admit_arrivals()
        self._sites.end_step()
        self._parameters.end_step()
        self._scheduler.end_step()
        self._scheduler.wait()
        self._cpu_packer.end_step()

    @plain_torch()
    def _restore(self, view: StorageView) -> torch.Tensor:
        tensor = view.restore()
        self._scheduler.note_read(view.storage, view.earlier)
        if view.storage.original is None:
            for other in self._lookahead.restore_around(view):
                self._scheduler.note_read(other.storage, ())
        return tensor

    def _admit_arrivals(self) -> int:
        """Returns their number."""
        saves = self._arrivals.take()
        burst: list[weakref.ref[StorageView]] = []
        for saved, is_parameter in saves:
            tensor = saved.tensor
            if tensor is None or not has_plain_storage(tensor):
                continue
            original = tensor.untyped_storage()
            if not self._parameters.holds(original, is_parameter):
                storage = saved.counted = self._find(original)
                if self._may_shrink(tensor, storage):
                    self._add_view(saved, tensor, storage, burst if tensor.is_cpu else [])
        self._cpu_packer.expect_gradients(self._parameters.gradient_bytes)
        return len(saves)

    def _may_shrink(self, tensor: torch.Tensor, storage: SavedStorage) -> bool:
        if storage.nbytes < MIN_BYTES or tensor.is_conj() or tensor.is_neg():
            return False
        return self._cpu_packer.accepts(tensor) or GpuPacker.accepts(tensor)

    def _add_view(
        self,
        saved: SavedTensor,
        tensor: torch.Tensor,
        storage: SavedStorage,
        burst: list[weakref.ref[StorageView]],
    ) -> None:
        if tensor.is_cuda:  # the graph would have kept its memory for any stream that still reads it
            tensor.detach().record_stream(torch.cuda.current_stream(tensor.device))
        if not storage.views:
            packer = self._gpu_packer(tensor) if tensor.is_cuda else self._cpu_packer
            site = Site() if packer.keeps_whole else self._sites.next_site(tensor.dtype)
            self._scheduler.add(storage, packer, site, tensor.dtype)
        saved.replace_with(StorageView(tensor, saved.version, storage, tuple(self._latest), burst))
        self._latest.appendleft(weakref.ref(storage))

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
