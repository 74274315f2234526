"""Cuts a tensor into segments, codes them on the pool, and joins them into a frame."""

from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from hans.codec._buffers cimport MAX_SEGMENT, SCRATCH_SIZE, Writer, ceil_div, flatten, put_varint, reserve
from hans.codec._buffers cimport Pieces, load_word, store_word
from hans.codec._checksum cimport crc32c
from hans.codec._fields cimport copy_and_sum
from hans.codec._frame cimport HAS_BASE, IS_BYTES, entry_size
from hans.codec._header cimport description_bound, put_description, raise_for, text_of
from hans.codec._segment cimport OK, OUT_OF_MEMORY, SEGMENT_OVERHEAD
from hans.codec._segment_encoder cimport Hints, encode_segment
from hans.codec._simd cimport vector
from hans.core.layout cimport Layout, read_bytes
from hans.core.memory cimport BytesBuilder, Scratch, borrow_scratch, is_untouched, populate, return_scratch
from hans.core.pool cimport Outcome, pass_turn, run_parallel, thread_count, wait_for_turn
from hans.core.view cimport TensorView

from hans.codec._header import FRAME_MAGIC
from hans.core.dtypes import Kind
from hans.core.errors import MismatchError

cdef enum:
    MIN_COLUMNS = 16
    MIN_MATRIX = 48 * 1024  # bytes; from here on, a matrix in a stack is worth its own scales
    MIN_SHARED = 128 * 1024  # bytes; from here on, two threads are better than one
    MIN_UNCACHED = 512 * 1024  # bytes; from here on, the frame would not stay in L2 anyway
    GRAIN = 1024  # bytes; segments that hold no whole rows are multiples of this

cdef object FLOAT = Kind.FLOAT, INTEGER = Kind.INTEGER

cdef struct Job:
    const Layout* source
    const Layout* base
    Hints hints
    bint thorough, is_fresh
    size_t segment_size
    uint8_t* scratch
    uint8_t* directory
    uint8_t* end
    Py_ssize_t turn


