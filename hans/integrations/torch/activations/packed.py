"""The compressed form of one storage, in memory or partly in a file."""

import contextlib
import os
import tempfile
import weakref
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from hans.codec.encode_decode import decode
from hans.codec.round_trip import decompress
from hans.core.errors import CorruptDataError, HansError

Bytes = np.ndarray[Any, np.dtype[np.uint8]]


class Packed:
    """`parts` is either {"frame"} or HansEncode's {"mantissa", "fixed", "var"}."""

    def __init__(self, parts: dict[str, Bytes]) -> None:
        self._parts = parts
        self._sizes_in_file: dict[str, int] = {}
        self._file: _OffloadFile | None = None

    @property
    def resident_bytes(self) -> int:
        return sum(part.nbytes for part in self._parts.values())

    @property
    def fixed_bytes(self) -> int:
        return self._parts["fixed"].nbytes

    @property
    def offloaded_bytes(self) -> int:
        return sum(self._sizes_in_file.values())

    def offload(self, folder: Path, keep_fixed: bool) -> None:
        names = [name for name in self._parts if not (keep_fixed and name == "fixed")]
        self._file = _OffloadFile(folder, [self._parts[name] for name in names])
        self._sizes_in_file = {name: self._parts.pop(name).nbytes for name in names}

    def remove_file(self) -> None:
        if self._file is not None:
            self._file.remove()

    def unpack(self, threads: int | None) -> torch.UntypedStorage:
        parts = dict(self._parts)
        if self._file is not None:
            data = self._file.read(self.offloaded_bytes)
            for name, size in self._sizes_in_file.items():
                parts[name], data = data[:size], data[size:]
        if "frame" in parts:
            flat = decompress(parts["frame"], framework="pt", threads=threads)
        else:
            flat = decode(parts["mantissa"], parts["fixed"], parts["var"], framework="pt", threads=threads)
        return cast(torch.Tensor, flat).untyped_storage()


class _OffloadFile:
    """Lasts as long as this object. It is read, not mapped: mapped pages count as the process's memory."""

    def __init__(self, folder: Path, parts: list[Bytes]) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="hans-", suffix=".activation", dir=folder)
        self.remove = weakref.finalize(self, _remove, self._path, os.getpid())
        try:
            with open(descriptor, "wb") as file:
                for part in parts:
                    file.write(part.data)
        except BaseException:
            self.remove()
            raise

    def read(self, size: int) -> Bytes:
        if not self.remove.alive:
            raise HansError("this graph's offloaded activations were removed when its `with` block failed")
        data = np.fromfile(self._path, np.uint8)
        if data.size != size:
            raise CorruptDataError(f"{self._path} has {data.size} bytes, and {size} were written")
        return data


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked data loader must not remove its parent's files
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
