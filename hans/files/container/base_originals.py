"""The tensors in one file of a base."""

from hans.core.lazy_numpy import np
from hans.core.view import TensorView, view_of
from hans.files.container.base_file import BaseFile
from hans.files.container.base_tensors import Axes, long_axes, order_of
from hans.files.formats._tensor import Tensor
from hans.files.io.sources import Source, new_buffer

_MAX_REORDERED = 2  # threads that are at the end of one tensor and the start of the next

Reordered = list[tuple[Tensor, Axes, TensorView]]


class Original:
    """`source` is what the file restores to. The latest `reordered` tensors are shared by the whole base."""

    def __init__(self, file: BaseFile, source: Source, reordered: Reordered) -> None:
        self._file, self.source, self._reordered = file, source, reordered
        self.watch, self.check_unchanged = file.watch, file.check_unchanged

    def needs(self, tensor: Tensor, axes: Axes | None, offset: int, size: int) -> tuple[int, int] | None:
        """The part of `source` that such a read would take."""
        if axes is None or axes == order_of(tensor):
            return tensor.offset + offset, tensor.offset + offset + size
        return None if self._kept(tensor, axes) else (tensor.offset, tensor.end)

    def read(self, tensor: Tensor, axes: Axes | None, offset: int, buffer: memoryview) -> None:
        if axes is None or axes == order_of(tensor):
            self.source.fill(tensor.offset + offset, buffer)
        else:
            (self._kept(tensor, axes) or self._reorder(tensor, axes)).read_into(offset, buffer)

    def close(self) -> None:
        self._reordered.clear()
        self.source.close()

    def _kept(self, tensor: Tensor, axes: Axes) -> TensorView | None:
        return next((view for t, a, view in self._reordered[:] if t is tensor and a == axes), None)

    def _reorder(self, tensor: Tensor, axes: Axes) -> TensorView:
        """In another order, each piece of a tensor comes from all over it."""
        self.source.fill(tensor.offset, data := new_buffer(tensor.nbytes))
        long = long_axes(tensor.shape)
        shape, strides = ([each[long[axis]] for axis in axes] for each in (tensor.shape, tensor.byte_strides))
        view = view_of(np.ndarray(shape, f"V{tensor.dtype.itemsize}", data, 0, strides), "base")
        self._reordered[:] = [(tensor, axes, view), *self._reordered][:_MAX_REORDERED]
        return view
