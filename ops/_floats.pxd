# Reads and writes any run of a tensor's elements as float32, whatever its dtype and strides.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uint8_t

from hans.core.layout cimport Layout, place_for, read_bytes, write_bytes
from hans.core.pool cimport Task, run_in_shares, thread_count
from hans.core.view cimport TensorView


cdef extern from "float_kernels.h" nogil:
    ctypedef enum Element:
        FLOAT32, FLOAT16, BFLOAT16, INT8, INT32, INT64

    ctypedef enum Formula:
        SCALE, NEGATE, RELU, ADD, SUBTRACT, MULTIPLY, DIVIDE, SMOOTH_L1, LAST_PACKED
        TANH, SIGMOID, SWISH, GELU_TANH, GELU_ERF, SINE, COSINE, LOGARITHM, ADD_SCALED, LESS, GREATER, EQUAL
        SWIGLU, SWIGLU_GATE_GRAD, QUANTIZE, QUANTIZE_ROW, QUANTIZE_CHANNELS, DEQUANTIZE_CHANNELS
        LOGICAL_NOT, LOGICAL_AND, LOGICAL_OR, COPY

    ctypedef struct Rows:
        const void* data
        Element element
        ptrdiff_t stride, count, length

    enum:
        CONSTANT_RUN

    ctypedef struct Run:
        const void* data
        bint is_constant

    ctypedef struct Loops:
        void (*to_floats)(Element, const void*, Element, void*, ptrdiff_t) noexcept nogil
        bint (*to_integers)(Element, const void*, Element, void*, ptrdiff_t) noexcept nogil
        void (*narrow)(Element, const float*, void*, ptrdiff_t) noexcept nogil
        void (*apply)(
            Formula, const float*, const float*, const float*, float, float, float*, ptrdiff_t
        ) noexcept nogil
        void (*apply_packed)(Formula, Element, Run, Run, float, void*, ptrdiff_t) noexcept nogil
        void (*apply_integers)(Formula, Element, const void*, const void*, void*, ptrdiff_t) noexcept nogil
        float (*sum_smooth_l1)(Element, const void*, const void*, float, ptrdiff_t) noexcept nogil
        float (*sum)(const float*, ptrdiff_t) noexcept nogil
        float (*sum_squares)(const float*, float, ptrdiff_t) noexcept nogil
        float (*maximum)(const float*, ptrdiff_t) noexcept nogil
        void (*range)(const float*, ptrdiff_t, float*, float*) noexcept nogil
        float (*exponentials)(const float*, float, float*, ptrdiff_t) noexcept nogil
        void (*normalize)(
            const float*, float, float, const float*, const float*, float*, ptrdiff_t
        ) noexcept nogil
        void (*softmax_columns)(float*, ptrdiff_t, ptrdiff_t) noexcept nogil
        void (*rotate)(
            const float*, const float*, const float*, float*, ptrdiff_t, ptrdiff_t, ptrdiff_t
        ) noexcept nogil
        void (*sum_groups)(const float*, ptrdiff_t, float*, ptrdiff_t) noexcept nogil
        void (*sum_ranges)(const float*, const int64_t*, float*, ptrdiff_t) noexcept nogil
        void (*dot_rows)(const Rows*, const float*, ptrdiff_t, float*, ptrdiff_t) noexcept nogil
        void (*add_rows)(const Rows*, const float*, ptrdiff_t, ptrdiff_t, float*, ptrdiff_t) noexcept nogil
        void (*sum_rows)(const Rows*, void*) noexcept nogil

cdef enum:
    CHUNK = 1024  # elements; a few of these stay in L1
    TASK = 32768  # elements; fixed, so that no sum depends on the thread count

