"""Multiplies a few vectors by a weight, which is read once, in its own dtype, and never widened in memory."""

from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from _floats cimport Operand, Rows, ceil_div, operand, run
from _product cimport Product, finish, prepare

from hans.codec cimport MAX_DOT_VECTORS, MAX_SEGMENT, SCRATCH_SIZE, FrameSet
from hans.core.layout cimport Layout, read_bytes
from hans.core.memory cimport Scratch, borrow_scratch, return_scratch
from hans.core.pool cimport Outcome, run_parallel, thread_count
from hans.core.view cimport TensorView

from hans.core.dtypes import FLOAT32
from hans.ops._loops import table_address
from hans.ops._tier_products import dot_tier_rows

cdef enum:
    TASK_BYTES = 65536
    THREAD_BYTES = MAX_SEGMENT + SCRATCH_SIZE
    STRIP_COLUMNS = 1024  # at most, so that their sums stay in cache
    STRIP_ROWS = 8
    DEEP_STRIP_ROWS = 32  # from four vectors on, moving their sums costs more than reading many rows at once

cdef struct Plain:
    Product product
    const Layout* weight
    uint8_t* spare  # NULL if the weight is contiguous
    Py_ssize_t rows_per_task

# A seam is a row that several segments share. Seams are pieced together, and multiplied last.
cdef struct Compressed:
    Product product
    void* frames
    Py_ssize_t* first_seams  # for each segment, the seam that it starts in, if it starts within a row
    Py_ssize_t* seam_rows
    uint8_t* seams
    uint8_t* scratch

cdef struct Strips:
    Operand weight
    const float* x
    float* sums
    Py_ssize_t vectors, length, depth, columns, width


