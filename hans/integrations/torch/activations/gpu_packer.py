"""Packs storages on a GPU, at level `fastest`, without waiting for it.

So the host does not know a result's size when it must allocate. The GPU gets the room that the site's last
known result took, and whatever does not fit runs over into pinned memory. To offload is to give it less room.
"""

import threading
import weakref
from collections import deque
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from hans.codec.hans_encode import MIN_ELEMENTS
from hans.core.dtypes import UINT8
from hans.core.errors import CorruptDataError
from hans.cuda.driver import Event
from hans.cuda.gpu import Array
from hans.cuda.kernel_facts import PADDING
from hans.cuda.opening import open_gpu
from hans.cuda.resident import Segments, aligned, coded_size, new_alarm
from hans.cuda.teams import Room
from hans.integrations.torch.activations.offload_file import OffloadFile
from hans.integrations.torch.activations.sites import Site

# Until a site's first result is known: a little above what normally distributed values take.
FIRST_SHARES = {torch.bfloat16: 0.71, torch.float16: 0.88, torch.float32: 0.86}
MARGIN = 1 / 256  # of the original, for the change from one step to the next


class GpuPacker:
    """For one saved tensor. Its storage is packed on the stream that saved it, which has its latest writes.

    With `offloads`, as many bytes leave the GPU as HansEncode's mantissa has, and with `offloads_all` all do:
    for `folder`, or without one for pinned memory.
    """

    works_in_background = False  # a GPU's memory belongs to a stream, and another thread has another
    keeps_whole = False

    def __init__(self, tensor: torch.Tensor, offloads: bool, offloads_all: bool, folder: Path | None) -> None:
        self._stream = torch.cuda.current_stream(tensor.device)
        self._results = _unsettled.results  # the saving thread's: autograd's own may be the one that packs
        self._offloads, self._offloads_all, self._folder = offloads, offloads_all, folder

    @staticmethod
    def accepts(tensor: torch.Tensor) -> bool:
        count, rest = divmod(tensor.untyped_storage().nbytes(), tensor.itemsize)
        return tensor.is_cuda and tensor.dtype in FIRST_SHARES and count >= MIN_ELEMENTS and not rest

    def pack(self, flat: torch.Tensor, site: Site) -> "_FromGpu":
        settle_results()
        expected = int((site.share_on_gpu or FIRST_SHARES[flat.dtype]) * flat.nbytes)
        if self._offloads:
            room = 0 if self._offloads_all else max(expected - (flat.nbytes - flat.numel()), 0)
        else:
            room = expected + int(MARGIN * flat.nbytes)
        with torch.cuda.stream(self._stream):
            packed = _FromGpu(flat, room, expected, self._folder)
        self._results.append(_Result(packed.end, packed.last_job, site, flat.nbytes, weakref.ref(packed)))
        return packed


class _FromGpu:
    def __init__(self, flat: torch.Tensor, room: int, expected: int, folder: Path | None) -> None:
        self._device = str(flat.device)
        with open_gpu(self._device, "pt") as gpu:
            gpu.run_on()
            self._segments = segments = Segments.for_bytes(gpu, flat.nbytes)
            self._room = min(aligned(room), segments.bound)
            self._near, far = (
                gpu.empty((self._room + PADDING,), UINT8),
                gpu.pinned(segments.bound - self._room),
            )
            places = Room(gpu.view(self._near, "room").address, self._room, gpu.address_of(far))
            self.last_job = segments.encode(gpu, gpu.view(flat, "a saved tensor"), places)
            self.end = gpu.mark()
        self._far: Array | None = far  # None once it is in the file
        self._file = None if folder is None else OffloadFile(folder, {})
        self.path = self._file.path if self._file else None
        self.resident_bytes = self._near.nbytes + segments.jobs.nbytes
        self.offloaded_bytes = max(expected - self._room, 0)

    def replace_original(self) -> None:
        pass

    def settle(self) -> None:
        """Once the result is there, lets go of the pinned memory that it does not need."""
        assert self._far is not None
        overflow = self._far[: max(coded_size(self.last_job) - self._room, 0)]
        if self._file is not None and self._file.path.exists:
            self._file.fill({"overflow": overflow})
        self._far = None if self._file else overflow if overflow.size else np.empty(0, np.uint8)

    def unpack(self) -> torch.UntypedStorage:
        segments, far = self._segments, self._far
        if far is None:
            assert self._file is not None
            far = self._file.read()["overflow"]
        with open_gpu(self._device, "pt") as gpu:
            gpu.follow(self.end)
            size = coded_size(self.last_job) if self.end.is_reached() else segments.bound
            coded = near = gpu.view(self._near, "room").address
            if size > self._room:
                coded = gpu.scratch(size + PADDING)
                gpu.copy(coded, near, self._room)
                gpu.upload(far[: size - self._room], coded + self._room)
            flat, alarm = gpu.empty((segments.nbytes,), UINT8), new_alarm(gpu)
            segments.decode(
                gpu, coded, 0, flat.nbytes, gpu.view(flat, "result").address, gpu.address_of(alarm)
            )
            gpu.wait()
        if alarm[0]:
            raise CorruptDataError(f"a saved tensor of {self._device} is damaged: it fails its checksum")
        return flat.untyped_storage()  # type: ignore[no-any-return]


class _Result(NamedTuple):
    end: Event
    last_job: Array
    site: Site
    nbytes: int
    packed: weakref.ref[_FromGpu]


class _Unsettled(threading.local):
    def __init__(self) -> None:
        self.results: deque[_Result] = deque()


_unsettled = _Unsettled()


def settle_results(*, fills_files: bool = False) -> None:
    """Takes note of what the GPU has finished for this thread. With `fills_files`, those are awaited."""
    results = _unsettled.results
    for result in reversed(results.copy()) if fills_files else ():
        if (packed := result.packed()) and packed.path and not result.end.is_reached():
            result.end.wait()
    for _ in range(len(results)):
        if not results[0].end.is_reached():
            if not fills_files:
                return
            results.rotate(-1)
            continue
        result = results.popleft()
        result.site.share_on_gpu = coded_size(result.last_job) / result.nbytes
        if packed := result.packed():
            packed.settle()
