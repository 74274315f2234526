"""The one reader of frames: any byte ranges of their content, decoded on the pool."""

from libc.stdint cimport int64_t
from libc.stdlib cimport free, qsort
from libc.string cimport memcpy

from hans.codec.common._arena cimport SCRATCH_SIZE, Arena, reserve, run_in_arena
from hans.codec.common._buffers cimport Reader, ceil_div, resized
from hans.codec.common._checksum cimport crc32c
from hans.codec.common._status cimport WRONG_BASE
from hans.codec.entropy._stream cimport HAS_TIERS
from hans.codec.frame._frame cimport HAS_BASE, read_frame
from hans.codec.frame._header cimport raise_for
from hans.codec.segment._product cimport dot_segment
from hans.codec.segment._segment_decoder cimport decode_segment
from hans.core.layout cimport read_bytes, write_bytes
from hans.core.memory cimport BytesBuilder, Scratch, borrow_scratch, is_untouched, populate, return_scratch
from hans.core.pool cimport run_parallel, thread_count
from hans.core.view cimport view_of

from hans.core.errors import CorruptDataError, MismatchError

cdef struct Use:  # of a segment, by a range
    Py_ssize_t segment
    const Range* range

cdef struct Job:
    const Segment* segments
    const Use* uses  # by segment
    const Py_ssize_t* firsts  # each task's first use, and then their end
    const Layout* base
    size_t base_start
    uint8_t* scratch

cdef struct DotJob:
    const Segment* segments
    const Dot* dot
    float* sums


cdef inline Reader reader_of(const Segment* segment) noexcept nogil:
    return Reader(segment.stored, segment.stored + segment.length, segment.readable_end, True, 0, segment.flags)


cdef int dot_task(void* context, Py_ssize_t index, Arena* arena) noexcept nogil:
    cdef const DotJob* job = <DotJob*>context
    cdef const Segment* segment = job.segments + index
    cdef Reader reader = reader_of(segment)
    return not dot_segment(&reader, arena, segment.start, segment.size, job.dot, job.sums)


cdef int decode_uses(void* context, Py_ssize_t task, Arena* arena) noexcept nogil:
    """Decode a segment once, in place if its first range takes it whole, and give each range its part."""
    cdef const Job* job = <Job*>context
    cdef const Segment* segment = job.segments + job.uses[job.firsts[task]].segment
    cdef const Range* wanted = job.uses[job.firsts[task]].range
    cdef size_t start, stop, size = segment.size
    cdef Reader reader = reader_of(segment)
    cdef const uint8_t* base = NULL
    cdef uint8_t* data = reserve(arena, size)
    cdef Py_ssize_t use
    if segment.flags & HAS_BASE:
        base = read_bytes(job.base, segment.start - job.base_start, size, reserve(arena, size))
        if crc32c(0, base, size) != segment.base_crc:
            return WRONG_BASE
    cdef bint in_place = wanted.data and wanted.start <= segment.start <= wanted.start + wanted.size - size
    if in_place and size <= wanted.size:
        data = wanted.data + (segment.start - wanted.start)
        if wanted.is_fresh:
            populate(data, size)
    cdef int status = decode_segment(&reader, arena, base, data, size, segment.crc)
    if status:
        return reader.cause or status
    for use in range(job.firsts[task], job.firsts[task + 1]):
        wanted = job.uses[use].range
        start, stop = max(wanted.start, segment.start), min(wanted.start + wanted.size, segment.start + size)
        if wanted.data == NULL:
            write_bytes(
                wanted.strided, wanted.offset + start - wanted.start, stop - start, data + (start - segment.start)
            )
        elif wanted.data + (start - wanted.start) != data:
            memcpy(wanted.data + (start - wanted.start), data + (start - segment.start), stop - start)
    return 0


cdef int decode_task(void* context, Py_ssize_t task, int worker) noexcept nogil:
    cdef uint8_t* scratch = (<Job*>context).scratch + <size_t>worker * SCRATCH_SIZE
    return run_in_arena(decode_uses, context, task, scratch, SCRATCH_SIZE)


cdef int by_segment(const void* a, const void* b) noexcept nogil:
    return ((<Use*>a).segment > (<Use*>b).segment) - ((<Use*>a).segment < (<Use*>b).segment)


cdef Range range_in(TensorView target, size_t start, size_t offset, size_t size) except *:
    assert target.writable
    cdef Range wanted = Range(start, size, NULL, &target.layout, offset, False)
    if not target.layout.rank:
        wanted.data = target.layout.data + offset
    return wanted


