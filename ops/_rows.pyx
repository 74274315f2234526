"""Kernels that need a whole row at once: normalisation, softmax, rotary embedding and quantising."""

from libc.math cimport rintf, sqrt
from libc.string cimport memset

from _floats cimport ADD, ADD_SCALED, CHUNK, QUANTIZE_ROW, SCALE, Loops, Operand, ceil_div, load, load_into, operand
from _floats cimport place, rows_per_task, run, store

from hans.core.memory cimport Scratch, borrow_scratch, return_scratch
from hans.core.pool cimport thread_count
from hans.core.view cimport TensorView

from hans.ops._loops import table_address

cdef enum:
    COLUMNS = 48  # of a softmax tile; not a power of two, so that its rows spread over the cache

ctypedef void (*RowFunction)(const void* job, Py_ssize_t row, float* spare) noexcept nogil

cdef struct Sweep:
    RowFunction function
    const void* job
    Py_ssize_t rows, rows_per_task, spare_size
    float* spare

cdef struct Norm:
    Operand x, residual, y, total, rstd
    const float* gamma
    const float* beta
    const float* bias
    Py_ssize_t n
    float epsilon, zoom
    bint centred

cdef struct Softmax:
    Operand x, y
    Py_ssize_t n, inner

cdef struct Rope:
    Operand inputs[2]
    Operand outputs[2]
    Operand angles[2]
    Py_ssize_t widths[2]
    Py_ssize_t size, span, angle_count

cdef struct Quantize:
    Operand x, y, scales, offsets
    Py_ssize_t n


cdef int sweep_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Sweep* sweep = <Sweep*>context
    cdef Py_ssize_t row
    for row in range(index * sweep.rows_per_task, min((index + 1) * sweep.rows_per_task, sweep.rows)):
        sweep.function(sweep.job, row, sweep.spare + worker * sweep.spare_size)
    return 0


cdef int each_row(RowFunction function, void* job, Py_ssize_t rows, Py_ssize_t n, object threads) except -1:
    """Gives each call spare room for two rows of `n`."""
    cdef Sweep sweep = Sweep(function, job, rows, rows_per_task(n), ceil_div(2 * n, 32) * 32 + CHUNK, NULL)
    cdef Py_ssize_t tasks = ceil_div(rows, sweep.rows_per_task)
    cdef int workers = thread_count(threads, tasks)
    cdef Scratch scratch = borrow_scratch(workers * sweep.spare_size * sizeof(float))
    sweep.spare = <float*>scratch.data
    run(sweep_task, &sweep, tasks, workers)
    return_scratch(scratch)
    return 0


cdef void norm_row(const void* context, Py_ssize_t row, float* spare) noexcept nogil:
    cdef const Norm* job = <const Norm*>context
    cdef const Loops* loops = job.x.loops
    cdef Py_ssize_t n = job.n, start = row * n, piece
    cdef const float* x = load(&job.x, start, n, spare)
    cdef double total = 0, squares = 0
    if job.bias:
        loops.apply(ADD, x, job.bias, NULL, 0, 0, spare, n)
        x = spare
    if job.residual.layout:
        loops.apply(ADD_SCALED, x, load(&job.residual, start, n, spare + n), NULL, job.zoom, 0, spare, n)
        x = spare
    if job.total.layout:
        store(&job.total, start, n, x)
    for piece in range(ceil_div(n, CHUNK) if job.centred else 0):
        total += loops.sum(x + piece * CHUNK, min(CHUNK, n - piece * CHUNK))
    cdef float mean = total / n
    for piece in range(ceil_div(n, CHUNK)):
        squares += loops.sum_squares(x + piece * CHUNK, mean, min(CHUNK, n - piece * CHUNK))
    cdef float scale = 1 / sqrt(squares / n + job.epsilon)
    cdef float* y = place(&job.y, start, spare)
    loops.normalize(x, mean, scale, job.gamma, job.beta, y, n)
    store(&job.y, start, n, y)
    if job.rstd.layout:
        store(&job.rstd, row, 1, &scale)


cdef const float* widened(TensorView view, size_t loops, float* to) except? NULL:
    cdef Operand x = operand(view, loops)
    if view is None:
        return NULL
    load_into(&x, 0, view.size, to)
    return to