cdef size_t cut(size_t nbytes, tuple shape, size_t itemsize, Job* job) except 0:
    """Return the segment size, and set the columns if segments hold whole rows."""
    cdef size_t row = itemsize, matrix, unit = GRAIN, count = ceil_div(nbytes, MAX_SEGMENT)
    cdef Py_ssize_t axis = len(shape)
    job.hints.columns = 0
    if not nbytes:
        return 1
    while axis > 1 and row < MIN_COLUMNS * itemsize:
        axis -= 1
        row *= <size_t>shape[axis]
    if job.thorough and itemsize < row <= MAX_SEGMENT // 4 and row % job.hints.width == 0:
        job.hints.columns, unit = row // job.hints.width, row
        matrix = row * <size_t>shape[axis - 1]
        if MIN_MATRIX <= matrix <= MAX_SEGMENT:
            return matrix
    if not job.thorough and nbytes >= MIN_SHARED:
        count += count % 2  # an odd segment would leave one of two threads idle
    return min(ceil_div(ceil_div(nbytes, unit), count), MAX_SEGMENT // unit) * unit


cdef void flatten_past_cache(const Pieces* pieces, uint8_t* to) noexcept nogil:
    cdef size_t size, done
    cdef int i
    for i in range(pieces.count):
        size, done = pieces.sizes[i], 0
        if vector and size > 4096:
            done = (0 - <size_t>to) % 64
            memcpy(to, pieces.data[i], done)
            done += vector.copy_past_cache(to + done, pieces.data[i] + done, size - done)
        memcpy(to + done, pieces.data[i] + done, size - done)
        to += size


cdef int encode_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef size_t nbytes = job.source.nbytes, offset = index * job.segment_size
    cdef size_t size = min(job.segment_size, nbytes - offset)
    cdef uint8_t* entry = job.directory + index * entry_size(job.base != NULL)
    cdef uint8_t* base = NULL
    cdef Writer writer
    writer.arena.next = job.scratch + <size_t>seat * SCRATCH_SIZE
    writer.thorough, writer.failed = job.thorough, False
    if job.base:
        base = reserve(&writer.arena, size)
        store_word(entry + 8, 4, copy_and_sum(read_bytes(job.base, offset, size, base), size, base))
    cdef const uint8_t* data = read_bytes(job.source, offset, size, reserve(&writer.arena, size))
    store_word(entry + 4, 4, encode_segment(&writer, data, base, size, &job.hints))
    store_word(entry, 4, writer.pieces.size)

    wait_for_turn(&job.turn, index)
    cdef uint8_t* to = job.end
    job.end += writer.pieces.size
    pass_turn(&job.turn)
    if job.is_fresh:
        populate(to, writer.pieces.size)
    if job.is_fresh or nbytes < MIN_UNCACHED:
        flatten(&writer.pieces, to)
    else:
        flatten_past_cache(&writer.pieces, to)
    return OUT_OF_MEMORY if writer.failed else OK


cdef int check_base_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    """A base that changed meanwhile was seen in a state that nobody could supply again."""
    cdef Job* job = <Job*>context
    cdef size_t offset = index * job.segment_size, size = min(job.segment_size, job.base.nbytes - offset)
    cdef const uint8_t* base = read_bytes(job.base, offset, size, job.scratch + <size_t>seat * SCRATCH_SIZE)
    return crc32c(0, base, size) != load_word(job.directory + index * entry_size(True) + 8, 4)


def frame_bound(size_t nbytes):
    """The most that a frame of raw bytes can take. The container's format fixes this, so `cut` must keep to it."""
    return nbytes + 13 * (nbytes // 24576) + 90


def encode_frame(
    TensorView source not None, coded_as, tuple shape, bint thorough, TensorView base, threads, *,
    TensorView into=None, bint always_try_zstd=False
):
    """`coded_as` and `shape` say how to read the source's bytes. `base` is None, or of the source's size.

    Returns the frame; or, given `into`, writes it there and returns its length.
    """
    cdef Job job
    cdef Outcome outcome
    assert base is None or base.nbytes == source.nbytes
    job.source, job.base = &source.layout, NULL if base is None else &base.layout
    job.thorough, job.turn = thorough, 0
    kind = coded_as.kind
    job.hints = Hints(
        coded_as.width, coded_as.mantissa_bits, kind is FLOAT, kind is INTEGER, coded_as.big_endian,
        always_try_zstd, 0
    )
    job.segment_size = cut(source.nbytes, shape, coded_as.itemsize, &job)
    assert not job.hints.columns or source.nbytes % (job.hints.columns * job.hints.width) == 0
    cdef size_t count = ceil_div(source.nbytes, job.segment_size)
    cdef size_t directory_size = count * entry_size(base is not None)
    cdef size_t seats = thread_count(threads, count)

    cdef bytes dtype_text = text_of(source.dtype)
    cdef Py_ssize_t bound = (
        description_bound(dtype_text, source.shape) + 3 + directory_size + 4
        + count * SEGMENT_OVERHEAD + source.nbytes
    )
    assert into is None or (into.writable and into.layout.rank == 0 and into.nbytes >= bound)
    cdef BytesBuilder frame = BytesBuilder(bound) if into is None else None
    cdef uint8_t* start = frame.data if into is None else into.layout.data
    cdef int flags = IS_BYTES * (source.framework == "bytes") | HAS_BASE * (base is not None)
    job.directory = put_varint(
        put_description(start, FRAME_MAGIC, flags, source.dtype, dtype_text, source.shape),
        job.segment_size,
    )
    cdef uint8_t* directory_end = job.directory + directory_size
    job.end, job.is_fresh = directory_end + 4, is_untouched(start, source.nbytes)
    cdef Scratch scratch = borrow_scratch(seats * SCRATCH_SIZE)
    job.scratch = scratch.data
    run_parallel(encode_task, &job, count, seats, &outcome)
    raise_for(outcome, count, "the frame")
    if base is not None:
        run_parallel(check_base_task, &job, count, seats, &outcome)
    return_scratch(scratch)
    if outcome.status:
        raise MismatchError("the base changed while the delta was being made")
    store_word(directory_end, 4, crc32c(0, start, directory_end - start))
    return frame.finish(job.end - start) if into is None else job.end - start
