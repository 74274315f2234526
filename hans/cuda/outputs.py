"""HansEncode's outputs on a GPU. One that hans sizes is made after the wait, so none is cut down later."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from hans.codec.hans_encode import Destination
from hans.core.pending_file import is_path
from hans.core.view import TensorView
from hans.cuda.gpu import Gpu, Landing


class Outputs:
    """Each target is a buffer, a path, or None for device memory. `given` views the buffers."""

    def __init__(self, gpu: Gpu, source: TensorView, targets: Sequence[Any], cleanup: ExitStack) -> None:
        self._gpu, self._source, self._cleanup = gpu, source, cleanup
        self._targets = dict(zip(("mantissa", "fixed", "var"), targets, strict=True))
        self._landings: dict[str, Landing] = {}
        self.given = {
            name: gpu.writable_view(target, name)
            for name, target in self._targets.items()
            if not (target is None or is_path(target))
        }

    def open(self, name: str, capacity: int, alignment: int = 1, *, is_filled: bool = False) -> int:
        """Where kernels put an output, of at most `capacity` bytes or, with `is_filled`, just so many."""
        if is_filled and self._targets[name] is None:
            self.given[name] = self._make_on_gpu(name, capacity)
        view = self.given.get(name)
        if view is not None and (address := self._gpu.in_place(view, capacity, alignment)) is not None:
            return address
        is_for_host = is_path(self._targets[name]) if view is None else view.location == "cpu"
        self._landings[name] = Landing(self._gpu, capacity, is_for_host=is_for_host)
        return self._landings[name].address

    def finish(self, sizes: Sequence[int]) -> list[Any]:
        """After the wait, with the bytes that were written of each."""
        for (name, target), size in zip(list(self._targets.items()), sizes, strict=True):
            if is_path(target):
                file = Destination(target, size, self._cleanup)
                with self._gpu.scope():
                    self._landings[name].deliver(self._gpu.view(file.buffer, name), size)
                self._targets[name] = file
            elif name in self._landings:
                view = self._make_on_gpu(name, size) if target is None else self.given[name]
                self._landings[name].deliver(view, min(size, view.nbytes))
        dtype, framework = self._source.dtype, self._source.framework
        return [
            target.finish(size, dtype, framework) if isinstance(target, Destination) else target
            for target, size in zip(self._targets.values(), sizes, strict=True)
        ]

    def _make_on_gpu(self, name: str, size: int) -> TensorView:
        dtype = self._source.dtype
        self._targets[name] = self._gpu.empty((size // dtype.itemsize,), dtype)
        return self._gpu.view(self._targets[name], name)
