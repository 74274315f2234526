"""Multiplies up to four vectors by a weight at level "fastest", which is never written out."""

from libc.stdint cimport uint8_t
from libc.string cimport memset

from _floats cimport FLOAT16, Rows
from _product cimport Product, finish, prepare

from hans.codec cimport MAX_DOT_VECTORS, MAX_SEGMENT, SCRATCH_SIZE, Dot, FrameSet, arrange_factors
from hans.core.memory cimport Scratch, borrow_scratch, return_scratch
from hans.core.pool cimport Outcome, run_parallel, thread_count
from hans.core.view cimport TensorView

from hans.ops._loops import table_address

cdef enum:
    SUMS_BYTES = MAX_SEGMENT // 2 + 64  # for each row that a segment touches, of at least 16 floats, four sums
    THREAD_BYTES = SUMS_BYTES + MAX_SEGMENT + SCRATCH_SIZE

# A segment's first and last rows may be shared, so their sums are set aside, and added in order at the end.
cdef struct Edges:
    Py_ssize_t rows[2]
    float sums[2][4]

cdef struct Job:
    const Product* product
    void* frames
    Dot dot
    bint must_check
    Edges* edges
    uint8_t* scratch


cdef float dot_floats(const float* a, const float* b, Py_ssize_t n) noexcept nogil:
    """As in the vector loop, only a few terms are added in float32."""
    cdef double[4] sums = [0, 0, 0, 0]
    cdef Py_ssize_t i
    for _ in range(n // 16):
        for i in range(4):
            sums[i] += (a[i] * b[i] + a[i + 4] * b[i + 4]) + (a[i + 8] * b[i + 8] + a[i + 12] * b[i + 12])
        a, b = a + 16, b + 16
    for i in range(n % 16):
        sums[0] += a[i] * b[i]
    return <float>(sums[0] + sums[1] + sums[2] + sums[3])


cdef void dot_decoded(const Job* job, const uint8_t* data, size_t column, size_t n, float* sums) noexcept nogil:
    """For a segment that is coded in another way."""
    cdef const Product* product = job.product
    cdef Rows row = Rows(data, product.element, 0, 1, 0)
    cdef Py_ssize_t vector
    cdef const float* factors
    while n:
        row.length = min(n, job.dot.length - column)
        for vector in range(product.vectors):
            factors = product.x + vector * product.length + column
            if job.dot.width == 4:
                sums[vector] = dot_floats(<const float*>row.data, factors, row.length)
            else:
                product.loops.dot_rows(&row, factors, 1, sums + vector, 1)
        row.data = <const uint8_t*>row.data + row.length * job.dot.width
        column, n, sums = 0, n - row.length, sums + job.dot.vectors


cdef int segment_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const Product* product = job.product
    cdef float* sums = <float*>(job.scratch + <size_t>worker * THREAD_BYTES)
    cdef uint8_t* data = <uint8_t*>sums + SUMS_BYTES
    cdef size_t start = (<FrameSet>job.frames).segments[index].start // job.dot.width
    cdef size_t n = (<FrameSet>job.frames).segments[index].size // job.dot.width
    cdef Py_ssize_t row, vector, first = start // job.dot.length, last = (start + n - 1) // job.dot.length
    cdef bint is_done = (<FrameSet>job.frames).dot_one(index, &job.dot, sums, data + MAX_SEGMENT)
    cdef int status = 0
    if job.must_check or not is_done:
        status = (<FrameSet>job.frames).decode_one(index, data, data + MAX_SEGMENT)
    if not is_done and not status:
        dot_decoded(job, data, start % job.dot.length, n, sums)
    job.edges[index].rows[0], job.edges[index].rows[1] = first, last
    for vector in range(product.vectors):
        job.edges[index].sums[0][vector] = sums[vector]
        job.edges[index].sums[1][vector] = sums[(last - first) * job.dot.vectors + vector] if last > first else 0
        for row in range(first + 1, last):
            product.sums[vector * product.rows + row] = sums[(row - first) * job.dot.vectors + vector]
    return status


def dot_tier_rows(TensorView x not None, weight, TensorView out not None, threads):
    """out = x @ weight.T. Returns False, having done nothing, unless the weight is in tiers and suits a vector loop.

    The first call checks every segment. Later ones trust the weight, as they would a plain one in memory.
    """
    cdef FrameSet frames = weight._frames
    cdef Product product
    cdef Job job
    cdef Outcome outcome
    cdef Py_ssize_t i, side, vector
    if not frames.has_tiers or x.size > MAX_DOT_VECTORS * weight._shape[1]:
        return False
    cdef Scratch _memory = prepare(&product, x, weight._dtype, weight._shape, table_address())
    job.dot.width, job.dot.length = product.row_bytes // product.length, product.length
    job.dot.is_half = product.element == FLOAT16
    for i in range(frames.count):
        if frames.segments[i].start % job.dot.width:
            return False
    cdef size_t factors_size = MAX_DOT_VECTORS * product.length * sizeof(float)
    cdef Scratch lists = Scratch(factors_size + frames.count * sizeof(Edges))
    if not arrange_factors(&job.dot, product.x, product.vectors, <float*>lists.data):
        return False
    cdef int workers = thread_count(threads, frames.count)
    cdef Scratch scratch = borrow_scratch(<size_t>workers * THREAD_BYTES)
    job.product, job.frames, job.must_check = &product, <void*>frames, not frames.is_checked
    job.edges, job.scratch = <Edges*>(lists.data + factors_size), scratch.data
    memset(product.sums, 0, product.vectors * product.rows * sizeof(float))
    run_parallel(segment_task, &job, frames.count, workers, &outcome)
    return_scratch(scratch)
    frames.check(outcome)
    frames.is_checked = True
    for i in range(frames.count):
        for side in range(2):
            for vector in range(product.vectors):
                product.sums[vector * product.rows + job.edges[i].rows[side]] += job.edges[i].sums[side][vector]
    finish(&product, out)
    return True
