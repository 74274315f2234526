"""Packs storages on a GPU with HansEncode, and keeps the result there, in pinned memory or in files."""

from pathlib import Path
from typing import Any

import torch

from hans.api.encode_decode import decode, encode
from hans.codec.hans_encode import ELEMENT_MULTIPLE, MIN_ELEMENTS
from hans.cuda.outputs import Allocator
from hans.integrations.torch.activations.offload_file import OffloadFile
from hans.integrations.torch.activations.sites import OPERATOR_DTYPES, Site

BUFFERS = ("mantissa", "fixed", "var")


class GpuPacker:
    """For one saved tensor. Its storage is packed on the stream that saved it, which has its latest writes.

    `offloaded` names the buffers that leave the GPU: for `folder`, or without one for pinned memory.
    """

    works_in_background = False  # a GPU's memory belongs to a stream, and another thread has another
    keeps_whole = False

    def __init__(self, tensor: torch.Tensor, offloaded: tuple[str, ...], folder: Path | None) -> None:
        self._stream = torch.cuda.current_stream(tensor.device)
        self._offloaded, self._folder = offloaded, folder

    @staticmethod
    def accepts(tensor: torch.Tensor) -> bool:
        count, rest = divmod(tensor.untyped_storage().nbytes(), tensor.itemsize)
        return tensor.is_cuda and tensor.dtype in OPERATOR_DTYPES and count >= MIN_ELEMENTS and not rest

    def pack(self, flat: torch.Tensor, site: Site) -> "_FromGpu":
        pinned = Allocator(lambda count: torch.empty(count, dtype=flat.dtype, device="cpu", pin_memory=True))
        targets = [pinned if name in self._offloaded else None for name in BUFFERS]
        head = flat.numel() // ELEMENT_MULTIPLE * ELEMENT_MULTIPLE

        def encode_head(pdf: Any, recount: bool) -> dict[str, torch.Tensor]:
            buffers = encode(flat[:head], recount, True, pdf=pdf, out=(None, *targets))[1:]
            return dict(zip(BUFFERS, buffers, strict=True))

        with torch.cuda.stream(self._stream):
            tail = torch.empty(flat.numel() - head, dtype=flat.dtype, device=flat.device)
            tail.copy_(flat[head:])  # before encoding, which waits for the stream
            buffers = site.encode_with_operator(encode_head, flat.nbytes)
        return _FromGpu(buffers, tail, head, self._offloaded, self._folder)


class _FromGpu:
    def __init__(
        self,
        buffers: dict[str, torch.Tensor],
        tail: torch.Tensor,
        head: int,
        offloaded: tuple[str, ...],
        folder: Path | None,
    ) -> None:
        self.offloaded_bytes = sum(buffers[name].nbytes for name in offloaded)
        self.resident_bytes = sum(part.nbytes for part in (tail, *buffers.values())) - self.offloaded_bytes
        self._buffers, self._tail, self._head = buffers, tail, head
        self._file = None
        if folder is not None:
            parts = {name: buffers.pop(name).view(torch.uint8).numpy() for name in offloaded}
            self._file = OffloadFile(folder, parts)
        self.path = self._file.path if self._file else None

    def replace_original(self) -> None:
        pass

    def unpack(self) -> torch.UntypedStorage:
        head, tail = self._head, self._tail
        flat = torch.empty(head + tail.numel(), dtype=tail.dtype, device=tail.device)
        flat[head:].copy_(tail)  # before decoding, which waits for the stream
        buffers: dict[str, Any] = {**self._buffers, **(self._file.read() if self._file else {})}
        decode(*(buffers[name] for name in BUFFERS), out=flat[:head])
        return flat.untyped_storage()
