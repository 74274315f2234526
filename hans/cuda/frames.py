"""Frames into device memory: compressed bytes cross the link, and are decoded and checked there."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from hans.codec._frame_decoder import Frame
from hans.core.view import TensorView, view_of
from hans.cuda.gpu import Array, Gpu
from hans.cuda.kernel_facts import FRAME_WARPS, NEEDS_CPU

MAX_BATCH = 512  # segments; bounds the scratch memory


@dataclass(frozen=True)
class Part:
    """Segments `first` to `end` of a frame without a base. All of it is in `data`, bound for `address`."""

    frame: Frame
    data: TensorView
    address: int
    first: int
    end: int

    @classmethod
    def whole(cls, frame: Frame, data: TensorView, address: int) -> "Part":
        return cls(frame, data, address, 0, frame.count)

    def cut(self, first: int, end: int) -> "Part":
        return Part(self.frame, self.data, self.address, first, end)

    def stored(self, start: int, end: int) -> Array:
        return np.asarray(self.data).reshape(-1).view(np.uint8)[start:end]


def decode_frame(
    gpu: Gpu, frame: Frame, data: TensorView, target: TensorView, base: TensorView | None, threads: int | None
) -> None:
    with gpu.writing(target, frame.nbytes) as address:
        if base is None or not frame.has_base:
            decode_parts(gpu, [Part.whole(frame, data, address)], threads)
            return
        if base.location != "cpu":
            base = view_of(gpu.read(base, 0, base.nbytes), "base")
        decoded = np.empty(frame.nbytes, np.uint8)
        frame.decode(data, 0, 0, view_of(decoded, "out"), base, threads)
        gpu.upload(decoded, address)


def decode_parts(gpu: Gpu, parts: Iterable[Part], threads: int | None) -> int:
    """Returns how many segments the CPU had to decode."""
    on_cpu = 0
    for batch in _batches(parts):
        with gpu.scope():
            statuses = _decode_batch(gpu, batch)
            on_cpu += int(np.count_nonzero(statuses))
            for part in batch:
                count = part.end - part.first
                _finish_on_cpu(gpu, part, statuses[:count], threads)
                statuses = statuses[count:]
    return on_cpu


def _batches(parts: Iterable[Part]) -> Iterator[list[Part]]:
    batch: list[Part] = []
    count = 0
    for part in parts:
        first = part.first
        while first < part.end:
            end = min(part.end, first + MAX_BATCH - count)
            batch.append(part.cut(first, end))
            count, first = count + end - first, end
            if count == MAX_BATCH:
                yield batch
                batch, count = [], 0
    if batch:
        yield batch


def _decode_batch(gpu: Gpu, batch: list[Part]) -> Array:
    payloads = [part.stored(part.frame.start_of(part.first), part.frame.start_of(part.end)) for part in batch]
    address, described = gpu.scratch(sum(map(len, payloads))), []
    for part, payload in zip(batch, payloads, strict=True):
        described.append(_jobs(part, gpu.upload(payload, address)))
        address += len(payload)
    jobs = np.concatenate(described)
    # Room for every plane, and for bitmaps or the scales of a matrix with at least 8 rows and columns.
    count, room = len(jobs), int(jobs[:, 3].max()) // 16 * 20 + 256
    scratch, statuses = gpu.scratch(count * room), gpu.scratch(4 * count)
    gpu.launch("decode_segments", -(-count // FRAME_WARPS), gpu.upload(jobs), count, scratch, room, statuses)
    return gpu.download(statuses, count, np.uint32)


def _jobs(part: Part, payload: int) -> Array:
    """A SegmentJob for each segment, from the frame's verified directory."""
    frame = part.frame
    directory_end = frame.start_of(0) - 4
    entries = part.stored(directory_end - 8 * frame.count, directory_end).view("<u4").reshape(-1, 2)
    lengths, checksums = entries[part.first : part.end].astype(np.int64).T
    offsets = frame.segment_size * np.arange(part.first, part.end)
    sizes = np.minimum(frame.nbytes - offsets, frame.segment_size)
    return np.stack(
        [payload + lengths.cumsum() - lengths, part.address + offsets, lengths, sizes, checksums], 1
    )


def _finish_on_cpu(gpu: Gpu, part: Part, statuses: Array, threads: int | None) -> None:
    """Damaged segments come here too, so that both back ends raise the same errors."""
    frame = part.frame
    edges = np.flatnonzero(np.diff(statuses != 0, prepend=False, append=False))
    for first, end in (part.first + edges).reshape(-1, 2).tolist():
        offset = first * frame.segment_size
        decoded = np.empty(min(end * frame.segment_size, frame.nbytes) - offset, np.uint8)
        frame.decode(part.data, 0, first, view_of(decoded, "out"), None, threads)
        gpu.upload(decoded, part.address + offset)
    if not np.isin(statuses, (0, NEEDS_CPU)).all():
        message = (
            f"{gpu.name} failed on segments that are intact, and the CPU decoded them: the GPU may be faulty"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=1)
