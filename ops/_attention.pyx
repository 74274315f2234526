"""Attention by running softmax: scores are folded in block by block, and never held whole."""

from libc.math cimport INFINITY, expf
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

from _floats cimport ADD, BFLOAT16, SCALE, Loops, Operand, Rows, load_into, operand, run, store

from hans.core.memory cimport Scratch, borrow_scratch, return_scratch
from hans.core.pool cimport thread_count
from hans.core.view cimport TensorView, view_of

from hans.ops._loops import table_address

cdef enum:
    KEYS = 512  # at most, in one block of scores
    PAGED_KEYS = 64
    WORTH_SHARING = 65536  # multiplications

KEY_BLOCK = KEYS

cdef struct Cache:
    const uint8_t* data
    Py_ssize_t block_stride, head_stride
    Rows rows

cdef struct Paged:
    Operand q, out
    Cache keys, values
    const int64_t* tables
    const int64_t* lengths
    Py_ssize_t table_width, block_size, kv_heads, group, spare_size
    float* spare
    float scale


cdef void fold(
    const Loops* loops, float* scores, Py_ssize_t n, float* state, float* sums, Py_ssize_t size
) noexcept nogil:
    """Turns scores into weights. `state` is the largest score and the total weight so far."""
    cdef float largest = max(state[0], loops.maximum(scores, n))
    cdef float shift = largest if largest > -INFINITY else 0, decay
    if largest > state[0] and state[1]:
        decay = expf(state[0] - largest)
        loops.apply(SCALE, sums, NULL, NULL, decay, 0, sums, size)
        state[1] *= decay
    state[0] = largest
    state[1] += loops.exponentials(scores, shift, scores, n)


cdef float* floats_of(object array) except? NULL:
    return <float*>view_of(array, "a block").layout.data


def fold_block(
    scores_array, state_array, sums_array, Py_ssize_t group, TensorView mask, Py_ssize_t mask_start,
    Py_ssize_t mask_stride, Py_ssize_t visible
):
    """Masks and folds contiguous float32 scores, which have `group` rows for each query.

    The first query sees the first `visible` keys, and each later one sees one more.
    """
    cdef Operand hiding = operand(mask, table_address())
    cdef float* scores = floats_of(scores_array)
    cdef float* state = floats_of(state_array)
    cdef float* sums = floats_of(sums_array)
    cdef float bias[KEYS]
    cdef Py_ssize_t rows = scores_array.shape[0], keys = scores_array.shape[1], size = sums_array.shape[1]
    cdef Py_ssize_t query, row, seen, i
    assert keys <= KEYS
    with nogil:
        for query in range(rows // group):
            seen = max(0, min(keys, visible + query))
            if hiding.layout:
                load_into(&hiding, mask_start + query * mask_stride, seen, bias)
                for i in range(seen if hiding.element == BFLOAT16 else 0):
                    bias[i] = -INFINITY if bias[i] else 0
            for row in range(query * group, (query + 1) * group):
                if hiding.layout:
                    hiding.loops.apply(ADD, scores, bias, NULL, 0, 0, scores, seen)
                fold(hiding.loops, scores, seen, state + 2 * row, sums + row * size, size)
                memset(scores + seen, 0, (keys - seen) * sizeof(float))
                scores += keys


cdef Rows cached_rows(
    const Cache* cache, Py_ssize_t block, Py_ssize_t offset, Py_ssize_t head, Py_ssize_t count
) noexcept nogil:
    cdef Rows rows = cache.rows
    rows.data = cache.data + block * cache.block_stride + offset * rows.stride + head * cache.head_stride
    rows.count = count
    return rows


cdef int paged_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    """One token's queries that share one key/value head."""
    cdef Paged* job = <Paged*>context
    cdef const Loops* loops = job.q.loops
    cdef Py_ssize_t token = index // job.kv_heads, head = index % job.kv_heads, group = job.group
    cdef Py_ssize_t q_size = group * job.keys.rows.length, size = job.values.rows.length
    cdef Py_ssize_t position = 0, block, offset, n, i
    cdef float* q = job.spare + worker * job.spare_size
    cdef float* sums = q + q_size
    cdef float* scores = sums + group * size
    cdef float* state = scores + group * PAGED_KEYS
    cdef Rows rows
    load_into(&job.q, index * q_size, q_size, q)
    loops.apply(SCALE, q, NULL, NULL, job.scale, 0, q, q_size)
    memset(sums, 0, group * size * sizeof(float))
    for i in range(group):
        state[2 * i], state[2 * i + 1] = -INFINITY, 0
    while position < job.lengths[token]:
        block = job.tables[token * job.table_width + position // job.block_size]
        offset = position % job.block_size
        n = min(PAGED_KEYS, job.block_size - offset, job.lengths[token] - position)
        rows = cached_rows(&job.keys, block, offset, head, n)
        loops.dot_rows(&rows, q, group, scores, PAGED_KEYS)
        rows = cached_rows(&job.values, block, offset, head, n)
        for i in range(group):
            fold(loops, scores + i * PAGED_KEYS, n, state + 2 * i, sums + i * size, size)
        loops.add_rows(&rows, scores, PAGED_KEYS, group, sums, size)
        position += n
    for i in range(group):
        if state[2 * i + 1]:
            loops.apply(SCALE, sums + i * size, NULL, NULL, 1 / state[2 * i + 1], 0, sums + i * size, size)
    store(&job.out, index * group * size, group * size, sums)
    return 0


cdef Cache cache_of(TensorView view) except *:
    cdef Rows rows = Rows(NULL, operand(view, 0).element, view.strides[1], 0, view.shape[3])
    return Cache(view.layout.data, view.strides[0], view.strides[2], rows)


def attend_paged(
    TensorView q not None, TensorView keys not None, TensorView values not None, TensorView tables not None,
    TensorView lengths not None, float scale, TensorView out not None, threads
):
    """The caches' last axis is contiguous. `tables` and `lengths` are contiguous int64, already checked."""
    cdef Paged job
    cdef size_t loops = table_address()
    cdef Py_ssize_t token, context = 0
    job.q, job.out = operand(q, loops), operand(out, loops)
    job.keys, job.values, job.scale = cache_of(keys), cache_of(values), scale
    job.tables, job.lengths = <const int64_t*>tables.layout.data, <const int64_t*>lengths.layout.data
    job.table_width, job.block_size, job.kv_heads = tables.shape[1], keys.shape[1], keys.shape[2]
    if not out.size:
        return
    job.group = q.size // (lengths.size * job.kv_heads * job.keys.rows.length)
    job.spare_size = job.group * (job.keys.rows.length + job.values.rows.length + PAGED_KEYS + 2) + 1024
    for token in range(lengths.size):
        context += job.lengths[token]
    cdef Py_ssize_t tasks = lengths.size * job.kv_heads
    cdef int workers = thread_count(threads, tasks if context * (q.size // lengths.size) > WORTH_SHARING else 1)
    cdef Scratch scratch = borrow_scratch(workers * job.spare_size * sizeof(float))
    job.spare = <float*>scratch.data
    run(paged_task, &job, tasks, workers)
    return_scratch(scratch)