def normalize(
    TensorView x not None, TensorView gamma not None, TensorView y not None, float epsilon, threads, *,
    TensorView beta=None, TensorView bias=None, TensorView residual=None, float zoom=1,
    float gamma_offset=0, TensorView total=None, TensorView rstd=None
):
    """LayerNorm if there is a `beta`, otherwise RmsNorm, of x + bias + zoom * residual."""
    cdef Norm job
    cdef size_t loops = table_address()
    cdef Py_ssize_t i, n = gamma.size
    cdef Scratch scratch = Scratch(3 * n * sizeof(float))
    cdef float* weights = <float*>scratch.data
    job.x, job.residual, job.y = operand(x, loops), operand(residual, loops), operand(y, loops)
    job.total, job.rstd = operand(total, loops), operand(rstd, loops)
    job.gamma = widened(gamma, loops, weights)
    job.beta = widened(beta, loops, weights + n)
    job.bias = widened(bias, loops, weights + 2 * n)
    for i in range(n if gamma_offset else 0):
        weights[i] += gamma_offset
    job.n, job.epsilon, job.zoom, job.centred = n, epsilon, zoom, beta is not None
    each_row(norm_row, &job, x.size // n, n, threads)


cdef void softmax_row(const void* context, Py_ssize_t row, float* spare) noexcept nogil:
    cdef const Softmax* job = <const Softmax*>context
    cdef const Loops* loops = job.x.loops
    cdef Py_ssize_t n = job.n, piece, start
    cdef const float* x = load(&job.x, row * n, n, spare)
    cdef float* y = place(&job.y, row * n, spare)
    cdef float largest = loops.maximum(x, n)
    cdef double total = 0
    for piece in range(ceil_div(n, CHUNK)):
        start = piece * CHUNK
        total += loops.exponentials(x + start, largest, spare + start, min(CHUNK, n - start))
    loops.apply(SCALE, spare, NULL, NULL, 1 / total, 0, y, n)
    store(&job.y, row * n, n, y)


cdef void softmax_tile(const void* context, Py_ssize_t tile, float* spare) noexcept nogil:
    cdef const Softmax* job = <const Softmax*>context
    cdef Py_ssize_t tiles = ceil_div(job.inner, COLUMNS), column = tile % tiles * COLUMNS, row
    cdef Py_ssize_t start = tile // tiles * job.n * job.inner + column, n = min(COLUMNS, job.inner - column)
    cdef Py_ssize_t width = ceil_div(n, 8) * 8
    if width > n:
        memset(spare, 0, job.n * width * sizeof(float))
    for row in range(job.n):
        load_into(&job.x, start + row * job.inner, n, spare + row * width)
    job.x.loops.softmax_columns(spare, job.n, width)
    for row in range(job.n):
        store(&job.y, start + row * job.inner, n, spare + row * width)


def softmax(TensorView x not None, Py_ssize_t n, Py_ssize_t inner, TensorView y not None, threads):
    """Along the middle axis of [outer, n, inner]."""
    if not x.size:
        return
    cdef size_t loops = table_address()
    cdef Softmax job = Softmax(operand(x, loops), operand(y, loops), n, inner)
    cdef Py_ssize_t outer = x.size // (n * inner), width = min(COLUMNS, ceil_div(inner, 8) * 8)
    if inner == 1:
        each_row(softmax_row, &job, outer, n, threads)
    else:
        each_row(softmax_tile, &job, outer * ceil_div(inner, COLUMNS), n * width // 2, threads)


cdef void rope_row(const void* context, Py_ssize_t row, float* spare) noexcept nogil:
    cdef const Rope* job = <const Rope*>context
    cdef Py_ssize_t size = job.size, span = job.span, which, n, group, i
    cdef float* angles
    cdef float* work = spare + 2 * size
    cdef float* y
    for which in range(2):
        angles = spare + which * size
        if job.angle_count == size:
            load_into(&job.angles[which], row * size, size, angles)
            continue
        load_into(&job.angles[which], row * job.angle_count, job.angle_count, work)
        for group in range(job.angle_count // span):  # both members of a pair share an angle
            for i in range(group * span, (group + 1) * span):
                angles[group * span + i] = angles[(group + 1) * span + i] = work[i]
    for which in range(2):
        n = job.widths[which]
        y = place(&job.outputs[which], row * n, work)
        job.angles[0].loops.rotate(
            load(&job.inputs[which], row * n, n, work), spare, spare + size, y, n // size, size, span
        )
        store(&job.outputs[which], row * n, n, y)


def rope(inputs, angles, outputs, Py_ssize_t size, Py_ssize_t span, threads):
    """`inputs` are q and k, and `angles` cos and sin, all with one row for each token."""
    cdef Rope job
    cdef size_t loops = table_address()
    for i in range(2):
        job.inputs[i], job.outputs[i] = operand(inputs[i], loops), operand(outputs[i], loops)
        job.angles[i], job.widths[i] = operand(angles[i], loops), inputs[i].size // inputs[i].shape[0]
    job.size, job.span, job.angle_count = size, span, angles[0].shape[1]
    each_row(rope_row, &job, inputs[0].shape[0], job.widths[0] + job.widths[1] + size, threads)


cdef void quantize_row(const void* context, Py_ssize_t row, float* spare) noexcept nogil:
    cdef const Quantize* job = <const Quantize*>context
    cdef const float* x = load(&job.x, row * job.n, job.n, spare)
    cdef float low, high, scale, offset = 0, steps = 255 if job.offsets.layout else 127
    job.x.loops.range(x, job.n, &low, &high)
    scale = high / steps - low / steps if job.offsets.layout else max(high, -low) / steps
    if scale == 0:
        scale = 1
    if job.offsets.layout:
        offset = rintf(-128 - low / scale)
        store(&job.offsets, row, 1, &offset)
    store(&job.scales, row, 1, &scale)
    job.x.loops.apply(QUANTIZE_ROW, x, NULL, NULL, scale, offset, spare, job.n)
    store(&job.y, row * job.n, job.n, spare)


def quantize(TensorView x not None, TensorView y not None, TensorView scales not None, TensorView offsets, threads):
    """To int8, with a scale for each row. With `offsets`, the range need not be symmetric."""
    cdef size_t loops = table_address()
    cdef Quantize job = Quantize(
        operand(x, loops), operand(y, loops), operand(scales, loops), operand(offsets, loops), x.shape[-1]
    )
    each_row(quantize_row, &job, scales.size, job.n, threads)
