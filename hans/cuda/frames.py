"""Frames into device memory: compressed bytes cross the link, and are decoded and checked there."""

import warnings
from collections import deque
from typing import NamedTuple

import numpy as np

from hans.codec import FrameSet
from hans.core.view import TensorView, view_of
from hans.cuda import teams
from hans.cuda.driver import Event
from hans.cuda.gpu import Array, Gpu
from hans.cuda.kernel_facts import FRAME_WARPS, NEEDS_CPU, PADDING

MAX_BATCH = 128 << 20  # decoded bytes, give or take a run; bounds the scratch memory
MAX_WARPS = 512  # for the same reason
KERNEL_FLAGS = 1 | 4  # of a frame: raw bytes, and tiers. Any other names a mode that only the CPU decodes.
SEGMENT = np.dtype([(name, "i8") for name in ("frame", "flags", "address", "length", "start", "size", "crc")])


def decode_into(
    gpu: Gpu, frames: FrameSet, target: TensorView, base: TensorView | None, threads: int | None
) -> None:
    with gpu.writing(target, frames.stop) as address:
        if base is None or not frames.frames[0].has_base:
            loader = Loader(gpu, threads)
            loader.add(frames, address)
            loader.finish()
            return
        if base.location != "cpu":
            base = view_of(gpu.read(base, 0, base.nbytes), "base")
        gpu.upload(np.frombuffer(frames.read_all(base, threads), np.uint8), address)


class _Run(NamedTuple):
    frames: FrameSet
    segments: Array
    address: int  # for the content's byte 0


class Loader:
    """Decodes the frames of any number of tensors, a batch to a launch. Only `finish` waits."""

    def __init__(self, gpu: Gpu, threads: int | None) -> None:
        self._gpu, self._threads = gpu, threads
        self._runs: list[_Run] = []
        self._size = 0
        self._launched: deque[tuple[Event, list[_Run], Array]] = deque()
        self.on_cpu = 0  # segments that it had to decode

    def add(self, frames: FrameSet, address: int) -> None:
        """`address` is for the content's byte 0."""
        segments = np.frombuffer(frames.table(), SEGMENT)
        step = max(MAX_BATCH // max(frames.largest_segment, 1), 1)
        for first in range(0, len(segments), step):
            part = segments[first : first + step]
            has_kernel = part["flags"] & ~KERNEL_FLAGS == 0
            self._decode_on_cpu(_Run(frames, part[~has_kernel], address))
            if has_kernel.any():
                self._runs.append(_Run(frames, part[has_kernel], address))
            self._count(int(part["size"][has_kernel].sum()))

    def add_plain(self, data: Array, address: int) -> None:
        self._gpu.upload(data, address)
        self._count(data.nbytes)

    def finish(self) -> None:
        last = self._launch()
        self._gpu.wait()
        while self._launched:
            self._check(*self._launched.popleft()[1:])
        self._check(*last)

    def _count(self, size: int) -> None:
        self._size += size
        if self._size >= MAX_BATCH:
            batch = self._launch()
            self._launched.append((self._gpu.mark(), *batch))
            while self._launched and self._launched[0][0].is_reached():
                self._check(*self._launched.popleft()[1:])

    def _launch(self) -> tuple[list[_Run], Array]:
        """The batch, and its segments' statuses to come."""
        runs, self._runs, self._size = self._runs, [], 0
        return runs, self._decode(runs) if runs else np.zeros(0)

    def _decode(self, runs: list[_Run]) -> Array:
        gpu, segments = self._gpu, np.concatenate([run.segments for run in runs])
        lengths, sizes = segments["length"], segments["size"]
        targets = np.concatenate([run.address + run.segments["start"] for run in runs])
        # Room for every plane, and for bitmaps or the scales of a matrix with at least 8 rows and columns.
        count, room = len(segments), int(sizes.max()) // 16 * 20 + 256
        blocks = -(-min(count, MAX_WARPS) // FRAME_WARPS)
        with gpu.scope():
            coded = to = gpu.scratch(int(lengths.sum()) + PADDING)
            for run in runs:
                to = self._upload(run, to)
            jobs = gpu.upload(
                np.stack([lengths.cumsum() - lengths, targets, lengths, sizes, segments["crc"]], 1)
            )
            reports = teams.decode(gpu, jobs, count, int(sizes.max()), coded, 0)
            scratch, statuses = gpu.scratch(blocks * FRAME_WARPS * room), gpu.scratch(4 * count)
            gpu.launch("decode_segments", blocks, jobs, count, coded, 0, *reports, scratch, room, statuses)
            return gpu.fetch(statuses, count, np.uint32)

    def _upload(self, run: _Run, to: int) -> int:
        for part in np.split(run.segments, np.flatnonzero(np.diff(run.segments["frame"])) + 1):
            stored, size = run.frames.stored[part["frame"][0]], int(part["length"].sum())
            data = np.asarray(stored).reshape(-1).view(np.uint8)[part["address"][0] - stored.address :]
            to = self._gpu.upload(data[:size], to) + size
        return to

    def _check(self, runs: list[_Run], statuses: Array) -> None:
        """Damaged segments go to the CPU too, so that both back ends raise the same errors."""
        if not statuses.any():
            return
        for run, found in zip(
            runs,
            np.split(statuses, np.cumsum([len(run.segments) for run in runs[:-1]], dtype=int)),
            strict=True,
        ):
            self._decode_on_cpu(run._replace(segments=run.segments[found != 0]))
        if not np.isin(statuses, (0, NEEDS_CPU)).all():
            fault = f"{self._gpu.name} failed on segments that are intact, and the CPU decoded them"
            warnings.warn(f"{fault}: the GPU may be faulty", RuntimeWarning, stacklevel=1)

    def _decode_on_cpu(self, run: _Run) -> None:
        segments = run.segments
        if not len(segments):
            return
        self.on_cpu += len(segments)
        for part in np.split(
            segments, np.flatnonzero(np.diff(segments["start"]) != segments["size"][:-1]) + 1
        ):
            start, decoded = int(part["start"][0]), np.empty(part["size"].sum(), np.uint8)
            run.frames.read_into(start, view_of(decoded, "out"), None, self._threads)
            self._gpu.upload(decoded, run.address + start)
            self._size += decoded.nbytes
