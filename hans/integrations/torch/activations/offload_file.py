"""A temporary file that holds the offloaded parts of one storage."""

import contextlib
import os
import tempfile
import weakref
from pathlib import Path

import numpy as np

from hans.core.errors import CorruptDataError, HansError
from hans.integrations.torch.activations.coder import Parts, size_of


class OffloadFile:
    """Lasts as long as this object. It is read, not mapped: mapped pages count as the process's memory."""

    def __init__(self, folder: Path, parts: Parts) -> None:
        self.nbytes = size_of(parts)
        self._sizes = {name: part.nbytes for name, part in parts.items()}
        descriptor, self._path = tempfile.mkstemp(prefix="hans-", suffix=".activation", dir=folder)
        self.remove = weakref.finalize(self, _remove, self._path, os.getpid())
        try:
            with open(descriptor, "wb") as file:
                for part in parts.values():
                    file.write(part.data)
        except BaseException:
            self.remove()
            raise

    def read(self) -> Parts:
        if not self.remove.alive:
            raise HansError("this graph's offloaded activations were removed when its `with` block failed")
        data = np.fromfile(self._path, np.uint8)
        if data.size != self.nbytes:
            raise CorruptDataError(f"{self._path} has {data.size} bytes, and {self.nbytes} were written")
        parts = {}
        for name, size in self._sizes.items():
            parts[name], data = data[:size], data[size:]
        return parts


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # a forked data loader must not remove its parent's files
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
