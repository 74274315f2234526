"""The one writer of frames: a batch of tensors, cut into segments and coded on the pool, into one buffer."""

from libc.stdlib cimport free
from libc.string cimport memcpy

from hans.codec.common._arena cimport SCRATCH_SIZE, Arena, reserve, run_in_arena
from hans.codec.common._buffers cimport MAX_SEGMENT, Pieces, Writer, ceil_div, flatten, load_word, put_varint, resized
from hans.codec.common._buffers cimport store_word
from hans.codec.common._checksum cimport crc32c
from hans.codec.common._fields cimport copy_and_sum
from hans.codec.common._kernels cimport Upcoming, vector
from hans.codec.common._status cimport OK, OUT_OF_MEMORY
from hans.codec.common._tuning cimport tuning_for
from hans.codec.frame._frame cimport HAS_BASE, IS_BYTES, entry_size
from hans.codec.frame._header cimport add_flags, description_bound, put_description, raise_for, text_of
from hans.codec.segment._segment cimport SEGMENT_OVERHEAD
from hans.codec.segment._segment_encoder cimport encode_segment
from hans.core.layout cimport read_bytes
from hans.core.memory cimport BytesBuilder, Scratch, borrow_scratch, is_untouched, populate, return_scratch
from hans.core.pool cimport Outcome, pass_turn, run_parallel, thread_count, wait_for_turn
from hans.core.view cimport TensorView

from hans.codec.frame._header import FRAME_MAGIC
from hans.core.dtypes import UINT8, Kind
from hans.core.errors import MismatchError

cdef enum:
    MIN_UNCACHED = 512 * 1024  # bytes; from here on, the output would not stay in L2 anyway
    GRAIN = 1024  # bytes; segments that hold no whole rows are multiples of this

cdef object FLOAT = Kind.FLOAT, INTEGER = Kind.INTEGER

cdef struct Job:
    Item* items
    Py_ssize_t count, tasks, workers, turn
    uint8_t* scratch
    uint8_t* output
    size_t used
    bint is_fresh, is_uncached

cdef struct Task:  # a segment; a frame without any has one task too, which places its header
    Item* item
    size_t number, offset, size
    uint32_t crc, base_crc
    Writer writer


