"""Multiplies a few vectors by a weight, which is read once, in its own dtype, and never widened in memory."""

from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from _floats cimport Element, Loops, Operand, Rows, ceil_div, element_of, load_into, operand, run, store

from hans.codec._buffers cimport MAX_SEGMENT, SCRATCH_SIZE
from hans.codec._frame_decoder cimport Frame
from hans.codec._header cimport raise_for
from hans.core.layout cimport Layout, read_bytes
from hans.core.memory cimport Scratch, borrow_scratch, return_scratch
from hans.core.pool cimport Outcome, run_parallel, thread_count
from hans.core.view cimport TensorView

from hans.ops._loops import table_address

cdef enum:
    TASK_BYTES = 65536
    SEAT_BYTES = MAX_SEGMENT + SCRATCH_SIZE
    STRIP_COLUMNS = 1024  # at most, so that their sums stay in cache
    STRIP_ROWS = 8
    DEEP_STRIP_ROWS = 32  # from four vectors on, moving their sums costs more than reading many rows at once

cdef struct Product:
    const Loops* loops
    const float* x  # [vectors, length]
    float* sums  # [vectors, rows]
    Element element
    Py_ssize_t vectors, length, rows, row_bytes

cdef struct Plain:
    Product product
    const Layout* weight
    uint8_t* spare  # NULL if the weight is contiguous
    Py_ssize_t rows_per_task

cdef struct Piece:  # a segment
    void* frame
    const Layout* payload
    Py_ssize_t segment, start  # in its frame, and in the weight's bytes
    Py_ssize_t seam  # that it starts in, if it starts within a row

# A seam is a row that several segments share. Seams are pieced together, and multiplied last.
cdef struct Compressed:
    Product product
    Piece* pieces
    Py_ssize_t* seam_rows
    uint8_t* seams
    uint8_t* scratch

cdef struct Strips:
    Operand weight
    const float* x
    float* sums
    Py_ssize_t vectors, length, depth, columns, width


cdef Scratch prepare(Product* product, TensorView x, object dtype, tuple shape):
    """Returns the memory of the widened vectors and of their sums."""
    cdef Operand vectors = operand(x, table_address())
    product.loops, product.element = vectors.loops, element_of(dtype)
    product.rows, product.length = shape
    product.vectors, product.row_bytes = x.size // product.length, product.length * dtype.itemsize
    cdef Scratch floats = Scratch((x.size + product.vectors * product.rows) * sizeof(float))
    product.x, product.sums = <float*>floats.data, <float*>floats.data + x.size
    load_into(&vectors, 0, x.size, <float*>floats.data)
    return floats


cdef int finish(const Product* product, TensorView out) except -1:
    cdef Operand target = operand(out, <size_t>product.loops)
    assert out.size == product.vectors * product.rows
    store(&target, 0, out.size, product.sums)
    return 0


