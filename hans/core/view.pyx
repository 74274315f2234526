"""The one view of a tensor that every kernel takes. Making one copies nothing."""

import sys

cimport cython
from cpython.buffer cimport PyBUF_RECORDS_RO, PyBUF_STRIDES, PyBuffer_Release, PyObject_CheckBuffer
from cpython.buffer cimport PyObject_GetBuffer
from libc.stdint cimport uint8_t
from libc.string cimport strcmp

from hans.core.layout cimport MAX_RANK, read_bytes, write_bytes
from hans.core.memory cimport advise_huge_pages

from hans.core.dlpack import describe_dlpack
from hans.core.dtypes import BY_NUMPY, UINT8, from_numpy
from hans.core.errors import ParameterError, missing
from hans.core.lazy_numpy import np
from hans.core.torch_memory import describe_torch


# Like a NumPy array, a view is hidden from the cycle collector. That would drop the buffer without releasing it,
# which locks a bytearray or an mmap for good, and would clear a memoryview that is still exported.
@cython.no_gc
cdef class TensorView:
    """Pointer, dtype, shape and byte strides, with the owner that keeps the memory alive.

    `framework` is "np", "pt", or "bytes" for memory without a dtype of its own. `location` is "cpu", or
    "cuda:N" in a view from `any_view_of`, which must reach no CPU kernel.
    """

    def __dealloc__(self):
        if self.holds_buffer:
            PyBuffer_Release(&self.buffer)

    cdef int describe(self, size_t address, object dtype, tuple shape, tuple strides) except -1:
        cdef Layout* layout = &self.layout
        cdef Py_ssize_t length, stride, itemsize = dtype.itemsize
        if len(shape) > MAX_RANK:
            raise ParameterError(f"a tensor may have {<int>MAX_RANK} dimensions, not {len(shape)}")
        self.dtype, self.shape, self.strides, self.location = dtype, shape, strides, "cpu"
        self.size = 1
        layout.data, layout.rank, layout.run = <uint8_t*>address, 0, itemsize
        for axis in range(len(shape)):
            length, stride = shape[axis], strides[axis]
            self.size *= length
            if length == 1:
                continue
            if layout.rank and layout.strides[layout.rank - 1] == length * stride:
                layout.rank -= 1
                length *= layout.shape[layout.rank]
            layout.shape[layout.rank], layout.strides[layout.rank] = length, stride
            layout.rank += 1
        self.nbytes = layout.nbytes = self.size * itemsize
        if layout.rank and layout.strides[layout.rank - 1] == itemsize:
            layout.rank -= 1
            layout.run *= layout.shape[layout.rank]
        if not self.nbytes:
            layout.rank = layout.run = 0
        return 0

    @property
    def address(self):
        return <size_t>self.layout.data

    @property
    def contiguous(self):
        return self.layout.rank == 0

    cdef (size_t, size_t) extent(self) noexcept:
        cdef size_t start = <size_t>self.layout.data, end = start + self.layout.run
        cdef Py_ssize_t reach
        for axis in range(self.layout.rank):
            reach = (self.layout.shape[axis] - 1) * self.layout.strides[axis]
            start += min(reach, 0)
            end += max(reach, 0)
        return start, end

    cpdef bint overlaps(self, TensorView other) noexcept:
        """Whether the two address ranges meet."""
        cdef (size_t, size_t) mine = self.extent(), theirs = other.extent()
        return max(mine[0], theirs[0]) < min(mine[1], theirs[1])

    def array(self):
        """The same memory as a NumPy array, which keeps it alive."""
        if not self.nbytes:
            return np.empty(self.shape, self.dtype.numpy)
        return np.asarray(self).view(self.dtype.numpy)

    @property
    def __array_interface__(self):
        return {
            "version": 3,
            "data": (self.address, not self.writable),
            "typestr": f"|V{self.dtype.itemsize}",
            "shape": self.shape,
            "strides": self.strides,
        }

    def read(self, Py_ssize_t offset, Py_ssize_t size):
        """A copy of up to `size` of the tensor's bytes, in row-major order."""
        offset = min(max(offset, 0), self.nbytes)
        size = min(max(size, 0), self.nbytes - offset)
        cdef bytearray scratch = bytearray(size)
        return (<const char*>read_bytes(&self.layout, offset, size, scratch))[:size]

    def read_into(self, Py_ssize_t offset, buffer):
        """The same, into a contiguous buffer. Returns how many bytes there were."""
        cdef TensorView target = writable_view_of(buffer, "buffer")
        assert target.layout.rank == 0 and 0 <= offset <= self.nbytes
        cdef Py_ssize_t size = min(target.nbytes, self.nbytes - offset)
        with nogil:
            write_bytes(&target.layout, 0, size, read_bytes(&self.layout, offset, size, target.layout.data))
        return size

    def advise_huge_pages(self):
        advise_huge_pages(self.layout.data, self.layout.run)


