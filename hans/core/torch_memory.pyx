"""Finds a torch tensor's memory. It is compiled because every call on torch tensors starts here."""

from hans.core.dtypes import BY_NAME
from hans.core.errors import ParameterError

cdef dict dtypes_seen = {}


cdef object dtype_of(object tensor, str name):
    key = tensor.dtype
    dtype = dtypes_seen.get(key)
    if dtype is None:
        dtype = dtypes_seen[key] = BY_NAME.get(str(key).removeprefix("torch."))
    if dtype is None:
        raise ParameterError(f"{name} has dtype {key}, which hans does not know; view it as uint8")
    return dtype


def describe_torch(torch, tensor, str name):
    """Address, dtype, shape, byte strides, owner, writability and location."""
    cdef bint is_cpu = tensor.is_cpu
    if not (is_cpu or tensor.is_cuda):
        raise ParameterError(f"{name} is on device {tensor.device}, not in host memory")
    if tensor.is_nested or tensor.is_quantized or tensor.layout is not torch.strided:
        raise ParameterError(f"{name} is sparse, nested or quantized; pass its dense parts")
    dtype = dtype_of(tensor, name)
    cdef bint is_lazy = tensor.is_conj() or tensor.is_neg()  # its memory does not hold its values
    if is_lazy:
        tensor = tensor.resolve_conj().resolve_neg()
    cdef tuple shape = tuple(tensor.shape), steps = tensor.stride()
    cdef Py_ssize_t axis, itemsize = dtype.itemsize
    last = tensor.storage_offset()
    for axis in range(len(shape)):
        last += (shape[axis] - 1) * steps[axis]
    try:
        address, storage = tensor.data_ptr(), tensor.untyped_storage()
    except RuntimeError as error:
        raise ParameterError(f"{name} has no memory of its own: {error}") from error
    if 0 not in shape and (not address or storage.nbytes() < (last + 1) * itemsize):
        raise ParameterError(f"{name} has no memory behind it: it is a wrapper, or its storage was freed")
    owner = tensor, storage  # the storage too, as assigning to `tensor.data` would release it
    strides = tuple([step * itemsize for step in steps])
    return address, dtype, shape, strides, owner, not is_lazy, "cpu" if is_cpu else str(tensor.device)
