# Reads and writes any run of a tensor's elements as float32, whatever its dtype and strides.

from libc.stddef cimport ptrdiff_t
from libc.stdint cimport int64_t, uint8_t

from hans.core.pool cimport Outcome, Task, run_parallel, thread_count
from hans.core.view cimport Layout, TensorView, place_for, read_bytes, write_bytes


cdef extern from "float_kernels.h" nogil:
    ctypedef enum Element:
        FLOAT32, FLOAT16, BFLOAT16, INT8

    ctypedef enum Formula:
        COPY, SCALE, NEGATE, TANH, RELU, SIGMOID, SWISH, GELU_TANH, GELU_ERF, LOGICAL_NOT, QUANTIZE
        SINE, COSINE, LOGARITHM
        ADD, SUBTRACT, MULTIPLY, DIVIDE, ADD_SCALED, LESS, GREATER, EQUAL, LOGICAL_AND, LOGICAL_OR, SMOOTH_L1
        SWIGLU, SWIGLU_GATE_GRAD, QUANTIZE_CHANNELS, DEQUANTIZE_CHANNELS

    ctypedef struct Rows:
        const void* data
        Element element
        ptrdiff_t stride, count, length

    ctypedef struct Loops:
        void (*widen)(Element, const void*, float*, ptrdiff_t) noexcept nogil
        void (*narrow)(Element, const float*, void*, ptrdiff_t) noexcept nogil
        void (*apply)(
            Formula, const float*, const float*, const float*, float, float, float*, ptrdiff_t
        ) noexcept nogil
        bint (*apply_packed)(
            Formula, Element, const void*, const void*, float, void*, ptrdiff_t
        ) noexcept nogil
        float (*sum_smooth_l1)(Element, const void*, const void*, float, ptrdiff_t) noexcept nogil
        float (*sum)(const float*, ptrdiff_t) noexcept nogil
        float (*sum_squares)(const float*, float, ptrdiff_t) noexcept nogil
        float (*maximum)(const float*, ptrdiff_t) noexcept nogil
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
        void (*add_rows)(const Rows*, const float*, float*) noexcept nogil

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


cdef inline Operand operand(TensorView view, size_t loops) except *:
    cdef Operand result = Operand(NULL, <const Loops*>loops, FLOAT32, 4, False)
    if view is None:
        return result
    cdef str name = view.dtype.name
    result.layout = &view.layout
    if name == "float32":
        result.is_direct = view.layout.rank == 0 and <size_t>view.layout.data % 4 == 0
    elif name == "bfloat16":
        result.element, result.itemsize = BFLOAT16, 2
    elif name == "float16":
        result.element, result.itemsize = FLOAT16, 2
    else:
        assert name == "int8" or name == "bool"
        result.element, result.itemsize = INT8, 1
    return result


cdef inline int run(Task task, void* job, Py_ssize_t count, object threads) except -1:
    cdef Outcome outcome
    return run_parallel(task, job, count, thread_count(threads, count), &outcome)


cdef inline void load_into(const Operand* x, Py_ssize_t start, Py_ssize_t n, float* to) noexcept nogil:
    cdef float gathered[8 * CHUNK]
    cdef const Layout* layout = x.layout
    cdef const uint8_t* data
    cdef Py_ssize_t count, i, per_run = layout.run // x.itemsize
    cdef float value
    while n:
        if layout.rank == 0:
            count = n
            x.loops.widen(x.element, layout.data + start * x.itemsize, to, n)
        elif per_run == 1 and layout.strides[layout.rank - 1] == 0 and layout.shape[layout.rank - 1] >= 64:
            count = min(n, layout.shape[layout.rank - 1] - start % layout.shape[layout.rank - 1])
            data = read_bytes(layout, start * x.itemsize, x.itemsize, <uint8_t*>gathered)
            x.loops.widen(x.element, data, to, 1)
            value = to[0]
            for i in range(count):
                to[i] = value
        elif layout.rank == 1 and per_run >= 16:
            count = min(n, per_run - start % per_run)
            data = layout.data + start // per_run * layout.strides[0] + start % per_run * x.itemsize
            x.loops.widen(x.element, data, to, count)
        else:
            count = min(n, 8 * CHUNK)
            data = read_bytes(layout, start * x.itemsize, count * x.itemsize, <uint8_t*>gathered)
            x.loops.widen(x.element, data, to, count)
        start, to, n = start + count, to + count, n - count


cdef inline const float* load(const Operand* x, Py_ssize_t start, Py_ssize_t n, float* spare) noexcept nogil:
    """The elements in place if possible, otherwise in `spare`."""
    if x.is_direct:
        return <const float*>x.layout.data + start
    if x.layout:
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