cdef TensorView buffer_view(object owner, object dtype):
    cdef TensorView view = TensorView.__new__(TensorView)
    cdef Py_buffer* buffer = &view.buffer
    # NumPy can export any dtype, as long as no format string is asked for.
    PyObject_GetBuffer(owner, buffer, PyBUF_RECORDS_RO if dtype is None else PyBUF_STRIDES)
    view.holds_buffer = True
    view.owner, view.writable = owner, not buffer.readonly
    view.framework = "bytes" if dtype is None else "np"
    if dtype is None and (
        buffer.ndim != 1 or buffer.strides == NULL or (buffer.format and strcmp(buffer.format, b"B"))
    ):
        array = np.asarray(memoryview(owner))
        return buffer_view(array, from_numpy(array.dtype))
    view.describe(
        <size_t>buffer.buf,
        UINT8 if dtype is None else dtype,
        tuple([buffer.shape[axis] for axis in range(buffer.ndim)]),
        tuple([buffer.strides[axis] for axis in range(buffer.ndim)]),
    )
    return view


cdef TensorView checked_buffer_view(object owner, str name):
    try:
        return buffer_view(owner, None)
    except (BufferError, ValueError) as error:
        raise ParameterError(f"{name} cannot be read: {error}") from error


cdef TensorView described_view(str framework, tuple description):
    cdef TensorView view = TensorView.__new__(TensorView)
    address, dtype, shape, strides, view.owner, view.writable, location = description
    view.framework = framework
    view.describe(address, dtype, shape, strides)
    view.location = location
    return view


cpdef TensorView view_of(object tensor, str name):
    """View an array, a torch tensor, a DLPack exporter or a buffer, in host memory. `name` is used in errors."""
    cdef TensorView view = any_view_of(tensor, name, None)
    if view.location != "cpu":
        raise ParameterError(f"{name} is on device {view.location}, not in host memory")
    return view


cpdef TensorView any_view_of(object tensor, str name, object stream):
    """The same, or in a GPU's memory. A DLPack exporter makes its data ready on that CUDA `stream`."""
    if type(tensor) is bytes or type(tensor) is bytearray:
        return buffer_view(tensor, None)
    if isinstance(tensor, TensorView):
        return tensor
    if type(tensor) is memoryview:
        return checked_buffer_view(tensor, name)
    if type(tensor) is np.ndarray:
        numpy_dtype = tensor.dtype
        return buffer_view(tensor, BY_NUMPY.get(numpy_dtype) or from_numpy(numpy_dtype))
    if tensor is None:
        raise missing(name)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(tensor, torch.Tensor):
        return described_view("pt", describe_torch(torch, tensor, name))
    if isinstance(tensor, (np.ndarray, np.generic)):
        if hasattr(tensor, "mask") and hasattr(tensor, "filled"):
            raise ParameterError(f"{name} is a masked array, whose mask would be lost: pass its parts")
        return buffer_view(np.asarray(tensor), from_numpy(tensor.dtype))
    if hasattr(tensor, "__dlpack__"):
        return described_view("np", describe_dlpack(tensor, name, stream))
    if PyObject_CheckBuffer(tensor):
        return checked_buffer_view(tensor, name)
    raise ParameterError(
        f"{name} must be an array, a tensor or a bytes-like object, not {type(tensor).__name__}"
    )


cpdef TensorView writable_view_of(object tensor, str name):
    return check_writable(view_of(tensor, name), tensor, name)


cpdef TensorView check_writable(TensorView view, object tensor, str name):
    cdef Layout* layout = &view.layout
    cdef Py_ssize_t covered = layout.run
    if not view.writable or isinstance(tensor, np.generic):
        raise ParameterError(f"{name} is read-only")
    if layout.rank:
        axes = [(abs(layout.strides[axis]), layout.shape[axis]) for axis in range(layout.rank)]
        for stride, length in sorted(axes):
            if stride < covered:
                raise ParameterError(f"{name} has elements that share memory, as a broadcast view does")
            covered += stride * (length - 1)
    return view
