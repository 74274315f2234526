"""Packs storages that lie in host memory, and keeps the result there or in files."""

import threading
from pathlib import Path

import torch

from hans.core.dtypes import BY_NAME
from hans.integrations.torch.activations.coder import Coder, Parts, size_of
from hans.integrations.torch.activations.heap import HeapTrimmer
from hans.integrations.torch.activations.offload_file import OffloadFile
from hans.integrations.torch.activations.pages import Pages
from hans.integrations.torch.activations.sites import Site
from hans.integrations.torch.activations.temporary_path import TemporaryPath

_DTYPES = {getattr(torch, name) for name in BY_NAME if hasattr(torch, name)}


class _CpuPacker:
    def __init__(self, coder: Coder) -> None:
        self._coder, self._heap, self._pages = coder, HeapTrimmer(), Pages()
        self._lock = threading.Lock()  # of the pages

    def accepts(self, tensor: torch.Tensor) -> bool:
        return tensor.is_cpu and tensor.dtype in _DTYPES

    def end_step(self) -> None:
        self._heap.end_step()

    def finish(self) -> None:
        """Called when the block has ended and everything is packed."""
        with self._lock:
            self._pages.close()
        self._coder.buffers.clear()
        self.end_step()


class MemoryPacker(_CpuPacker):
    """Writes frames alone. HansEncode is no smaller and no faster, and its split serves only offloading."""

    works_in_background = False
    keeps_whole = True

    def __init__(self, level: str, threads: int | None) -> None:
        super().__init__(Coder(level, threads, is_between_operators=True))

    def pack(self, flat: torch.Tensor, site: Site) -> "_Packed":
        with self._lock:
            parts = self._coder.encode_frame(flat, self._pages.room)
            if size_of(parts) < flat.nbytes:  # or else the original stays
                self._pages.keep(size_of(parts))
        return _Packed(parts, None, flat.nbytes, self._coder, self._heap)


class FilePacker(_CpuPacker):
    works_in_background = True
    keeps_whole = False

    def __init__(self, folder: Path, keep_fixed: bool, level: str, threads: int | None) -> None:
        super().__init__(Coder(level, threads, caps_fixed=keep_fixed))
        self._folder = folder

    def pack(self, flat: torch.Tensor, site: Site) -> "_Packed":
        parts, kept = site.encode(flat, self._coder), {}
        if self._coder.caps_fixed and "fixed" in parts:
            fixed = parts.pop("fixed")
            with self._lock:
                kept["fixed"] = self._pages.room(fixed.size)
                self._pages.keep(fixed.size)
            kept["fixed"][:] = fixed
        return _Packed(kept, OffloadFile(self._folder, parts), flat.nbytes, self._coder, self._heap)


class _Packed:
    def __init__(
        self, kept: Parts, file: OffloadFile | None, nbytes: int, coder: Coder, heap: HeapTrimmer
    ) -> None:
        self.resident_bytes, self.offloaded_bytes = size_of(kept), file.nbytes if file else 0
        self.path: TemporaryPath | None = file.path if file else None
        self._kept, self._file, self._nbytes, self._coder, self._heap = kept, file, nbytes, coder, heap

    def replace_original(self) -> None:
        self._heap.note_packed(self._nbytes, self.resident_bytes)

    def unpack(self) -> torch.UntypedStorage:
        return self._coder.decode(self._kept | (self._file.read() if self._file else {}), self._nbytes)