cdef void multiply(const Product* product, const uint8_t* data, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef Rows rows = Rows(data, product.element, product.row_bytes, count, product.length)
    product.loops.dot_rows(&rows, product.x, product.vectors, product.sums + first, product.rows)


cdef int plain_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Plain* job = <Plain*>context
    cdef Py_ssize_t first = index * job.rows_per_task, count = min(job.rows_per_task, job.product.rows - first)
    cdef Py_ssize_t size = job.product.row_bytes
    cdef uint8_t* spare = job.spare + worker * job.rows_per_task * size if job.spare else NULL
    multiply(&job.product, read_bytes(job.weight, first * size, count * size, spare), first, count)
    return 0


def dot_rows(TensorView x not None, TensorView weight not None, TensorView out not None, threads):
    """out = x @ weight.T"""
    cdef Plain job
    cdef Scratch spare, _memory = prepare(&job.product, x, weight.dtype, weight.shape, table_address())
    job.weight, job.spare = &weight.layout, NULL
    job.rows_per_task = ceil_div(TASK_BYTES, 16 * job.product.row_bytes) * 16
    cdef Py_ssize_t tasks = ceil_div(job.product.rows, job.rows_per_task)
    cdef int workers = thread_count(threads, tasks)
    if weight.layout.rank:
        spare = Scratch(workers * job.rows_per_task * job.product.row_bytes)
        job.spare = spare.data
    run(plain_task, &job, tasks, workers)
    finish(&job.product, out)


cdef int segment_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Compressed* job = <Compressed*>context
    cdef uint8_t* data = job.scratch + <size_t>worker * THREAD_BYTES
    cdef int status = (<FrameSet>job.frames).decode_one(index, data, data + MAX_SEGMENT)
    if status:
        return status
    cdef Py_ssize_t size = job.product.row_bytes
    cdef Py_ssize_t start = (<FrameSet>job.frames).segments[index].start
    cdef Py_ssize_t held = (<FrameSet>job.frames).segments[index].size
    cdef Py_ssize_t head = min((size - start % size) % size, held), tail = (held - head) % size
    if head:
        memcpy(job.seams + job.first_seams[index] * size + start % size, data, head)
    if tail:
        memcpy(job.seams + job.first_seams[index + 1] * size, data + held - tail, tail)
    multiply(&job.product, data + head, (start + head) // size, (held - head) // size)
    return 0


cdef int seam_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Compressed* job = <Compressed*>context
    multiply(&job.product, job.seams + index * job.product.row_bytes, job.seam_rows[index], 1)
    return 0


cdef Py_ssize_t list_seams(Compressed* job, FrameSet frames) noexcept:
    cdef Py_ssize_t i, start, seams = 0, size = job.product.row_bytes
    for i in range(frames.count):
        start = frames.segments[i].start
        if start % size and not (seams and job.seam_rows[seams - 1] == start // size):
            job.seam_rows[seams] = start // size
            seams += 1
        job.first_seams[i] = seams - 1
    return seams


def dot_compressed_rows(TensorView x not None, weight, TensorView out not None, threads):
    """As `dot_rows`: bit for bit, unless `dot_tier_rows` takes it. Each segment is multiplied while it is in cache."""
    if dot_tier_rows(x, weight, out, threads):
        return
    cdef Compressed job
    cdef Outcome outcome
    cdef FrameSet frames = weight._frames
    cdef Py_ssize_t count = frames.count
    cdef Scratch _memory = prepare(&job.product, x, weight._dtype, weight._shape, table_address())
    cdef Scratch lists = Scratch(2 * count * sizeof(Py_ssize_t))
    job.frames, job.first_seams, job.seam_rows = <void*>frames, <Py_ssize_t*>lists.data, <Py_ssize_t*>lists.data + count
    cdef Py_ssize_t seam_count = list_seams(&job, frames)
    cdef Scratch seams = Scratch(seam_count * job.product.row_bytes)
    cdef int workers = thread_count(threads, count)
    cdef Scratch scratch = borrow_scratch(<size_t>workers * THREAD_BYTES)
    job.seams, job.scratch = seams.data, scratch.data
    run_parallel(segment_task, &job, count, workers, &outcome)
    return_scratch(scratch)
    frames.check(outcome)
    run(seam_task, &job, seam_count, workers if seams.size > TASK_BYTES else 1)
    finish(&job.product, out)


cdef TensorView floats_at(size_t address, object dtype, Py_ssize_t count):
    cdef TensorView view = TensorView.__new__(TensorView)
    view.describe(address, dtype, (count,), (dtype.itemsize,))
    return view


def dot_compressed_at(size_t x, Py_ssize_t vectors, weight, size_t out, bint is_out_float32, threads):
    """For contiguous memory in the weight's dtype, as describing a tensor takes as long as a small product.

    Returns False, having done nothing, for a float32 weight whose sums could not be kept in doubles.
    """
    dtype, (rows, length) = weight._dtype, weight._shape
    out_dtype = FLOAT32 if is_out_float32 else dtype
    cdef Py_ssize_t first, count
    for first in range(0, vectors, MAX_DOT_VECTORS):  # reading the tiers again is quicker than decoding them
        count = min(vectors - first, MAX_DOT_VECTORS)
        factors = floats_at(x + first * length * dtype.itemsize, dtype, count * length)
        sums = floats_at(out + first * rows * out_dtype.itemsize, out_dtype, count * rows)
        if not dot_tier_rows(factors, weight, sums, threads):
            break
    else:
        return True
    if dtype is FLOAT32:
        return False
    factors, sums = floats_at(x, dtype, vectors * length), floats_at(out, out_dtype, vectors * rows)
    dot_compressed_rows(factors, weight, sums, threads)
    return True


cdef int strip_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Strips* job = <Strips*>context
    cdef float spare[STRIP_ROWS * STRIP_COLUMNS]
    cdef const Layout* layout = job.weight.layout
    cdef Py_ssize_t column = index * job.width, n = min(job.width, job.columns - column), row = 0, i
    cdef Py_ssize_t itemsize = job.weight.itemsize, size = job.columns * itemsize
    cdef Rows rows = Rows(&spare[0], job.weight.element, n * itemsize if layout.rank else size, 0, n)
    cdef Py_ssize_t step = DEEP_STRIP_ROWS if job.vectors >= 4 and not layout.rank else STRIP_ROWS
    while row < job.depth:
        rows.count = min(step, job.depth - row)
        if not layout.rank:
            rows.data = layout.data + row * size + column * itemsize
        for i in range(rows.count if layout.rank else 0):
            read_bytes(layout, (row + i) * size + column * itemsize, rows.stride, <uint8_t*>spare + i * rows.stride)
        job.weight.loops.add_rows(&rows, job.x + row, job.length, job.vectors, job.sums + column, job.columns)
        row += rows.count
    return 0


def add_rows(TensorView x not None, Py_ssize_t first, TensorView slab not None, TensorView sums not None, threads):
    """sums += x[:, first:first + len(slab)] @ slab, where x and sums are contiguous float32.

    Each sum takes its terms in order, so its bits do not depend on how the weight is cut.
    """
    cdef Strips job
    job.weight = operand(slab, table_address())
    job.x, job.sums = <float*>x.layout.data + first, <float*>sums.layout.data
    job.vectors, job.length = x.shape
    job.depth, job.columns = slab.shape
    assert sums.shape == (job.vectors, job.columns) and 0 <= first <= job.length - job.depth
    cdef int workers = thread_count(threads, ceil_div(slab.nbytes, TASK_BYTES))
    job.width = ceil_div(job.columns, 64 * workers * ceil_div(job.columns, workers * STRIP_COLUMNS)) * 64
    run(strip_task, &job, ceil_div(job.columns, job.width), workers)
