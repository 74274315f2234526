"""Applies a formula to each element of up to three tensors of one size, or sums the smooth L1 loss."""

cimport _floats as f
from _floats cimport CHUNK, TASK, Formula, Operand, ceil_div, load, load_into, operand, place, run, store

from hans.core.view cimport TensorView, view_of

from hans.ops._loops import table_address

cdef dict FORMULAS = {
    "copy": f.COPY, "scale": f.SCALE, "negate": f.NEGATE, "tanh": f.TANH, "relu": f.RELU,
    "sigmoid": f.SIGMOID, "swish": f.SWISH, "gelu_tanh": f.GELU_TANH, "gelu_erf": f.GELU_ERF,
    "logical_not": f.LOGICAL_NOT, "quantize": f.QUANTIZE, "add": f.ADD, "subtract": f.SUBTRACT,
    "multiply": f.MULTIPLY, "divide": f.DIVIDE, "less": f.LESS, "greater": f.GREATER, "equal": f.EQUAL,
    "logical_and": f.LOGICAL_AND, "logical_or": f.LOGICAL_OR, "smooth_l1": f.SMOOTH_L1, "swiglu": f.SWIGLU,
    "swiglu_gate_grad": f.SWIGLU_GATE_GRAD, "quantize_channels": f.QUANTIZE_CHANNELS,
    "dequantize_channels": f.DEQUANTIZE_CHANNELS, "sine": f.SINE, "cosine": f.COSINE,
    "logarithm": f.LOGARITHM,
}

cdef struct Job:
    Formula formula
    Operand inputs[3]
    Operand out
    float a, b
    Py_ssize_t size
    bint is_packed  # every tensor is contiguous, and of one float type
    double* sums  # one for each task


cdef inline void* address(const Operand* x, Py_ssize_t index) noexcept nogil:
    return x.layout.data + index * x.itemsize if x.layout else NULL


cdef int apply_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef float spare[4][CHUNK]
    cdef const float* values[3]
    cdef float* result
    cdef Py_ssize_t n, start = index * TASK, end = min(start + TASK, job.size)
    cdef int i
    if job.is_packed and job.out.loops.apply_packed(
        job.formula, job.out.element, address(&job.inputs[0], start), address(&job.inputs[1], start), job.a,
        address(&job.out, start), end - start
    ):
        return 0
    while start < end:
        n = min(CHUNK, end - start)
        result = place(&job.out, start, spare[3])
        if job.formula == f.COPY:
            store(&job.out, start, n, load(&job.inputs[0], start, n, result))
        else:
            for i in range(3):
                values[i] = load(&job.inputs[i], start, n, spare[i])
            job.out.loops.apply(job.formula, values[0], values[1], values[2], job.a, job.b, result, n)
            store(&job.out, start, n, result)
        start += n
    return 0


cdef int loss_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Operand* x = &job.inputs[0]
    cdef const Operand* y = &job.inputs[1]
    cdef float spare[2][CHUNK]
    cdef Py_ssize_t n, start = index * TASK, end = min(start + TASK, job.size)
    cdef double total = 0
    while start < end:
        n = min(CHUNK, end - start)
        if job.is_packed:
            total += x.loops.sum_smooth_l1(x.element, address(x, start), address(y, start), job.a, n)
        else:
            total += x.loops.sum_smooth_l1(
                f.FLOAT32, load(x, start, n, spare[0]), load(y, start, n, spare[1]), job.a, n
            )
        start += n
    job.sums[index] = total
    return 0


cdef Job job_for(object inputs, TensorView out) except *:
    cdef Job job
    cdef size_t loops = table_address()
    cdef Operand* x
    job.out, job.size, job.is_packed = operand(out, loops), inputs[0].size, True
    for i in range(3):
        job.inputs[i] = operand(inputs[i] if i < len(inputs) else None, loops)
    for i in range(4):
        x = &job.inputs[i] if i < 3 else &job.out
        if x.layout:
            assert x.layout.nbytes == job.size * x.itemsize
            job.is_packed &= x.layout.rank == 0 and f.INT8 != x.element == job.inputs[0].element
    return job


def apply(str formula, inputs, TensorView out not None, threads, float a=0, float b=0):
    cdef Job job = job_for(inputs, out)
    job.formula, job.a, job.b = FORMULAS[formula], a, b
    run(apply_task, &job, ceil_div(job.size, TASK), threads)


def sum_workspace_size(Py_ssize_t size):
    return (ceil_div(size, TASK) + 1) * sizeof(double)  # one spare, for alignment


def sum_smooth_l1(inputs, float beta, TensorView workspace not None, threads):
    cdef Job job = job_for(inputs, None)
    cdef double total = 0
    cdef Py_ssize_t i
    assert workspace.nbytes >= sum_workspace_size(job.size)
    job.a, job.sums = beta, <double*>((<size_t>workspace.layout.data + 7) // 8 * 8)
    run(loss_task, &job, ceil_div(job.size, TASK), threads)
    for i in range(ceil_div(job.size, TASK)):
        total += job.sums[i]
    return total


def read_floats(TensorView source not None, Py_ssize_t start, float_array):
    """Fill a contiguous float32 array from `source`, on this thread."""
    cdef TensorView target = view_of(float_array, "the buffer")
    cdef Operand x = operand(source, table_address())
    assert operand(target, 0).is_direct and 0 <= start <= source.size - target.size
    with nogil:
        load_into(&x, start, target.size, <float*>target.layout.data)


def write_floats(TensorView target not None, Py_ssize_t start, float_array):
    """Round a contiguous float32 array into `target`, on this thread."""
    cdef TensorView source = view_of(float_array, "the buffer")
    cdef Operand x = operand(target, table_address())
    assert operand(source, 0).is_direct and 0 <= start <= target.size - source.size
    with nogil:
        store(&x, start, source.size, <float*>source.layout.data)