cdef class FrameSet:
    """Frames that hold consecutive pieces of one content, the first from `position` on.

    It holds the segments from `start` to `stop`, and a base must be given for just those bytes.
    Threads may share it once nothing more is added.
    """

    def __cinit__(self, Py_ssize_t position=0):
        self.start = self.stop = self.position = position
        self.frames, self.stored = [], []

    def __dealloc__(self):
        free(self.segments)

    @staticmethod
    def of(stored, what):
        """Of one whole frame."""
        frames = FrameSet()
        frames.add(stored, what)
        return frames

    def add(self, stored, what):
        """Add a whole frame, which is kept and not copied. Returns its header."""
        cdef TensorView view = view_of(stored, "the frame")
        assert view.layout.rank == 0
        cdef const uint8_t* data = view.layout.data
        cdef Frame frame = read_frame(data, view.nbytes, what)
        frame.check_length(view.nbytes)
        self.stored.append(view)
        self.add_segments(frame, 0, frame.count, data + frame.entries[0].start, data + view.nbytes)
        return frame

    def add_part(self, Frame frame not None, Py_ssize_t start, Py_ssize_t stop, fetch):
        """Add just the segments that hold these bytes of a frame. `fetch(offset, size)` gives stored bytes."""
        assert 0 <= start <= stop <= frame.nbytes
        cdef Py_ssize_t first = start // frame.segment_size, end = ceil_div(stop, frame.segment_size)
        cdef Py_ssize_t size = frame.entries[end].start - frame.entries[first].start
        cdef TensorView view = view_of(fetch(frame.entries[first].start, size), "the segments")
        assert view.layout.rank == 0
        if view.nbytes < size:
            raise CorruptDataError(f"{frame.what} is truncated")
        self.stored.append(view)
        self.add_segments(frame, first, end, view.layout.data, view.layout.data + view.nbytes)

    cpdef skip(self, Py_ssize_t size):
        """Leave a gap, which no range may touch."""
        self.position += size

    cdef int add_segments(
        self, Frame frame, Py_ssize_t first, Py_ssize_t end, const uint8_t* stored, const uint8_t* readable_end
    ) except -1:
        cdef Py_ssize_t i, offset, length
        if self.count + end - first > self.capacity:
            self.segments = <Segment*>resized(self.segments, (2 * self.count + end - first) * sizeof(Segment))
            self.capacity = 2 * self.count + end - first
        for i in range(first, end):
            offset, length = i * frame.segment_size, frame.entries[i + 1].start - frame.entries[i].start
            self.segments[self.count] = Segment(
                self.position + offset, min(frame.segment_size, frame.nbytes - offset), stored, readable_end, length,
                frame.entries[i].crc, frame.entries[i].base_crc, frame.flags, len(self.frames), i
            )
            self.start, self.stop = self.segments[0].start, self.position + offset + self.segments[self.count].size
            self.count, stored = self.count + 1, stored + length
        if frame.flags & HAS_BASE:
            self.needing_base = frame
        self.has_tiers |= frame.flags & HAS_TIERS != 0
        self.frames.append(frame)
        self.position += frame.nbytes
        self.largest_segment = max(self.largest_segment, frame.segment_size)
        return 0

    cdef Py_ssize_t find(self, size_t position) noexcept nogil:
        """The last segment that starts at or before `position`."""
        cdef Py_ssize_t middle, low = 0, high = self.count
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self.segments[middle].start <= position else (low, middle)
        return low

    def around(self, Py_ssize_t position):
        """The start and the stop of the segment that holds this byte."""
        assert self.start <= position < self.stop
        cdef const Segment* segment = self.segments + self.find(position)
        return segment.start, segment.start + segment.size

    def read_into(self, Py_ssize_t start, TensorView target not None, TensorView base=None, threads=None):
        """Fill `target` with the bytes from `start` on."""
        cdef Range wanted = range_in(target, start, 0, target.nbytes)
        self.read(&wanted, 1, base, threads)

    def read_all(self, TensorView base=None, threads=None):
        cdef BytesBuilder result = BytesBuilder(self.stop - self.start)
        cdef Range wanted = Range(self.start, self.stop - self.start, result.data, NULL, 0, False)
        self.read(&wanted, 1, base, threads)
        return result.finish(wanted.size)

    def read_batch(self, starts, targets, TensorView base=None, threads=None):
        """Fill each of a list of targets from its start, or each of the equal parts of one. Ranges may overlap."""
        cdef Py_ssize_t i, count = len(starts)
        cdef Scratch memory = Scratch(count * sizeof(Range))
        cdef Range* ranges = <Range*>memory.data
        cdef size_t size = 0 if isinstance(targets, list) else targets.nbytes // max(count, 1)
        for i in range(count):
            if isinstance(targets, list):
                ranges[i] = range_in(<TensorView?>targets[i], starts[i], 0, targets[i].nbytes)
            else:
                ranges[i] = range_in(<TensorView?>targets, starts[i], i * size, size)
        self.read(ranges, count, base, threads)

    cdef int read(self, Range* ranges, Py_ssize_t count, TensorView base, threads) except -1:
        cdef Py_ssize_t i, segment, used = 0, tasks = 0
        cdef size_t reached
        cdef bint is_sorted = True
        if self.needing_base is not None and (base is None or base.nbytes != self.stop - self.start):
            what = self.needing_base.what
            if base is None:
                raise MismatchError(f"{what} was compressed against a base: pass it as base=")
            raise MismatchError(f"base has {base.nbytes} bytes, and {what} needs one of {self.stop - self.start}")
        for i in range(count):
            if ranges[i].size:
                if not self.start <= ranges[i].start < self.stop or ranges[i].size > self.stop - ranges[i].start:
                    raise IndexError(f"no frame holds the {ranges[i].size} bytes from {ranges[i].start} on")
                used += self.find(ranges[i].start + ranges[i].size - 1) - self.find(ranges[i].start) + 1
                ranges[i].is_fresh = ranges[i].data and is_untouched(ranges[i].data, ranges[i].size)
        cdef Scratch lists = Scratch((used + 1) * (sizeof(Use) + sizeof(Py_ssize_t)))
        cdef Use* uses = <Use*>lists.data
        cdef Py_ssize_t* firsts = <Py_ssize_t*>(uses + used)
        used = 0
        for i in range(count):
            reached, segment = ranges[i].start, self.find(ranges[i].start)
            is_sorted &= not used or uses[used - 1].segment <= segment
            while reached < ranges[i].start + ranges[i].size:
                if segment == self.count or reached - self.segments[segment].start >= self.segments[segment].size:
                    raise IndexError(f"no segment holds byte {reached}")
                uses[used] = Use(segment, ranges + i)
                reached = self.segments[segment].start + self.segments[segment].size
                used, segment = used + 1, segment + 1
        if not is_sorted:
            qsort(uses, used, sizeof(Use), by_segment)
        for i in range(used):
            firsts[tasks] = i
            tasks += not i or uses[i].segment != uses[i - 1].segment
        firsts[tasks] = used

        cdef Outcome outcome
        cdef int workers = thread_count(threads, tasks)
        cdef Scratch scratch = borrow_scratch(<size_t>workers * SCRATCH_SIZE)
        cdef const Layout* base_layout = NULL if base is None else &base.layout
        cdef Job job = Job(self.segments, uses, firsts, base_layout, self.start, scratch.data)
        run_parallel(decode_task, &job, tasks, workers, &outcome)
        return_scratch(scratch)
        return self.check(Outcome(outcome.status, uses[firsts[outcome.index]].segment)) if outcome.status else 0

    cdef int decode_one(self, Py_ssize_t index, uint8_t* to, uint8_t* scratch) noexcept nogil:
        cdef Range wanted = Range(self.segments[index].start, self.segments[index].size, to, NULL, 0, False)
        cdef Use use = Use(index, &wanted)
        cdef Py_ssize_t[2] firsts = [0, 1]
        cdef Job job = Job(self.segments, &use, &firsts[0], NULL, 0, scratch)
        return decode_task(&job, 0, 0)

    cdef bint dot_one(self, Py_ssize_t index, const Dot* dot, float* sums, uint8_t* scratch) noexcept nogil:
        cdef DotJob job = DotJob(self.segments, dot, sums)
        return not run_in_arena(dot_task, &job, index, scratch, SCRATCH_SIZE)

    cdef int check(self, Outcome outcome) except -1:
        """For an outcome whose index is a segment's."""
        if not outcome.status:
            return 0
        cdef Frame frame = self.frames[self.segments[outcome.index].frame]
        return raise_for(Outcome(outcome.status, self.segments[outcome.index].number), frame.count, frame.what)

    def table(self):
        """For a decoder elsewhere: each segment's frame, flags, address, length, start, size and checksum.

        Each is an int64.
        """
        cdef bytearray table = bytearray(7 * sizeof(int64_t) * self.count)
        cdef int64_t* row = <int64_t*><char*>table
        cdef Segment segment
        for segment in self.segments[:self.count]:
            row[0], row[1], row[2], row[3] = segment.frame, segment.flags, <size_t>segment.stored, segment.length
            row[4], row[5], row[6] = segment.start, segment.size, segment.crc
            row += 7
        return table
