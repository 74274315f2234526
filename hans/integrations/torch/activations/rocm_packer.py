"""Packs storages on a GPU that has no kernels: the CPU codes a copy, and the frame stays off the GPU."""

from pathlib import Path

import numpy as np
import torch

from hans.api.round_trip import compress, decompress
from hans.integrations.torch.activations.offload_file import OffloadFile
from hans.integrations.torch.activations.sites import Site


class RocmPacker:
    """For one saved tensor. It is copied on the stream that saved it, which has its latest writes."""

    works_in_background = False
    keeps_whole = False

    def __init__(self, tensor: torch.Tensor, folder: Path | None, level: str, threads: int | None) -> None:
        self._stream = torch.cuda.current_stream(tensor.device)
        self._folder, self._level, self._threads = folder, level, threads

    def pack(self, flat: torch.Tensor, site: Site) -> "_OffTheGpu":
        with torch.cuda.stream(self._stream):
            frame = compress(flat.cpu(), level=self._level, threads=self._threads)
        return _OffTheGpu(frame, flat.device, self._folder, self._threads)


class _OffTheGpu:
    resident_bytes = 0

    def __init__(self, frame: bytes, device: torch.device, folder: Path | None, threads: int | None) -> None:
        self.offloaded_bytes, self._device, self._threads = len(frame), device, threads
        self._kept = (
            frame if folder is None else OffloadFile(folder, {"frame": np.frombuffer(frame, np.uint8)})
        )
        self.path = None if isinstance(self._kept, bytes) else self._kept.path

    def replace_original(self) -> None:
        pass

    def unpack(self) -> torch.UntypedStorage:
        frame = self._kept if isinstance(self._kept, bytes) else self._kept.read()["frame"]
        flat = decompress(frame, framework="pt", threads=self._threads)
        return torch.empty(flat.shape, dtype=flat.dtype, device=self._device).copy_(flat).untyped_storage()