cdef void multiply(const Product* product, const uint8_t* data, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef Rows rows = Rows(data, product.element, product.row_bytes, count, product.length)
    product.loops.dot_rows(&rows, product.x, product.vectors, product.sums + first, product.rows)


cdef int plain_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Plain* job = <Plain*>context
    cdef Py_ssize_t first = index * job.rows_per_task, count = min(job.rows_per_task, job.product.rows - first)
    cdef Py_ssize_t size = job.product.row_bytes
    cdef uint8_t* spare = job.spare + seat * job.rows_per_task * size if job.spare else NULL
    multiply(&job.product, read_bytes(job.weight, first * size, count * size, spare), first, count)
    return 0


def dot_rows(TensorView x not None, TensorView weight not None, TensorView out not None, threads):
    """out = x @ weight.T"""
    cdef Plain job
    cdef Scratch spare, _memory = prepare(&job.product, x, weight.dtype, weight.shape)
    job.weight, job.spare = &weight.layout, NULL
    job.rows_per_task = ceil_div(TASK_BYTES, 16 * job.product.row_bytes) * 16
    cdef Py_ssize_t tasks = ceil_div(job.product.rows, job.rows_per_task)
    cdef int seats = thread_count(threads, tasks)
    if weight.layout.rank:
        spare = Scratch(seats * job.rows_per_task * job.product.row_bytes)
        job.spare = spare.data
    run(plain_task, &job, tasks, seats)
    finish(&job.product, out)


cdef int segment_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Compressed* job = <Compressed*>context
    cdef const Piece* piece = job.pieces + index
    cdef uint8_t* data = job.scratch + <size_t>seat * SEAT_BYTES
    cdef int status = (<Frame>piece.frame).decode_one(piece.payload, piece.segment, data, data + MAX_SEGMENT)
    if status:
        return status
    cdef Py_ssize_t size = job.product.row_bytes, held = piece[1].start - piece.start
    cdef Py_ssize_t head = min((size - piece.start % size) % size, held), tail = (held - head) % size
    if head:
        memcpy(job.seams + piece.seam * size + piece.start % size, data, head)
    if tail:
        memcpy(job.seams + piece[1].seam * size, data + held - tail, tail)
    multiply(&job.product, data + head, (piece.start + head) // size, (held - head) // size)
    return 0


cdef int seam_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Compressed* job = <Compressed*>context
    multiply(&job.product, job.seams + index * job.product.row_bytes, job.seam_rows[index], 1)
    return 0


cdef Py_ssize_t list_pieces(Compressed* job, weight) except -1:
    """Ends the list with a piece that holds only the end. Returns the number of seams."""
    cdef Frame frame
    cdef TensorView payload
    cdef Piece* piece = job.pieces
    cdef Py_ssize_t segment, start, end = 0, seams = 0, size = job.product.row_bytes
    for frame, payload in zip(weight._frames, weight._payloads):
        for segment in range(frame.count):
            start = end + segment * frame.segment_size
            if start % size and not (seams and job.seam_rows[seams - 1] == start // size):
                job.seam_rows[seams] = start // size
                seams += 1
            piece[0] = Piece(<void*>frame, &payload.layout, segment, start, seams - 1)
            piece += 1
        end += frame.nbytes
    assert end == job.product.rows * size
    piece.start = end
    return seams


def dot_compressed_rows(TensorView x not None, weight, TensorView out not None, threads):
    """As `dot_rows`, bit for bit. Each segment is multiplied while it is in the cache of its decoder."""
    cdef Compressed job
    cdef Outcome outcome
    cdef Py_ssize_t count = sum([(<Frame?>frame).count for frame in weight._frames])
    cdef Scratch _memory = prepare(&job.product, x, weight._dtype, weight._shape)
    cdef Scratch lists = Scratch((count + 1) * (sizeof(Piece) + sizeof(Py_ssize_t)))
    job.pieces, job.seam_rows = <Piece*>lists.data, <Py_ssize_t*>(<Piece*>lists.data + count + 1)
    cdef Py_ssize_t seam_count = list_pieces(&job, weight)
    cdef Scratch seams = Scratch(seam_count * job.product.row_bytes)
    cdef int seats = thread_count(threads, count)
    cdef Scratch scratch = borrow_scratch(<size_t>seats * SEAT_BYTES)
    job.seams, job.scratch = seams.data, scratch.data
    run_parallel(segment_task, &job, count, seats, &outcome)
    return_scratch(scratch)
    raise_for(outcome, count, "the compressed tensor")
    run(seam_task, &job, seam_count, seats if seams.size > TASK_BYTES else 1)
    finish(&job.product, out)


cdef int strip_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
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
    cdef int seats = thread_count(threads, ceil_div(slab.nbytes, TASK_BYTES))
    job.width = ceil_div(job.columns, 64 * seats * ceil_div(job.columns, seats * STRIP_COLUMNS)) * 64
    run(strip_task, &job, ceil_div(job.columns, job.width), seats)
