"""Packs storages that lie in host memory, and keeps the result there or in files."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from hans.core.dtypes import BY_NAME
from hans.integrations.torch.activations.coder import Coder, size_of
from hans.integrations.torch.activations.heap import HeapTrimmer
from hans.integrations.torch.activations.offload_file import OffloadFile
from hans.integrations.torch.activations.sites import Site
from hans.integrations.torch.activations.temporary_path import TemporaryPath

_DTYPES = {getattr(torch, name) for name in BY_NAME if hasattr(torch, name)}
# Frames take the place of the last step's gradients, so the steps of all blocks are alike. They are
# remembered only for a while, as the process may come to need less.
_heap_with_frames = HeapTrimmer(steps=50)


class _CpuPacker:
    def __init__(self, coder: Coder, heap: HeapTrimmer) -> None:
        self._coder, self._heap = coder, heap

    def accepts(self, tensor: torch.Tensor) -> bool:
        return tensor.is_cpu and tensor.dtype in _DTYPES

    def expect_gradients(self, nbytes: int) -> None:
        """Offloading is for those who need the memory more than the time, so it spares none for them."""

    def end_step(self) -> None:
        self._heap.end_forward_pass()

    def finish(self) -> None:
        """Called when the block has ended and everything is packed."""
        self._coder.buffers.clear()
        self.end_step()


class MemoryPacker(_CpuPacker):
    """Writes frames alone. HansEncode is no smaller and no faster, and its split serves only offloading."""

    works_in_background = False
    keeps_whole = True

    def __init__(self, level: str, threads: int | None) -> None:
        super().__init__(Coder(level, threads, is_between_operators=True), _heap_with_frames)

    def expect_gradients(self, nbytes: int) -> None:
        self._heap.gradient_bytes = nbytes

    def pack(self, flat: torch.Tensor, site: Site) -> "_Packed":
        frames, size = self._coder.encode_scattered(flat)
        return _Packed(partial(self._coder.decode_frames, frames), flat.nbytes, size, None, self._heap)


class FilePacker(_CpuPacker):
    works_in_background = True
    keeps_whole = False

    def __init__(self, folder: Path, keep_fixed: bool, level: str, threads: int | None) -> None:
        super().__init__(Coder(level, threads, caps_fixed=keep_fixed), HeapTrimmer(steps=1))
        self._folder = folder

    def pack(self, flat: torch.Tensor, site: Site) -> "_Packed":
        coder, nbytes = self._coder, flat.nbytes
        parts = site.encode(flat, coder)
        kept = {"fixed": parts.pop("fixed").copy()} if coder.caps_fixed and "fixed" in parts else {}
        file = OffloadFile(self._folder, parts)
        return _Packed(
            lambda: coder.decode(kept | file.read(), nbytes), nbytes, size_of(kept), file, self._heap
        )


class _Packed:
    def __init__(
        self,
        decode: Callable[[], torch.UntypedStorage],
        nbytes: int,
        resident_bytes: int,
        file: OffloadFile | None,
        heap: HeapTrimmer,
    ) -> None:
        self.resident_bytes, self.offloaded_bytes = resident_bytes, file.nbytes if file else 0
        self.path: TemporaryPath | None = file.path if file else None
        self._decode, self._nbytes, self._heap = decode, nbytes, heap

    def replace_original(self) -> None:
        self._heap.note_packed(self._nbytes, self.resident_bytes)

    def unpack(self) -> torch.UntypedStorage:
        self._heap.note_unpacked(self._nbytes)
        return self._decode()
