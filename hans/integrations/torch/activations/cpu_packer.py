"""Packs storages that lie in host memory, and keeps the result there or in files."""

from pathlib import Path
from typing import cast

import torch

from hans.core.dtypes import BY_NAME
from hans.integrations.torch.activations.coder import Coder, Parts, size_of
from hans.integrations.torch.activations.heap import HeapTrimmer, release_pages, take_freed_block
from hans.integrations.torch.activations.offload_file import OffloadFile
from hans.integrations.torch.activations.sites import Site
from hans.integrations.torch.activations.work_buffers import MAX_RECYCLED, Bytes

_DTYPES = {getattr(torch, name) for name in BY_NAME if hasattr(torch, name)}


class _CpuPacker:
    def __init__(self, coder: Coder) -> None:
        self._coder, self._heap = coder, HeapTrimmer()

    def accepts(self, tensor: torch.Tensor) -> bool:
        return tensor.is_cpu and tensor.dtype in _DTYPES

    def finish(self) -> None:
        """Called when the block has ended and everything is packed."""
        self._coder.buffers.clear()
        self._heap.trim_if_grown()


class MemoryPacker(_CpuPacker):
    works_in_background = False

    def __init__(self, threads: int | None) -> None:
        super().__init__(Coder(threads, is_between_operators=True))

    def pack(self, flat: torch.Tensor, site: Site) -> "_InMemory":
        return _InMemory(site.encode(flat, self._coder), flat.nbytes, self._coder, self._heap)


class FilePacker(_CpuPacker):
    works_in_background = True

    def __init__(self, folder: Path, keep_fixed: bool, threads: int | None) -> None:
        super().__init__(Coder(threads, caps_fixed=keep_fixed))
        self._folder = folder

    def pack(self, flat: torch.Tensor, site: Site) -> "_InFile":
        parts = site.encode(flat, self._coder)
        kept = {"fixed": parts.pop("fixed").copy()} if self._coder.caps_fixed and "fixed" in parts else {}
        return _InFile(kept, OffloadFile(self._folder, parts), flat.nbytes, self._coder, self._heap)


class _InMemory:
    def __init__(self, parts: Parts, nbytes: int, coder: Coder, heap: HeapTrimmer) -> None:
        self.resident_bytes, self.offloaded_bytes = size_of(parts), 0
        self._parts, self._nbytes, self._coder, self._heap = parts, nbytes, coder, heap

    def replace_original(self) -> None:
        if self._nbytes <= MAX_RECYCLED:
            self._parts = _copy_into(take_freed_block(self._nbytes, self.resident_bytes), self._parts)
        else:  # the parts lie end to end, in a buffer that nobody else will use
            room = cast(Bytes, next(iter(self._parts.values())).base)
            release_pages(room[self.resident_bytes :])
        self._heap.note_packed(self._nbytes, self.resident_bytes)

    def unpack(self) -> torch.UntypedStorage:
        return self._coder.decode(self._parts, self._nbytes)

    def discard(self) -> None:
        pass


class _InFile:
    def __init__(self, kept: Parts, file: OffloadFile, nbytes: int, coder: Coder, heap: HeapTrimmer) -> None:
        self.resident_bytes, self.offloaded_bytes = size_of(kept), file.nbytes
        self._kept, self._file, self._nbytes, self._coder, self._heap = kept, file, nbytes, coder, heap

    def replace_original(self) -> None:
        self._heap.note_packed(self._nbytes, self.resident_bytes)

    def unpack(self) -> torch.UntypedStorage:
        return self._coder.decode(self._kept | self._file.read(), self._nbytes)

    def discard(self) -> None:
        self._file.remove()


def _copy_into(block: Bytes, parts: Parts) -> Parts:
    copies = {}
    for name, part in parts.items():
        copies[name], block = block[: part.size], block[part.size :]
        if part.size:
            torch.from_numpy(copies[name]).copy_(torch.from_numpy(part))  # torch copies on all its threads
    return copies
