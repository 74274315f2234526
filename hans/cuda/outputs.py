"""HansEncode's outputs on a GPU. Each is made once its size is known, so none is cut down later."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from hans.codec.hans_encode import Destination
from hans.core.pending_file import is_path
from hans.core.view import TensorView
from hans.cuda.gpu import Gpu


@dataclass(frozen=True)
class Allocator:
    """In place of a buffer: `make` is given the number of elements."""

    make: Callable[[int], Any]


class Outputs:
    """Each target is a buffer, a path, an Allocator, or None for device memory. `given` views the buffers."""

    def __init__(self, gpu: Gpu, source: TensorView, targets: Sequence[Any], cleanup: ExitStack) -> None:
        self._gpu, self._source, self._cleanup = gpu, source, cleanup
        self._targets = dict(zip(("mantissa", "fixed", "var"), targets, strict=True))
        self._files: dict[str, tuple[Destination, int]] = {}
        self.given = {
            name: gpu.writable_view(target, name)
            for name, target in self._targets.items()
            if not (target is None or is_path(target) or isinstance(target, Allocator))
        }

    @contextmanager
    def writing(self, name: str, size: int, alignment: int = 1) -> Iterator[tuple[int, int]]:
        """Where kernels put the output's first `size` bytes, or all of a buffer with fewer: start and end."""
        view = self.given[name] if name in self.given else self._gpu.view(self._make(name, size), name)
        size = min(size, view.nbytes)
        with self._gpu.writing(view, size, alignment) as address:
            yield address, address + size

    def finish(self) -> list[Any]:
        """Once the stream has finished."""
        for name, (file, size) in self._files.items():
            self._targets[name] = file.finish(size, self._source.dtype, self._source.framework)
        return list(self._targets.values())

    def _make(self, name: str, size: int) -> Any:
        target, dtype = self._targets[name], self._source.dtype
        if is_path(target):
            self._files[name] = Destination(target, size, self._cleanup), size
            return self._files[name][0].buffer
        count = size // dtype.itemsize
        self._targets[name] = self._gpu.empty((count,), dtype) if target is None else target.make(count)
        return self._targets[name]
