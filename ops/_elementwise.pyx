"""Applies a formula to each element of up to three tensors of one size, or sums the smooth L1 loss."""

from libc.stdint cimport uint8_t, uint64_t

cimport _floats as f
from _floats cimport CHUNK, CONSTANT_RUN, TASK, Formula, Operand, Run, address_of, ceil_div, load, load_into
from _floats cimport operand, place, run, store

from hans.core.layout cimport Layout, place_for, read_bytes, write_bytes
from hans.core.pool cimport Task
from hans.core.view cimport TensorView, view_of

from hans.ops._loops import table_address

cdef enum:
    LONG_RUN = 64  # elements; from here on, a run is worth a call of its own

cdef dict FORMULAS = {
    "scale": f.SCALE, "negate": f.NEGATE, "tanh": f.TANH, "relu": f.RELU, "sigmoid": f.SIGMOID,
    "swish": f.SWISH, "gelu_tanh": f.GELU_TANH, "gelu_erf": f.GELU_ERF, "logical_not": f.LOGICAL_NOT,
    "quantize": f.QUANTIZE, "add": f.ADD, "subtract": f.SUBTRACT, "multiply": f.MULTIPLY, "divide": f.DIVIDE,
    "less": f.LESS, "greater": f.GREATER, "equal": f.EQUAL, "logical_and": f.LOGICAL_AND,
    "logical_or": f.LOGICAL_OR, "smooth_l1": f.SMOOTH_L1, "swiglu": f.SWIGLU,
    "swiglu_gate_grad": f.SWIGLU_GATE_GRAD, "quantize_channels": f.QUANTIZE_CHANNELS,
    "dequantize_channels": f.DEQUANTIZE_CHANNELS, "sine": f.SINE, "cosine": f.COSINE, "logarithm": f.LOGARITHM,
    "copy": f.COPY,
}

cdef struct Job:
    Formula formula
    Operand inputs[3]
    Operand out
    float a, b
    Py_ssize_t size, per_task
    bint is_one_type  # all inputs
    double* sums  # one for each task


cdef void repeat(const uint8_t* element, Py_ssize_t itemsize, uint64_t* to, Py_ssize_t count) noexcept nogil:
    """May write up to 7 bytes more."""
    cdef uint64_t word = 0
    cdef Py_ssize_t i
    for i in range(8):
        word |= <uint64_t>element[i & (itemsize - 1)] << 8 * i
    for i in range(ceil_div(count * itemsize, 8)):
        to[i] = word


cdef Run next_run(const Operand* x, Py_ssize_t start, Py_ssize_t* n, uint64_t* spare, bint is_short) noexcept nogil:
    """Consecutive elements in their own dtype, in place if possible. May lower `n`.

    With `is_short`, a broadcast element is repeated only CONSTANT_RUN times.
    """
    cdef const Layout* layout = x.layout
    if not layout:
        return Run(NULL, False)
    if not layout.rank:
        return Run(address_of(x, start), False)
    cdef Py_ssize_t per_run = layout.run // x.itemsize, last = layout.shape[layout.rank - 1]
    if per_run >= LONG_RUN:
        n[0] = min(n[0], per_run - start % per_run)
        return Run(address_of(x, start), False)
    if per_run == 1 and not layout.strides[layout.rank - 1] and last >= CONSTANT_RUN:
        n[0] = min(n[0] if is_short else min(n[0], CHUNK), last - start % last)
        repeat(address_of(x, start), x.itemsize, spare, CONSTANT_RUN if is_short else n[0])
        return Run(spare, is_short)
    n[0] = min(n[0], CHUNK)
    return Run(read_bytes(layout, start * x.itemsize, n[0] * x.itemsize, <uint8_t*>spare), False)


