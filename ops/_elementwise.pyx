"""Applies a formula to each element of up to three tensors of one size, or sums it."""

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
    "dequantize_channels": f.DEQUANTIZE_CHANNELS,
}

cdef struct Job:
    Formula formula
    Operand inputs[3]
    Operand out
    float a, b
    Py_ssize_t size
    double* sums  # one for each task, if there is no `out`


cdef int apply_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef float spare[4][CHUNK]
    cdef const float* values[3]
    cdef float* result
    cdef Py_ssize_t n, start = index * TASK, end = min(start + TASK, job.size)
    cdef double total = 0
    cdef int i
    while start < end:
        n = min(CHUNK, end - start)
        result = place(&job.out, start, spare[3])
        if job.formula == f.COPY:
            store(&job.out, start, n, load(&job.inputs[0], start, n, result))
        else:
            for i in range(3):
                values[i] = load(&job.inputs[i], start, n, spare[i])
            job.out.loops.apply(job.formula, values[0], values[1], values[2], job.a, job.b, result, n)
            if job.out.layout:
                store(&job.out, start, n, result)
            else:
                total += job.out.loops.sum(result, n)
        start += n
    if job.sums:
        job.sums[index] = total
    return 0


cdef int run_formula(
    str formula, object inputs, TensorView out, double* sums, float a, float b, object threads
) except -1:
    cdef Job job
    cdef size_t loops = table_address()
    job.formula, job.out, job.sums, job.a, job.b = FORMULAS[formula], operand(out, loops), sums, a, b
    job.size = inputs[0].size
    assert out is None or out.size == job.size
    for i in range(3):
        assert i >= len(inputs) or inputs[i].size == job.size
        job.inputs[i] = operand(inputs[i] if i < len(inputs) else None, loops)
    return run(apply_task, &job, ceil_div(job.size, TASK), threads)


def apply(str formula, inputs, TensorView out not None, threads, float a=0, float b=0):
    run_formula(formula, inputs, out, NULL, a, b, threads)


def sum_workspace_size(Py_ssize_t size):
    return (ceil_div(size, TASK) + 1) * sizeof(double)  # one spare, for alignment


def apply_and_sum(str formula, inputs, TensorView workspace not None, threads, float a=0):
    cdef double* sums = <double*>((<size_t>workspace.layout.data + 7) // 8 * 8)
    cdef double total = 0
    cdef Py_ssize_t i, size = inputs[0].size
    assert workspace.nbytes >= sum_workspace_size(size)
    run_formula(formula, inputs, None, sums, a, 0, threads)
    for i in range(ceil_div(size, TASK)):
        total += sums[i]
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
