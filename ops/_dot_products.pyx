"""Multiplies a few float32 vectors by a weight's rows, which are read once, in their own dtype."""

from libc.stdint cimport uint8_t

from _floats cimport Operand, Rows, ceil_div, operand, run

from hans.core.memory cimport Scratch
from hans.core.pool cimport thread_count
from hans.core.view cimport TensorView, read_bytes, view_of

from hans.ops._loops import table_address

cdef enum:
    TASK_BYTES = 131072

cdef struct Job:
    Operand weight
    const float* x
    float* out
    uint8_t* spare
    Py_ssize_t vectors, length, rows, rows_per_task, out_stride


cdef int dot_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t first = index * job.rows_per_task, count = min(job.rows_per_task, job.rows - first)
    cdef Py_ssize_t size = job.length * job.weight.itemsize
    cdef uint8_t* spare = job.spare + seat * job.rows_per_task * size if job.spare else NULL
    cdef const uint8_t* data = read_bytes(job.weight.layout, first * size, count * size, spare)
    cdef Rows rows = Rows(data, job.weight.element, size, count, job.length)
    job.weight.loops.dot_rows(&rows, job.x, job.vectors, job.out + first, job.out_stride)
    return 0


def dot_rows(TensorView x not None, weight_array, TensorView out not None, Py_ssize_t column, threads):
    """out[:, column:column + len(weight)] = x @ weight.T, where x and out are contiguous float32."""
    cdef TensorView weight = view_of(weight_array, "weight")
    cdef Job job
    cdef Scratch scratch
    job.weight, job.spare = operand(weight, table_address()), NULL
    job.rows, job.length = weight.shape
    job.vectors, job.out_stride = out.shape
    assert x.size == job.vectors * job.length and 0 <= column <= job.out_stride - job.rows
    job.x, job.out = <const float*>x.layout.data, <float*>out.layout.data + column
    job.rows_per_task = ceil_div(TASK_BYTES, 16 * job.length * job.weight.itemsize) * 16
    cdef Py_ssize_t tasks = ceil_div(job.rows, job.rows_per_task)
    cdef int seats = thread_count(threads, tasks)
    if weight.layout.rank:
        scratch = Scratch(seats * job.rows_per_task * job.length * job.weight.itemsize)
        job.spare = scratch.data
    run(dot_task, &job, tasks, seats)
