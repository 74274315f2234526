"""A store whose values stay compressed on a GPU. A computation queues their decoding, and does not wait."""

import threading
import weakref
from functools import cache
from typing import Any, NamedTuple

import torch

from hans.core.dtypes import UINT8
from hans.core.errors import CorruptDataError, DeviceError
from hans.cuda.gpu import Array, Landing
from hans.cuda.kernel_facts import PADDING
from hans.cuda.opening import open_gpu
from hans.cuda.resident import Segments, coded_size, new_alarm
from hans.cuda.teams import Room
from hans.integrations.torch.weights.store import Settings, Store, tensor_over

_loans = threading.RLock()


class _Packed(NamedTuple):
    segments: Segments
    coded: torch.Tensor
    matrices: tuple[()] = ()  # no product reads it as it is

    @classmethod
    def of(cls, plain: torch.Tensor) -> "_Packed":
        """It is decoded once on trial, as it will be the only copy."""
        with open_gpu(str(plain.device), "pt") as gpu:
            segments, alarm = Segments.for_bytes(gpu, plain.nbytes), new_alarm(gpu)
            landing = Landing(gpu, segments.bound + PADDING, is_for_host=False)
            last_job = segments.encode(
                gpu, gpu.view(plain, "the weight"), Room(landing.address, segments.bound)
            )
            with gpu.scope():
                segments.decode(
                    gpu, landing.address, 0, plain.nbytes, gpu.scratch(plain.nbytes), gpu.address_of(alarm)
                )
            gpu.wait()
            if alarm[0]:
                raise DeviceError(f"{gpu.name} cannot restore a weight that it compressed, and may be faulty")
            coded = gpu.empty((coded_size(last_job) + PADDING,), UINT8)
            landing.deliver(gpu.view(coded, "the weight"), coded_size(last_job))
        return cls(segments, coded)


class _Buffers(threading.local):
    """One for each thread and stream: only there does a layer's work precede the next one's decoding."""

    def __init__(self) -> None:
        self._by_stream: dict[tuple[torch.device, int], torch.Tensor] = {}

    def take(self, size: int, device: torch.device) -> torch.Tensor:
        key = device, torch.cuda.current_stream(device).cuda_stream
        if key not in self._by_stream or len(self._by_stream[key]) < size:
            self._by_stream.pop(key, None)
            with torch.inference_mode(False):
                self._by_stream[key] = torch.empty(size, dtype=torch.uint8, device=device)
        return self._by_stream[key][:size]


# All stores share them, so a model may be compressed a part at a time. They go with the last store.
_buffers: weakref.WeakValueDictionary[torch.device, _Buffers] = weakref.WeakValueDictionary()


@cache  # queued kernels may write to it at any time
def _alarm(device: str) -> tuple[Array, int]:
    with open_gpu(device, "pt") as gpu:
        alarm = new_alarm(gpu)
        return alarm, gpu.address_of(alarm)


class GpuStore(Store):
    """A loan begins and ends unseen by the streams that use the weight, so both wait for the whole GPU."""

    packed: Any
    _memory: Any

    def __init__(self, plain: torch.Tensor, settings: Settings) -> None:
        super().__init__(plain.dtype, tuple(plain.shape), settings, None)
        self.device, self.packed = plain.device, _Packed.of(plain)
        self._buffers = _buffers.setdefault(self.device, _Buffers())

    def change(self, settings: Settings, is_transposed: bool) -> None:
        self.settings = settings

    def decoded(self, start: int, stop: int, *, briefly: bool = False, checked: bool = True) -> torch.Tensor:
        """These bytes. With `briefly`, they last until the next such call on this thread and stream.

        `checked` waits for their checksums. Without it, damage is reported by a later call.
        """
        packed, name = self.packed, str(self.device)
        if packed is None:
            return tensor_over(self.lend(), torch.uint8)[start:stop]
        self._heed_alarm()
        first, end = packed.segments.around(start, stop)
        with open_gpu(name, "pt") as gpu:
            gpu.run_on()
            size = end - first
            data = self._buffers.take(size, self.device) if briefly else gpu.empty((size,), UINT8)
            coded, target = gpu.view(packed.coded, "the weight"), gpu.view(data, "the weight")
            own = new_alarm(gpu) if checked else None  # another thread may clear the shared one
            alarm = _alarm(name)[1] if own is None else gpu.address_of(own)
            packed.segments.decode(gpu, coded.address, first, end, target.address, alarm)
            if own is not None:
                gpu.wait()
                self._heed_alarm()
                if own[0]:
                    raise CorruptDataError(f"a compressed weight on {name} has failed its checksum")
        return data[start - first : stop - first]

    def lend(self) -> torch.UntypedStorage:
        with _loans:
            if (storage := self._lent()) is None:
                if self._memory is None:
                    self._memory = self._plain().untyped_storage()
                storage = self._memory[:]  # another storage over the same memory, whose end can be seen
                self._lent, self._snapshot, self.packed = weakref.ref(storage), lambda: None, None
                weakref.finalize(storage, _end_loan, weakref.ref(self)).atexit = False
            return storage

    def take_back(self, moved: torch.UntypedStorage | None = None) -> None:
        with _loans:
            if self._lent() is None and self._memory is not None:
                self.packed = _Packed.of(self._plain())
                torch.cuda.synchronize(self.device)
                self._memory = None

    def is_over_loan(self, value: torch.Tensor) -> bool:
        is_plain = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided
        return is_plain and self.has_lent(value)

    def snapshot(self) -> torch.UntypedStorage:
        if (storage := self._snapshot()) is None:
            storage = (self._plain() if self.packed else self._plain().clone()).untyped_storage()
            self._snapshot = weakref.ref(storage) if self.packed else lambda: None
        return storage

    def _plain(self) -> torch.Tensor:
        """Checked, and with all the writes of any stream."""
        memory = self.decoded(0, self.nbytes).untyped_storage() if self._memory is None else self._memory
        torch.cuda.synchronize(self.device)
        return tensor_over(memory, self.dtype).view(self.shape)

    def _heed_alarm(self) -> None:
        if (alarm := _alarm(str(self.device))[0])[0]:
            alarm[0] = 0
            raise CorruptDataError(
                f"a compressed weight on {self.device} has failed its checksum, so recent results are wrong"
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """As a plain tensor, which `map_location` can move."""
        return store_of, (self._plain(), self.settings)


def store_of(plain: torch.Tensor, settings: Settings, is_transposed: bool = False) -> Store:
    """For a contiguous tensor, on its device. Pickles name this function."""
    return GpuStore(plain, settings) if plain.is_cuda else Store.of(plain, settings, is_transposed)


def _end_loan(lender: "weakref.ref[GpuStore]") -> None:
    if store := lender():
        store.take_back()
