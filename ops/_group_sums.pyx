"""Sums consecutive groups along the middle axis of [outer, length, inner]."""

from libc.stdint cimport int64_t
from libc.string cimport memset

from _floats cimport ADD, CHUNK, TASK, Operand, Rows, address_of, ceil_div, load, load_into, operand, place, run
from _floats cimport store

from hans.core.view cimport TensorView

from hans.ops._loops import table_address

cdef enum:
    NARROW = 16  # rows shorter than this are not worth a vector call each
    ROWS_AT_ONCE = 8
    WINDOW = 2 * CHUNK
    OVERRUN = 8  # floats that sum_ranges may read past its input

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
            job.x.loops.add_rows(&rows, ONES, 0, 1, sums, 0)
            first += rows.count
    store(&job.out, row * job.inner + column, n, sums)


cdef bint sum_few_wide(const Job* job, Py_ssize_t row, Py_ssize_t column, Py_ssize_t n) noexcept nogil:
    """In one pass, and with the bits of `sum_wide`, if the group is small and the tensors are contiguous."""
    cdef Py_ssize_t first = first_source(job, row), count = first_source(job, row + 1) - first
    if count > ROWS_AT_ONCE or job.x.layout.rank or job.out.layout.rank:
        return False
    cdef Rows rows = Rows(
        address_of(&job.x, first * job.inner + column), job.x.element, job.inner * job.x.itemsize, count, n
    )
    job.x.loops.sum_rows(&rows, <void*>address_of(&job.out, row * job.inner + column))
    return True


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


cdef Py_ssize_t groups_within(const int64_t* starts, Py_ssize_t most, Py_ssize_t elements) noexcept nogil:
    """How many groups, up to `most`, take no more than `elements` together."""
    cdef Py_ssize_t fitting = 0, step
    while most:
        step = (most + 1) // 2
        fitting += step if starts[fitting + step] - starts[0] <= elements else 0
        most -= step
    return fitting


cdef void sum_scalars(const Job* job, Py_ssize_t row, Py_ssize_t end) noexcept nogil:
    cdef float window[WINDOW + OVERRUN]
    cdef float spare[CHUNK]
    cdef const float* values
    cdef float* sums
    cdef Py_ssize_t group, n, source, count, size = job.x.layout.nbytes // job.x.itemsize
    while row < end:
        group, source, sums = row % job.groups, first_source(job, row), place(&job.out, row, spare)
        n = groups_within(job.starts + group, min(job.groups - group, end - row, CHUNK), WINDOW) if job.starts else 0
        count = first_source(job, row + max(n, 1)) - source
        if not n:  # one long group
            n, sums[0] = 1, 0
            while count:
                sums[0] += job.x.loops.sum(load(&job.x, source, min(count, WINDOW), window), min(count, WINDOW))
                source, count = source + WINDOW, max(count - WINDOW, 0)
        else:
            values = window
            if job.x.is_direct and source + count + OVERRUN <= size:
                values = load(&job.x, source, count, window)
            else:
                load_into(&job.x, source, count, window)
            job.x.loops.sum_ranges(values, job.starts + group, sums, n)
        store(&job.out, row, n, sums)
        row += n


cdef void sum_narrow(const Job* job, Py_ssize_t row, Py_ssize_t end) noexcept nogil:
    """Streams the source through a window, as consecutive groups are consecutive in it."""
    cdef float window[CHUNK]
    cdef float sums[CHUNK]
    cdef Py_ssize_t inner = job.inner, source = first_source(job, row), last = first_source(job, end)
    cdef Py_ssize_t group = row % job.groups, held = 0, filled = 0, wanted, n, i, column
    cdef const float* values = window
    cdef float total
    cdef bint is_continued
    while row < end:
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


cdef int sum_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t first = index // job.tasks_per_row * job.rows_per_task
    cdef Py_ssize_t row, column, end = min(first + job.rows_per_task, job.rows)
    cdef Py_ssize_t left = index % job.tasks_per_row * job.columns_per_task
    cdef Py_ssize_t right = min(left + job.columns_per_task, job.inner)
    if job.inner >= NARROW:
        for row in range(first, end):
            column = right if sum_few_wide(job, row, left, right - left) else left
            while column < right:
                sum_wide(job, row, column, min(CHUNK, right - column))
                column += CHUNK
    elif job.inner > 1:
        sum_narrow(job, first, end)
    elif not job.starts and 0 < job.repeat <= CHUNK:
        sum_even_scalars(job, first, end)
    else:
        sum_scalars(job, first, end)
    return 0


def sum_groups(
    TensorView x not None, Py_ssize_t length, Py_ssize_t inner, Py_ssize_t groups, TensorView starts,
    TensorView out not None, threads
):
    """`starts` holds contiguous int64, or None for groups of one size."""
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
