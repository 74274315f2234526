"""Views of memory whose layout is already known. Finding it out again would outlast a small operator."""

from hans.core.memory cimport advise_huge_pages
from hans.core.view cimport TensorView, view_of

from hans.core.results import empty


def new_result(tuple shape, dtype, str framework):
    """An uninitialised tensor, and its view."""
    tensor = empty(shape, dtype, framework)
    cdef size_t address = tensor.data_ptr() if framework == "pt" else 0
    if not address:
        return tensor, view_of(tensor, "out")
    cdef TensorView view = TensorView.__new__(TensorView)
    cdef list strides = []
    stride = dtype.itemsize
    for length in reversed(shape):
        strides.insert(0, stride)
        stride *= length
    view.owner, view.framework, view.writable = (tensor, tensor.untyped_storage()), framework, True
    view.describe(address, dtype, shape, tuple(strides))
    advise_huge_pages(view.layout.data, view.nbytes)
    return tensor, view


cdef TensorView derived(TensorView whole, Py_ssize_t offset, tuple shape, tuple strides):
    cdef TensorView view = TensorView.__new__(TensorView)
    view.owner, view.framework, view.writable = whole, "np", whole.writable
    view.describe(<size_t>whole.layout.data + offset, whole.dtype, shape, strides)
    return view


def narrowed(TensorView view not None, Py_ssize_t axis, Py_ssize_t start, Py_ssize_t length):
    assert 0 <= axis and 0 <= start <= start + length <= view.shape[axis]
    shape = (*view.shape[:axis], length, *view.shape[axis + 1:])
    return derived(view, start * view.strides[axis], shape, view.strides)


def broadcast(TensorView view not None, tuple shape):
    if view.shape == shape:
        return view
    cdef Py_ssize_t axis, added = len(shape) - len(view.shape)
    cdef list strides = [0] * added
    assert added >= 0
    for axis, length in enumerate(view.shape):
        assert length == 1 or length == shape[added + axis]
        strides.append(0 if length == 1 else view.strides[axis])
    return derived(view, 0, shape, tuple(strides))
