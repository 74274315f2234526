"""The places for HansEncode's outputs: a caller's buffer, new memory, or a memory-mapped file."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from hans.core.dtypes import DType
from hans.core.pending_file import PendingFile, is_path
from hans.core.results import adopt


def map_if_path(source: Any) -> Any:
    if not is_path(source):
        return source
    return np.memmap(source, np.uint8, "r") if os.path.getsize(source) else b""


class Destination:
    """`buffer` takes the output. Unless it is the caller's, `finish` then cuts it to the bytes used."""

    def __init__(self, target: Any, capacity: int, cleanup: ExitStack) -> None:
        self.is_fitted = target is None or is_path(target)
        self._file = cleanup.enter_context(PendingFile(Path(target))) if is_path(target) else None
        self.buffer: Any
        if not self.is_fitted:
            self.buffer = target
        elif self._file is None or not capacity:
            self.buffer = np.empty(capacity, np.uint8)  # pages that stay unused cost nothing
        else:
            if hasattr(os, "posix_fallocate"):  # so that a full disk is an error here, not a SIGBUS later
                os.posix_fallocate(self._file.file.fileno(), 0, capacity)
            self.buffer = np.memmap(self._file.file, np.uint8, "r+", shape=(capacity,))

    def finish(self, used: int, dtype: DType, framework: str) -> Any:
        """No view of `buffer` may be left."""
        if not self.is_fitted:
            return self.buffer
        if self._file is None:
            self.buffer.resize(used, refcheck=False)
            return adopt(self.buffer, dtype, framework)
        self.buffer = None
        self._file.file.truncate(used)
        self._file.commit(overwrite=True, durable=False)
        data = np.memmap(self._file.target, np.uint8, "r+") if used else np.empty(0, np.uint8)
        return adopt(data, dtype, framework)