cdef struct Operand:
    const Layout* layout  # NULL for an absent tensor
    const Loops* loops
    Element element
    Py_ssize_t itemsize
    bint is_direct  # contiguous, aligned float32


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t rows_per_task(Py_ssize_t length) noexcept nogil:
    return max(1, TASK // max(length, 1))


cdef inline Element element_of(object dtype) except *:
    cdef str name = dtype.name
    if name == "float32":
        return FLOAT32
    if name == "bfloat16":
        return BFLOAT16
    if name == "float16":
        return FLOAT16
    if name == "int32":
        return INT32
    if name == "int64":
        return INT64
    assert name == "int8" or name == "bool"
    return INT8


cdef inline Operand operand(TensorView view, size_t loops) except *:
    cdef Operand result = Operand(NULL, <const Loops*>loops, FLOAT32, 4, False)
    if view is not None:
        result.layout, result.element, result.itemsize = &view.layout, element_of(view.dtype), view.dtype.itemsize
        result.is_direct = result.element == FLOAT32 and view.layout.rank == 0 and <size_t>view.layout.data % 4 == 0
    return result


cdef inline int run(Task task, void* job, Py_ssize_t count, object threads) except -1:
    return run_in_shares(task, job, count, thread_count(threads, count))


cdef inline const uint8_t* address_of(const Operand* x, Py_ssize_t index) noexcept nogil:
    cdef const Layout* layout = x.layout
    cdef Py_ssize_t offset = index * x.itemsize
    cdef int axis
    if not layout.rank:
        return layout.data + offset
    index, offset = offset // layout.run, offset % layout.run
    for axis in range(layout.rank - 1, 0, -1):
        index, offset = index // layout.shape[axis], offset + index % layout.shape[axis] * layout.strides[axis]
    return layout.data + offset + index * layout.strides[0]


cdef inline void load_into(const Operand* x, Py_ssize_t start, Py_ssize_t n, float* to) noexcept nogil:
    cdef uint8_t gathered[32 * CHUNK]
    cdef const Layout* layout = x.layout
    cdef const uint8_t* data
    cdef Py_ssize_t count, i, per_run
    cdef float value
    if layout.rank == 0:
        x.loops.to_floats(x.element, layout.data + start * x.itemsize, FLOAT32, to, n)
        return
    per_run = layout.run // x.itemsize
    while n:
        if per_run == 1 and layout.strides[layout.rank - 1] == 0 and layout.shape[layout.rank - 1] >= 64:
            count = min(n, layout.shape[layout.rank - 1] - start % layout.shape[layout.rank - 1])
            x.loops.to_floats(x.element, address_of(x, start), FLOAT32, to, 1)
            value = to[0]
            for i in range(count):
                to[i] = value
        elif per_run >= 16 * layout.rank:
            count = min(n, per_run - start % per_run)
            x.loops.to_floats(x.element, address_of(x, start), FLOAT32, to, count)
        else:
            count = min(n, <Py_ssize_t>sizeof(gathered) // x.itemsize)
            data = read_bytes(layout, start * x.itemsize, count * x.itemsize, gathered)
            x.loops.to_floats(x.element, data, FLOAT32, to, count)
        start, to, n = start + count, to + count, n - count


cdef inline const float* load(const Operand* x, Py_ssize_t start, Py_ssize_t n, float* spare) noexcept nogil:
    """The elements in place if possible, otherwise in `spare`."""
    cdef const uint8_t* data
    if x.is_direct:
        return <const float*>x.layout.data + start
    if not x.layout or not n:
        return spare
    if x.element == FLOAT32 and 4 * start % x.layout.run + 4 * n <= x.layout.run:
        data = address_of(x, start)
        if <size_t>data % 4 == 0:
            return <const float*>data
    load_into(x, start, n, spare)
    return spare


cdef inline float* place(const Operand* x, Py_ssize_t start, float* spare) noexcept nogil:
    """Where to compute elements that then go to `store`."""
    return <float*>x.layout.data + start if x.is_direct else spare


cdef inline void store(const Operand* x, Py_ssize_t start, Py_ssize_t n, const float* values) noexcept nogil:
    cdef float narrowed[CHUNK]
    cdef uint8_t* data
    cdef Py_ssize_t count
    if x.is_direct and values == <float*>x.layout.data + start:
        return
    while n:
        count = min(n, CHUNK)
        data = place_for(x.layout, start * x.itemsize, <uint8_t*>narrowed)
        x.loops.narrow(x.element, values, data, count)
        write_bytes(x.layout, start * x.itemsize, count * x.itemsize, data)
        start, values, n = start + count, values + count, n - count
