"""Runs the two codecs on a flat tensor in host memory, without allocating for each call."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch

from hans.codec import Frame, FrameSet, FrameWriter
from hans.codec.hans_encode import (
    MAX_HEADER,
    Header,
    encode_bound,
    prepare_decode,
    prepare_encode,
    view_buffers,
)
from hans.core.cpus import available_cpus
from hans.core.torch_tensors import torch_dtype
from hans.core.view import view_of
from hans.integrations.torch.activations.work_buffers import Bytes, WorkBuffers
from hans.integrations.torch.team import on_torch_threads

Parts = dict[str, Bytes]  # either "frame", or HansEncode's "mantissa", "fixed" and "var"
Result = TypeVar("Result")

MAX_FRAME = 2 << 20  # bytes of a storage that `encode_scattered` takes at a time, to keep its buffer small


def size_of(parts: Parts) -> int:
    return sum(part.nbytes for part in parts.values())


class Coder:
    """Results lie in work buffers. `caps_fixed` allows fixed four bits an element, and var takes the rest."""

    def __init__(
        self, level: str, threads: int | None, *, caps_fixed: bool = False, is_between_operators: bool = False
    ) -> None:
        self.buffers, self.caps_fixed, self._level = WorkBuffers(), caps_fixed, level
        self.threads = available_cpus() if threads is None else threads
        self._uses_team = is_between_operators and torch.get_num_threads() > 1

    def encode_frame(self, flat: torch.Tensor) -> Parts:
        source, writer = view_of(flat, "the storage"), FrameWriter()
        writer.add(source, source.dtype, source.shape, self._level)
        room = self.buffers.borrow(writer.bound)
        encode = partial(writer.write_into, view_of(room, "room"), is_read_next=True)
        return {"frame": room[: self._run(encode)]}

    def encode_scattered(self, flat: torch.Tensor) -> tuple[FrameSet, int]:
        """Frames with each segment in a block of its own, and their size.

        Blocks this small fill the heap's holes, and what the last step's gradients left. Other memory would
        be faulted in anew in each step, and the heap too, once it had been given back to make room.
        """
        frames, size = FrameSet(), 0
        for part in torch.split(flat, MAX_FRAME // flat.itemsize) if flat.nbytes > MAX_FRAME else [flat]:
            size += _add_scattered(frames, self.encode_frame(part)["frame"])
        return frames, size

    def encode_operator(self, flat: torch.Tensor, pdf: Any, recount: bool) -> Parts:
        count, nbytes = flat.numel(), flat.nbytes
        fixed_start = nbytes - count
        room = self.buffers.borrow(fixed_start + encode_bound(count) + flat.itemsize)
        var_start = fixed_start + count // 2 if self.caps_fixed else room.size
        mantissa, fixed, var = room[:fixed_start], room[fixed_start:var_start], room[var_start:]

        def encode(threads: int) -> Any:
            return prepare_encode(flat, pdf, recount, True, mantissa, fixed, var, threads=threads).run()

        fixed_used, var_used = self._run(encode)
        return {"mantissa": mantissa, "fixed": fixed[:fixed_used], "var": var[:var_used]}

    def decode(self, parts: Parts, nbytes: int) -> torch.UntypedStorage:
        if "frame" in parts:
            return self.decode_frames(FrameSet.of(parts["frame"], "the frame"))
        buffers, flat = view_buffers(**parts), torch.from_numpy(self.buffers.borrow(nbytes))
        out = flat.view(torch_dtype(Header(buffers["fixed"].read(0, MAX_HEADER)).dtype))
        self._run(lambda threads: prepare_decode(buffers, None, None, out, threads=threads).run())
        return flat.untyped_storage()

    def decode_frames(self, frames: FrameSet) -> torch.UntypedStorage:
        flat = torch.empty(frames.stop, dtype=torch.uint8, device="cpu")
        self._run(partial(frames.read_into, 0, view_of(flat, "the storage"), None))
        return flat.untyped_storage()

    def _run(self, code: Callable[[int], Result]) -> Result:
        """`code` takes a number of threads."""
        if not self._uses_team:
            return code(self.threads)
        result: Result = on_torch_threads(lambda team: code(min(team, self.threads)))
        return result


def _add_scattered(frames: FrameSet, stored: Bytes) -> int:
    frame, data = Frame(view_of(stored, "the frame"), "the frame"), stored.data

    def copy(offset: int, size: int) -> bytes:
        return data[offset : offset + size].tobytes()

    for start in range(0, frame.nbytes, frame.segment_size):
        frames.add_part(frame, start, start + 1, copy)
        frames.skip(-frame.nbytes)  # back to the frame's start, for its next part
    frames.skip(frame.nbytes)
    return stored.size
