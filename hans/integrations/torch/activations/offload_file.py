"""A temporary file that holds the offloaded parts of one storage."""

import tempfile
from pathlib import Path

import numpy as np

from hans.core.errors import CorruptDataError, HansError
from hans.integrations.torch.activations.coder import Parts, size_of
from hans.integrations.torch.activations.temporary_path import Removal, TemporaryPath


class OffloadFile:
    """Lasts as long as this object. It is read, not mapped: mapped pages count as the process's memory."""

    def __init__(self, folder: Path, parts: Parts) -> None:
        descriptor, self._name = tempfile.mkstemp(prefix="hans-", suffix=".activation", dir=folder)
        self.path = TemporaryPath(self._name)
        self._removal = Removal(self.path)
        try:
            self._write(descriptor, parts)
        except BaseException:
            self.path.remove()
            raise

    def fill(self, parts: Parts) -> None:
        """A file that was made without parts, as they were not ready."""
        self._write(self._name, parts)

    def _write(self, target: int | str, parts: Parts) -> None:
        self.nbytes = size_of(parts)
        self._sizes = {name: part.nbytes for name, part in parts.items()}
        with open(target, "r+b") as file:
            for part in parts.values():
                file.write(part.data)

    def read(self) -> Parts:
        if not self.path.exists:
            raise HansError("this graph's offloaded activations were removed when its `with` block failed")
        data = np.fromfile(self._name, np.uint8)
        if data.size != self.nbytes:
            raise CorruptDataError(f"{self._name} has {data.size} bytes, and {self.nbytes} were written")
        parts = {}
        for name, size in self._sizes.items():
            parts[name], data = data[:size], data[size:]
        return parts
