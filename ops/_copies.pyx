"""Moves bytes between tensors of any dtype: whole, or row by row under indices that are already checked."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from _floats cimport ceil_div, run

from hans.core.layout cimport Layout, place_for, read_bytes, write_bytes
from hans.core.view cimport TensorView


cdef extern from * nogil:
    void __builtin_prefetch(const void*)

cdef enum:
    AHEAD = 32  # indices
    PIECE = 32768
    TASK_BYTES = 131072

cdef struct Job:
    const Layout* source
    const Layout* target
    const int64_t* indices
    Py_ssize_t row_bytes, rows, rows_per_task
    Py_ssize_t outer, length, count  # the source is [batch, outer, length, row], and indices [batch, count]


cdef void move(const Job* job, Py_ssize_t source, Py_ssize_t target, Py_ssize_t size) noexcept nogil:
    cdef uint8_t spare[PIECE]
    cdef const uint8_t* data
    cdef Py_ssize_t n
    while size:
        n = min(size, PIECE) if job.source.rank and job.target.rank else size
        data = read_bytes(job.source, source, n, place_for(job.target, target, spare))
        write_bytes(job.target, target, n, data)
        source, target, size = source + n, target + n, size - n


cdef inline void pick_sized(
    uint8_t* to, const uint8_t* rows, const int64_t* indices, Py_ssize_t count, size_t size
) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        if size <= 8 and i + AHEAD < count:
            __builtin_prefetch(rows + indices[i + AHEAD] * size)
        memcpy(to + i * size, rows + indices[i] * size, size)


cdef void pick(
    uint8_t* to, const uint8_t* rows, const int64_t* indices, Py_ssize_t count, size_t size
) noexcept nogil:
    # With a constant size, each copy is one instruction.
    if size == 1:
        pick_sized(to, rows, indices, count, 1)
    elif size == 2:
        pick_sized(to, rows, indices, count, 2)
    elif size == 4:
        pick_sized(to, rows, indices, count, 4)
    elif size == 8:
        pick_sized(to, rows, indices, count, 8)
    else:
        pick_sized(to, rows, indices, count, size)


cdef int gather_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t row = index * job.rows_per_task, end = min(row + job.rows_per_task, job.rows)
    cdef Py_ssize_t table, n, i, start, size = job.row_bytes
    cdef const int64_t* indices
    while row < end:
        table, n = row // job.count, min(job.count - row % job.count, end - row)
        indices = job.indices + table // job.outer * job.count + row % job.count
        start = table * job.length * size
        if job.source.rank or job.target.rank:
            for i in range(n):
                move(job, start + indices[i] * size, (row + i) * size, size)
        else:
            pick(job.target.data + row * size, job.source.data + start, indices, n, size)
        row += n
    return 0


cdef int scatter_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t row
    for row in range(index * job.rows_per_task, min((index + 1) * job.rows_per_task, job.rows)):
        if job.indices[row] >= 0:
            move(job, row * job.row_bytes, job.indices[row] * job.row_bytes, job.row_bytes)
    return 0


cdef int copy_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t start = index * TASK_BYTES
    move(job, start, start, min(TASK_BYTES, job.source.nbytes - start))
    return 0


cdef Job row_job(TensorView source, TensorView target, TensorView indices, Py_ssize_t size, Py_ssize_t rows):
    cdef const int64_t* data = <const int64_t*>indices.layout.data
    return Job(&source.layout, &target.layout, data, size, rows, ceil_div(TASK_BYTES, size + 8), 1, 0, 0)


def gather(
    TensorView source not None, TensorView indices not None, TensorView target not None, Py_ssize_t batch,
    Py_ssize_t outer, Py_ssize_t length, threads
):
    """`indices` is contiguous int64."""
    if not target.nbytes:
        return
    cdef Py_ssize_t rows = outer * indices.size
    cdef Job job = row_job(source, target, indices, target.nbytes // rows, rows)
    job.outer, job.length, job.count = outer, length, indices.size // batch
    run(gather_task, &job, ceil_div(rows, job.rows_per_task), threads)


def scatter(TensorView source not None, TensorView indices not None, TensorView target not None, threads):
    """`indices` is contiguous int64, without duplicates. Negative ones are skipped."""
    if not source.nbytes:
        return
    cdef Job job = row_job(source, target, indices, source.nbytes // indices.size, indices.size)
    run(scatter_task, &job, ceil_div(job.rows, job.rows_per_task), threads)


def copy(TensorView source not None, TensorView target not None, threads):
    cdef Job job
    assert source.nbytes == target.nbytes
    job.source, job.target = &source.layout, &target.layout
    run(copy_task, &job, ceil_div(source.nbytes, TASK_BYTES), threads)
