"""Sums consecutive groups along the middle axis of [outer, length, inner]."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from _floats cimport ADD, CHUNK, TASK, Operand, Rows, ceil_div, load, load_into, operand, place, run, store

from hans.core.view cimport TensorView

from hans.ops._loops import table_address

cdef enum:
    NARROW = 16  # rows shorter than this are not worth a vector call each
    ROWS_AT_ONCE = 8

cdef float[8] ONES = [1, 1, 1, 1, 1, 1, 1, 1]

cdef struct Job:
    Operand x, out
    const int64_t* starts  # of each group, and the end of the last; NULL if all have `repeat` rows
    Py_ssize_t length, inner, groups, repeat, rows, rows_per_task, columns_per_task, tasks_per_row


cdef inline Py_ssize_t first_source(const Job* job, Py_ssize_t row) noexcept nogil:
    if job.starts:
        return row // job.groups * job.length + job.starts[row % job.groups]
    return row * job.repeat


cdef void sum_wide(const Job* job, Py_ssize_t row, Py_ssize_t column, Py_ssize_t n) noexcept nogil:
    cdef float spare[2][CHUNK]
    cdef Py_ssize_t source, first = first_source(job, row), end = first_source(job, row + 1)
    cdef float* sums = place(&job.out, row * job.inner + column, spare[0])
    cdef Rows rows = Rows(NULL, job.x.element, job.inner * job.x.itemsize, 0, n)
    cdef const float* values
    memset(sums, 0, n * sizeof(float))
    if job.x.layout.rank:
        for source in range(first, end):
            values = load(&job.x, source * job.inner + column, n, spare[1])
            job.x.loops.apply(ADD, sums, values, NULL, 0, 0, sums, n)
    else:
        while first < end:
            rows.data = job.x.layout.data + (first * job.inner + column) * job.x.itemsize
            rows.count = min(end - first, ROWS_AT_ONCE)
            job.x.loops.add_rows(&rows, ONES, sums)
            first += rows.count
    store(&job.out, row * job.inner + column, n, sums)


cdef void sum_even_scalars(const Job* job, Py_ssize_t row, Py_ssize_t end) noexcept nogil:
    cdef float spare[2][CHUNK]
    cdef float* sums
    cdef Py_ssize_t n
    while row < end:
        n = min(CHUNK // job.repeat, end - row)
        sums = place(&job.out, row, spare[0])
        job.x.loops.sum_groups(load(&job.x, row * job.repeat, n * job.repeat, spare[1]), job.repeat, sums, n)
        store(&job.out, row, n, sums)
        row += n


cdef void sum_narrow(const Job* job, Py_ssize_t row, Py_ssize_t end) noexcept nogil:
    """Streams the source through a window, as consecutive groups are consecutive in it."""
    cdef float window[CHUNK + 8]  # sum_ranges reads past the end
    cdef float sums[CHUNK]
    cdef Py_ssize_t inner = job.inner, source = first_source(job, row), last = first_source(job, end)
    cdef Py_ssize_t group = row % job.groups, held = 0, filled = 0, wanted, n, i, column
    cdef const float* values = window
    cdef float total
    cdef bint is_continued
    while row < end:
        if job.starts and inner == 1:  # most groups lie whole in the window
            n = 0
            i = min(job.groups - group - 1, end - row - 1, CHUNK - filled - 1)
            while n < i and job.starts[group + n + 1] - job.starts[group] <= held:
                n += 1
            job.x.loops.sum_ranges(values, job.starts + group, sums + filled, n)
            wanted = job.starts[group + n] - job.starts[group]
            values, held, row, group, filled = values + wanted, held - wanted, row + n, group + n, filled + n
        wanted = job.starts[group + 1] - job.starts[group] if job.starts else job.repeat
        group = group + 1 if group + 1 < job.groups else 0
        if not wanted:
            memset(sums + filled, 0, inner * sizeof(float))
        n = 0
        while wanted:
            if not held:
                held, values = min(CHUNK // inner, last - source), window
                load_into(&job.x, source * inner, held * inner, window)
                source += held
            is_continued, n = n > 0, min(wanted, held)
            if inner == 1:
                total = values[0]
                if n >= 32:
                    total = job.x.loops.sum(values, n)
                else:
                    for i in range(1, n):
                        total += values[i]
                sums[filled] = sums[filled] + total if is_continued else total
            else:
                for column in range(inner):
                    total = sums[filled + column] if is_continued else 0
                    for i in range(n):
                        total += values[i * inner + column]
                    sums[filled + column] = total
            values, held, wanted = values + n * inner, held - n, wanted - n
        row, filled = row + 1, filled + inner
        if filled + inner > CHUNK or row == end:
            store(&job.out, row * inner - filled, filled, sums)
            filled = 0


cdef int sum_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t first = index // job.tasks_per_row * job.rows_per_task
    cdef Py_ssize_t row, column, end = min(first + job.rows_per_task, job.rows)
    cdef Py_ssize_t left = index % job.tasks_per_row * job.columns_per_task
    cdef Py_ssize_t right = min(left + job.columns_per_task, job.inner)
    if job.inner >= NARROW:
        for row in range(first, end):
            column = left
            while column < right:
                sum_wide(job, row, column, min(CHUNK, right - column))
                column += CHUNK
    elif job.inner == 1 and not job.starts and 0 < job.repeat <= CHUNK:
        sum_even_scalars(job, first, end)
    else:
        sum_narrow(job, first, end)
    return 0


def sum_groups(
    TensorView x not None, Py_ssize_t length, Py_ssize_t inner, Py_ssize_t groups, TensorView starts,
    TensorView out not None, threads
):
    """`starts` is contiguous int64, or None for groups of one size."""
    if not out.size:
        return
    cdef Job job
    cdef size_t loops = table_address()
    cdef Py_ssize_t typical = max(length // groups, 1)
    job.x, job.out = operand(x, loops), operand(out, loops)
    job.starts = NULL
    if starts is not None:
        job.starts = <const int64_t*>starts.layout.data
    job.length, job.inner, job.groups, job.repeat = length, inner, groups, length // groups
    job.rows, job.rows_per_task = out.size // inner, max(1, TASK // (typical * inner))
    job.columns_per_task = ceil_div(TASK, typical * CHUNK) * CHUNK
    job.tasks_per_row = ceil_div(inner, job.columns_per_task)
    run(sum_task, &job, ceil_div(job.rows, job.rows_per_task) * job.tasks_per_row, threads)