cdef int direct_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    """One pass from the inputs' dtype to the result's. Fails if an integer result cannot hold a value."""
    cdef Job* job = <Job*>context
    cdef const Operand* out = &job.out
    cdef f.Element element = job.inputs[0].element
    cdef bint takes_constants = element < f.INT8 and job.inputs[1].layout != NULL
    cdef uint64_t spare[3][CHUNK]
    cdef Run x, y
    cdef uint8_t* to = <uint8_t*>spare[2]
    cdef Py_ssize_t n, start = index * job.per_task, end = min(start + job.per_task, job.size)
    while start < end:
        n = end - start if out.layout and not out.layout.rank else min(CHUNK, end - start)
        x = next_run(&job.inputs[0], start, &n, spare[0], takes_constants)
        y = next_run(&job.inputs[1], start, &n, spare[1], takes_constants)
        if out.layout:
            to = place_for(out.layout, start * out.itemsize, <uint8_t*>spare[2])
        if job.formula != f.COPY and element < f.INT8:
            out.loops.apply_packed(job.formula, element, x, y, job.a, to, n)
        elif job.formula != f.COPY:
            out.loops.apply_integers(job.formula, element, x.data, y.data, to, n)
        elif out.element < f.INT8:
            out.loops.to_floats(element, x.data, out.element, to, n)
        elif not out.loops.to_integers(element, x.data, out.element, to, n):
            return 1
        if out.layout:
            write_bytes(out.layout, start * out.itemsize, n * out.itemsize, to)
        start += n
    return 0


cdef int widening_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef float spare[4][CHUNK]
    cdef const float* values[3]
    cdef float* result
    cdef Py_ssize_t n, start = index * job.per_task, end = min(start + job.per_task, job.size)
    cdef int i
    while start < end:
        n = min(CHUNK, end - start)
        result = place(&job.out, start, spare[3])
        for i in range(3):
            values[i] = load(&job.inputs[i], start, n, spare[i])
        job.out.loops.apply(job.formula, values[0], values[1], values[2], job.a, job.b, result, n)
        store(&job.out, start, n, result)
        start += n
    return 0


cdef int loss_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef const Operand* x = &job.inputs[0]
    cdef const Operand* y = &job.inputs[1]
    cdef float spare[2][CHUNK]
    cdef Py_ssize_t n, start = index * TASK, end = min(start + TASK, job.size)
    cdef double total = 0
    while start < end:
        n = min(CHUNK, end - start)
        if job.is_one_type and not x.layout.rank and not y.layout.rank:
            total += x.loops.sum_smooth_l1(x.element, address_of(x, start), address_of(y, start), job.a, n)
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
    cdef Py_ssize_t i
    job.out, job.size, job.is_one_type = operand(out, loops), (<TensorView?>inputs[0]).size, True
    assert out is None or out.size == job.size
    for i in range(3):
        job.inputs[i] = operand(inputs[i] if i < len(inputs) else None, loops)
        if job.inputs[i].layout:
            assert job.inputs[i].layout.nbytes == job.size * job.inputs[i].itemsize
            job.is_one_type &= job.inputs[i].element == job.inputs[0].element
    job.per_task = TASK * max(1, 4 // max(job.inputs[0].itemsize, job.out.itemsize))
    return job


def apply(str formula, inputs, TensorView out not None, threads, float a=0, float b=0):
    cdef Job job = job_for(inputs, out)
    cdef f.Element element = job.inputs[0].element
    cdef Task task = widening_task
    job.formula, job.a, job.b = FORMULAS[formula], a, b
    if job.formula == f.COPY:
        assert job.out.element < f.INT8
        task = direct_task
    elif element >= f.INT8 and job.formula != f.DEQUANTIZE_CHANNELS:
        assert job.is_one_type
        task = direct_task
    elif job.formula <= f.LAST_PACKED and job.is_one_type and element == job.out.element:
        task = direct_task
    run(task, &job, ceil_div(job.size, job.per_task), threads)


def to_integers(TensorView x not None, dtype, TensorView out, threads):
    """Truncates, and returns whether `dtype` holds every value. Without `out`, it only finds that out."""
    cdef Job job = job_for([x], out)
    job.formula, job.out.element = f.COPY, f.element_of(dtype)
    assert out is None or out.dtype == dtype
    return not run(direct_task, &job, ceil_div(job.size, job.per_task), threads)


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


def read_floats(TensorView source not None, float_array):
    """Fill a contiguous float32 array from the start of `source`, on this thread."""
    cdef TensorView target = view_of(float_array, "the buffer")
    cdef Operand x = operand(source, table_address())
    assert operand(target, 0).is_direct and target.size <= source.size
    with nogil:
        load_into(&x, 0, target.size, <float*>target.layout.data)


def write_floats(TensorView target not None, float_array):
    """Round a contiguous float32 array into `target`, on this thread."""
    cdef TensorView source = view_of(float_array, "the buffer")
    cdef Operand x = operand(target, table_address())
    assert operand(source, 0).is_direct and source.size == target.size
    with nogil:
        store(&x, 0, source.size, <float*>source.layout.data)
