"""Reads a DLPack export. NumPy's own importer refuses bfloat16 and float8."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from hans.core.devices import DLPACK_CUDA
from hans.core.dtypes import BY_NAME
from hans.core.errors import ParameterError


cdef struct Tensor:
    void* data
    int32_t device_type, device_id, rank
    uint8_t type_code, bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct VersionedTensor:
    uint32_t major, minor
    void* manager
    void* deleter
    uint64_t flags
    Tensor tensor

cdef enum:
    READ_ONLY_OR_COPIED = 3
    LEGACY_DEFAULT_STREAM = 1  # which the driver also calls 0

HOST_DEVICES = (1, 3, 11)  # plain memory, and memory pinned for CUDA or ROCm
TYPE_NAMES = {
    0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool", 7: "float8_e3m4",
    8: "float8_e4m3", 9: "float8_e4m3b11fnuz", 10: "float8_e4m3fn", 11: "float8_e4m3fnuz",
    12: "float8_e5m2", 13: "float8_e5m2fnuz", 14: "float8_e8m0fnu", 17: "float4_e2m1fn_x2",
}


def describe_dlpack(exporter, name, stream):
    """Address, dtype, shape, byte strides, owner, writability and location. The capsule is the owner."""
    cdef Tensor* tensor
    cdef VersionedTensor* versioned
    options = {} if stream is None else {"stream": stream or LEGACY_DEFAULT_STREAM}
    try:
        try:
            capsule = exporter.__dlpack__(max_version=(1, 1), **options)
        except TypeError:
            capsule = exporter.__dlpack__(**options)
    except (BufferError, RuntimeError) as error:
        raise ParameterError(f"{name} cannot be exported through DLPack: {error}") from error
    writable = True
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        versioned = <VersionedTensor*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        if versioned.major != 1:
            raise ParameterError(f"{name} uses DLPack {versioned.major}, and hans knows version 1")
        tensor, writable = &versioned.tensor, not versioned.flags & READ_ONLY_OR_COPIED
    else:
        tensor = <Tensor*>PyCapsule_GetPointer(capsule, "dltensor")
    location = f"cuda:{tensor.device_id}" if tensor.device_type in DLPACK_CUDA else "cpu"
    if location == "cpu" and tensor.device_type not in HOST_DEVICES:
        raise ParameterError(f"{name} is not in host memory (DLPack device type {tensor.device_type})")
    dtype = BY_NAME.get(TYPE_NAMES.get(tensor.type_code, "").format(tensor.bits))
    if dtype is None or dtype.itemsize * 8 != tensor.bits * tensor.lanes:
        raise ParameterError(f"{name} has an unknown DLPack type ({tensor.type_code}, {tensor.bits} bits)")
    shape = tuple([tensor.shape[axis] for axis in range(tensor.rank)])
    strides, step = [0] * tensor.rank, dtype.itemsize
    for axis in reversed(range(tensor.rank)):
        strides[axis] = tensor.strides[axis] * dtype.itemsize if tensor.strides else step
        step *= shape[axis]
    return <size_t>tensor.data + tensor.byte_offset, dtype, shape, tuple(strides), capsule, writable, location