cdef Cut cut_for(size_t nbytes, coded_as, tuple shape, level, bint always_try_zstd) except *:
    """`coded_as` and `shape` say how to read the bytes. Segments hold whole rows where the level can use that."""
    kind = coded_as.kind
    cdef Cut cut = Cut(nbytes, 1, Hints(
        coded_as.width, coded_as.mantissa_bits, kind is FLOAT, kind is INTEGER, coded_as.big_endian, always_try_zstd, 0
    ), tuning_for(level))
    cdef size_t itemsize = coded_as.itemsize, row = itemsize, unit = GRAIN, count = ceil_div(nbytes, MAX_SEGMENT)
    cdef Py_ssize_t axis = len(shape)
    if not nbytes:
        return cut
    while axis > 1 and row < cut.tuning.min_columns * itemsize:
        axis -= 1
        row *= <size_t>shape[axis]
    if cut.tuning.tries_all and itemsize < row <= MAX_SEGMENT // 4 and row % cut.hints.width == 0:
        assert nbytes % row == 0
        cut.hints.columns, unit, cut.segment_size = row // cut.hints.width, row, row * <size_t>shape[axis - 1]
        if cut.tuning.min_matrix <= cut.segment_size <= MAX_SEGMENT:
            return cut
    if not cut.tuning.tries_all and nbytes >= cut.tuning.min_shared:
        count += count % 2  # an odd segment would leave one of two threads idle
    cut.segment_size = min(ceil_div(ceil_div(nbytes, unit), count), MAX_SEGMENT // unit) * unit
    return cut


cdef inline bint has_base(const Item* item) noexcept nogil:
    return item.base.data or item.base.strided


cdef inline uint8_t* entry_of(const Job* job, const Item* item, size_t number) noexcept nogil:
    return job.output + item.start + item.head_size + number * entry_size(has_base(item))


cdef const uint8_t* read_input(Input input, const Task* task, uint8_t* scratch) noexcept nogil:
    return input.data + task.offset if input.data else read_bytes(input.strided, task.offset, task.size, scratch)


cdef void find_task(Task* task, const Job* job, size_t index) noexcept nogil:
    cdef Py_ssize_t middle, low = 0, high = job.count
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if job.items[middle].first_task <= index else (low, middle)
    task.item, task.number = job.items + low, index - job.items[low].first_task
    task.offset = task.number * task.item.cut.segment_size
    task.size = min(task.item.cut.segment_size, task.item.cut.nbytes - task.offset)


cdef Upcoming source_of(const Job* job, Py_ssize_t index) noexcept nogil:
    cdef Task task
    if index >= job.tasks:
        return Upcoming(0, 0)
    find_task(&task, job, index)
    cdef Input source = task.item.source
    if not source.data and (not source.strided or source.strided.rank):
        return Upcoming(0, 0)
    cdef size_t start = <size_t>(source.data if source.data else source.strided.data) + task.offset
    return Upcoming(start, start + task.size)


cdef int code_segment(void* context, Py_ssize_t _index, Arena* arena) noexcept nogil:
    cdef Task* task = <Task*>context
    cdef uint8_t* base = reserve(arena, task.size) if has_base(task.item) else NULL
    if base:
        task.base_crc = copy_and_sum(read_input(task.item.base, task, base), task.size, base)
    cdef const uint8_t* data = read_input(task.item.source, task, reserve(arena, task.size))
    task.writer.arena, task.writer.tuning, task.writer.failed = arena[0], task.item.cut.tuning, False
    task.crc = encode_segment(&task.writer, data, base, task.size, &task.item.cut.hints)
    return OUT_OF_MEMORY if task.writer.failed else OK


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


cdef int encode_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Task task
    cdef int status = OK
    find_task(&task, job, index)
    task.writer.upcoming = source_of(job, index + job.workers)  # as workers mostly take turns
    if task.size:
        status = run_in_arena(code_segment, &task, 0, job.scratch + <size_t>worker * SCRATCH_SIZE, SCRATCH_SIZE)
    cdef size_t length = task.writer.pieces.size if task.size and not status else 0
    cdef Item* item = task.item

    wait_for_turn(&job.turn, index)
    if not task.number:
        item.start = job.used + item.gap
        job.used = entry_of(job, item, item.count) + 4 - job.output
    cdef uint8_t* to = job.output + job.used
    job.used += length
    item.modes |= task.writer.pieces.modes if length else 0
    item.length = job.used - item.start
    pass_turn(&job.turn)
    if not length:
        return status
    cdef uint32_t[3] entry = [length, task.crc, task.base_crc]
    memcpy(entry_of(job, item, task.number), entry, entry_size(has_base(item)))
    if job.is_fresh:
        populate(to, length)
    if job.is_uncached and not job.is_fresh:
        flatten_past_cache(&task.writer.pieces, to)
    else:
        flatten(&task.writer.pieces, to)
    return OK


cdef int check_base_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    """A base that changed meanwhile was seen in a state that nobody could supply again."""
    cdef Job* job = <Job*>context
    cdef Task task
    find_task(&task, job, index)
    if not (task.size and task.item.base.strided):  # raw bytes are the caller's private copy
        return OK
    cdef const uint8_t* base = read_input(task.item.base, &task, job.scratch + <size_t>worker * SCRATCH_SIZE)
    return crc32c(0, base, task.size) != load_word(entry_of(job, task.item, task.number) + 8, 4)


cdef class FrameWriter:
    """Add tensors, and then write their frames end to end. `bound` is the most room that they can take.

    Bases are read again at the end, to see that they held still, unless `trusts_bases`.
    """

    def __cinit__(self, *, bint trusts_bases=False):
        self.heads, self.owners, self.trusts_bases = bytearray(), [], trusts_bases

    def __dealloc__(self):
        free(self.items)

    def add(
        self, TensorView source not None, coded_as, tuple shape, level, TensorView base=None, *, size_t gap=0,
        bint always_try_zstd=False, size_t segment_size=0
    ):
        """`coded_as` and `shape` say how to read the source's bytes. `gap` bytes are left before the frame.

        `segment_size` overrides the cut, for a segment of a frame that is put together elsewhere.
        """
        assert segment_size <= MAX_SEGMENT
        assert base is None or base.nbytes == source.nbytes
        cdef Cut cut = cut_for(source.nbytes, coded_as, shape, level, always_try_zstd)
        cut.segment_size = segment_size or cut.segment_size
        cdef const Layout* earlier = NULL if base is None else &base.layout
        self.owners.append((source, base))
        self.add_item(
            &cut, Input(NULL, &source.layout), Input(NULL, earlier), gap,
            source.framework == "bytes", source.dtype, source.shape
        )

    cdef int add_bytes(self, const Cut* cut, const uint8_t* data, const uint8_t* base, size_t gap) except -1:
        return self.add_item(cut, Input(data, NULL), Input(base, NULL), gap, True, UINT8, (cut.nbytes,))

    cdef int add_item(
        self, const Cut* cut, Input source, Input base, size_t gap, bint is_bytes, dtype, shape
    ) except -1:
        if self.count == self.capacity:
            self.items = <Item*>resized(self.items, (2 * self.count + 1) * sizeof(Item))
            self.capacity = 2 * self.count + 1
        cdef Item* item = self.items + self.count
        cdef bytes text = text_of(dtype)
        item.cut, item.source, item.base, item.gap = cut[0], source, base, gap
        item.count, item.first_task = ceil_div(cut.nbytes, cut.segment_size), self.tasks
        item.head_start = len(self.heads)
        self.heads += bytes(description_bound(text, shape) + 3)
        cdef uint8_t* head = <uint8_t*><char*>self.heads + item.head_start
        cdef int flags = IS_BYTES * is_bytes | HAS_BASE * has_base(item)
        cdef uint8_t* described = put_description(head, FRAME_MAGIC, flags, dtype, text, shape)
        item.modes, item.described_size = 0, described - head
        item.head_size = put_varint(described, cut.segment_size) - head
        self.bound += gap + item.head_size + item.count * entry_size(has_base(item)) + 4
        self.bound += item.count * SEGMENT_OVERHEAD + cut.nbytes
        self.count, self.tasks = self.count + 1, self.tasks + max(item.count, 1)
        return 0

    def write(self, threads=None):
        cdef BytesBuilder output = BytesBuilder(self.bound)
        return output.finish(self.write_to(output.data, threads))

    def write_into(self, TensorView output not None, threads=None, *, bint is_read_next=False):
        """Returns the bytes used. With `is_read_next`, they are left in the cache however many they are."""
        self.is_read_next = is_read_next
        assert output.writable and output.layout.rank == 0 and output.nbytes >= self.bound
        return self.write_to(output.layout.data, threads)

    def places(self):
        """Each written frame's start, length and header checksum."""
        return [(self.items[i].start, self.items[i].length, self.items[i].checksum) for i in range(self.count)]

    cdef Py_ssize_t write_to(self, uint8_t* output, threads) except -1:
        cdef Outcome outcome
        cdef Item* item
        cdef Py_ssize_t i
        cdef size_t size, workers = thread_count(threads, self.tasks)
        cdef Scratch scratch = borrow_scratch(workers * SCRATCH_SIZE)
        cdef Job job = Job(
            self.items, self.count, self.tasks, workers, 0, scratch.data, output, 0, is_untouched(output, self.bound),
            self.bound >= MIN_UNCACHED and not self.is_read_next
        )
        run_parallel(encode_task, &job, self.tasks, workers, &outcome)
        raise_for(outcome, self.tasks, "the frame")
        if not self.trusts_bases and any(base is not None for _, base in self.owners):
            run_parallel(check_base_task, &job, self.tasks, workers, &outcome)
        return_scratch(scratch)
        if outcome.status:
            raise MismatchError("the base changed while the delta was being made")
        for i in range(self.count):
            item = self.items + i
            memcpy(output + item.start, <char*>self.heads + item.head_start, item.head_size)
            add_flags(output + item.start, item.described_size, item.modes)
            size = entry_of(&job, item, item.count) - (output + item.start)
            item.checksum = crc32c(0, output + item.start, size)
            store_word(output + item.start + size, 4, item.checksum)
        return job.used


def frame_bound(size_t nbytes):
    """The most that a frame of raw bytes can take. The container's format fixes this, so cuts must keep to it."""
    return nbytes + 13 * (nbytes // 24576) + 90


def segment_size_for(size_t nbytes, coded_as, tuple shape, level):
    return cut_for(nbytes, coded_as, shape, level, False).segment_size


def frame_header(TensorView source not None, int modes, size_t segment_size, bytes directory):
    """For segments that were coded elsewhere, without a base. `directory` has their lengths and checksums."""
    cdef bytes text = text_of(source.dtype)
    cdef bytearray room = bytearray(description_bound(text, source.shape) + 3)
    cdef uint8_t* start = <uint8_t*><char*>room
    cdef int flags = IS_BYTES * (source.framework == "bytes") | modes
    cdef uint8_t* end = put_description(start, FRAME_MAGIC, flags, source.dtype, text, source.shape)
    cdef bytes head = (<char*>start)[:put_varint(end, segment_size) - start] + directory
    return head + int(crc32c(0, head, len(head))).to_bytes(4, "little")


def encode_frame(TensorView source, coded_as, tuple shape, level, TensorView base=None, threads=None):
    """A batch of one."""
    writer = FrameWriter()
    writer.add(source, coded_as, shape, level, base)
    return writer.write(threads)
