"""Frames into device memory: compressed bytes cross the link, and are decoded and checked there."""

import warnings

import numpy as np

from hans.codec import FrameSet
from hans.core.view import TensorView, view_of
from hans.cuda.gpu import Array, Gpu
from hans.cuda.kernel_facts import FRAME_WARPS, NEEDS_CPU

MAX_BATCH = 512  # segments; bounds the scratch memory
KERNEL_FLAGS = 1  # of a frame; any other names a mode that only the CPU decodes
SEGMENT = np.dtype([(name, "i8") for name in ("frame", "flags", "address", "length", "start", "size", "crc")])


def decode_into(
    gpu: Gpu, frames: FrameSet, target: TensorView, base: TensorView | None, threads: int | None
) -> None:
    with gpu.writing(target, frames.stop) as address:
        if base is None or not frames.frames[0].has_base:
            decode_frames(gpu, frames, address, threads)
            return
        if base.location != "cpu":
            base = view_of(gpu.read(base, 0, base.nbytes), "base")
        gpu.upload(np.frombuffer(frames.read_all(base, threads), np.uint8), address)


def decode_frames(gpu: Gpu, frames: FrameSet, address: int, threads: int | None) -> int:
    """`address` is for the content's byte 0. Returns how many segments the CPU had to decode."""
    on_cpu, segments = 0, np.frombuffer(frames.table(), SEGMENT)
    for first in range(0, len(segments), MAX_BATCH):
        batch = segments[first : first + MAX_BATCH]
        statuses, has_kernel = np.full(len(batch), NEEDS_CPU), batch["flags"] & ~KERNEL_FLAGS == 0
        with gpu.scope():
            if has_kernel.any():
                statuses[has_kernel] = _decode_batch(gpu, frames, batch[has_kernel], address)
            # Damaged segments go this way too, so that both back ends raise the same errors.
            _decode_on_cpu(gpu, frames, batch[statuses != 0], address, threads)
        on_cpu += int(np.count_nonzero(statuses))
        if not np.isin(statuses, (0, NEEDS_CPU)).all():
            fault = f"{gpu.name} failed on segments that are intact, and the CPU decoded them"
            warnings.warn(f"{fault}: the GPU may be faulty", RuntimeWarning, stacklevel=1)
    return on_cpu


def _decode_batch(gpu: Gpu, frames: FrameSet, batch: Array, address: int) -> Array:
    lengths, sizes = batch["length"], batch["size"]
    payloads = gpu.scratch(int(lengths.sum())) + lengths.cumsum() - lengths
    for run in np.split(np.arange(len(batch)), np.flatnonzero(np.diff(batch["frame"])) + 1):
        stored = frames.stored[batch["frame"][run[0]]]
        data = np.asarray(stored).reshape(-1).view(np.uint8)[batch["address"][run[0]] - stored.address :]
        gpu.upload(data[: lengths[run].sum()], int(payloads[run[0]]))
    jobs = np.stack([payloads, address + batch["start"], lengths, sizes, batch["crc"]], 1)
    # Room for every plane, and for bitmaps or the scales of a matrix with at least 8 rows and columns.
    count, room = len(jobs), int(sizes.max()) // 16 * 20 + 256
    scratch, statuses = gpu.scratch(count * room), gpu.scratch(4 * count)
    gpu.launch("decode_segments", -(-count // FRAME_WARPS), gpu.upload(jobs), count, scratch, room, statuses)
    return gpu.download(statuses, count, np.uint32)


def _decode_on_cpu(gpu: Gpu, frames: FrameSet, batch: Array, address: int, threads: int | None) -> None:
    gaps = np.flatnonzero(np.diff(batch["start"]) != batch["size"][:-1]) + 1
    for run in np.split(batch, gaps) if len(batch) else ():
        start, decoded = int(run["start"][0]), np.empty(run["size"].sum(), np.uint8)
        frames.read_into(start, view_of(decoded, "out"), None, threads)
        gpu.upload(decoded, address + start)
