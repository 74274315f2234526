"""Reads a frame's header, and decodes any run of its segments on the pool."""

from libc.stdint cimport uint8_t, uint32_t, uint64_t

from hans.codec._buffers cimport MAX_SEGMENT, SCRATCH_SIZE, Arena, Reader, ceil_div, load_word, reserve, take
from hans.codec._buffers cimport take_varint, take_word
from hans.codec._checksum cimport crc32c
from hans.codec._frame cimport HAS_BASE, IS_BYTES, entry_size
from hans.codec._header cimport Description, raise_for
from hans.codec._segment cimport SEGMENT_OVERHEAD, WRONG_BASE
from hans.codec._segment_decoder cimport decode_segment
from hans.core.layout cimport Layout, contiguous_layout, place_for, read_bytes, write_bytes
from hans.core.memory cimport BytesBuilder, Scratch, borrow_scratch, is_untouched, populate, return_scratch
from hans.core.pool cimport Outcome, run_parallel, thread_count
from hans.core.view cimport TensorView

from hans.codec._header import FRAME_MAGIC
from hans.core.errors import CorruptDataError, MismatchError

cdef struct Job:
    const Segment* segments
    const Layout* payload
    const Layout* target
    const Layout* base
    size_t payload_start, segment_size
    uint8_t* scratch
    bint is_fresh


cdef int decode_task(void* context, Py_ssize_t index, int seat) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Arena arena = Arena(job.scratch + <size_t>seat * SCRATCH_SIZE)
    cdef size_t offset = index * job.segment_size, size = min(job.segment_size, job.target.nbytes - offset)
    cdef const uint8_t* start = job.payload.data + (job.segments[index].start - job.payload_start)
    cdef size_t length = job.segments[index + 1].start - job.segments[index].start
    cdef Reader reader = Reader(start, start + length, job.payload.data + job.payload.nbytes, True, 0)
    cdef const uint8_t* base = NULL
    if job.base:
        base = read_bytes(job.base, offset, size, reserve(&arena, size))
        if crc32c(0, base, size) != job.segments[index].base_crc:
            return WRONG_BASE
    cdef uint8_t* data = place_for(job.target, offset, reserve(&arena, size))
    if job.is_fresh:
        populate(data, size)
    cdef int status = decode_segment(&reader, &arena, base, data, size, job.segments[index].crc)
    if not status:
        write_bytes(job.target, offset, size, data)
    return reader.cause or status


cdef class Frame(Description):
    """A verified header, read from the start of a contiguous buffer. `what` names it in errors."""

    def __cinit__(self, TensorView view not None, str what):
        assert view.layout.rank == 0
        cdef const uint8_t* start = view.layout.data
        cdef Reader reader = Reader(start, start + view.nbytes, start + view.nbytes, True, 0)
        self.what = what
        self.read(&reader, FRAME_MAGIC, what, IS_BYTES | HAS_BASE)
        cdef uint64_t segment_size = take_varint(&reader), length
        cdef size_t i, entry = entry_size(self.flags & HAS_BASE)
        self.count = ceil_div(self.nbytes, segment_size) if 0 < segment_size <= MAX_SEGMENT else 0
        cdef const uint8_t* directory = take(&reader, min(self.count, view.nbytes) * entry)
        cdef uint32_t expected = take_word(&reader, 4)
        if not (
            reader.ok and 0 < segment_size <= MAX_SEGMENT and self.count <= view.nbytes
            and expected == crc32c(0, start, reader.next - start - 4)
        ):
            raise CorruptDataError(f"{what} is truncated, or its list of segments is damaged")
        self.segment_size, self.checksum = segment_size, expected
        self.index = Scratch((self.count + 1) * sizeof(Segment))
        self.segments = <Segment*>self.index.data
        self.segments[0].start = reader.next - start
        for i in range(<size_t>self.count):
            length = load_word(directory + i * entry, 4)
            if not SEGMENT_OVERHEAD < length <= segment_size + SEGMENT_OVERHEAD:
                raise CorruptDataError(f"{what} gives segment {i + 1} the impossible length {length}")
            self.segments[i].crc = load_word(directory + i * entry + 4, 4)
            self.segments[i].base_crc = load_word(directory + (i + 1) * entry - 4, 4)
            self.segments[i + 1].start = self.segments[i].start + length

    @property
    def is_bytes(self):
        return bool(self.flags & IS_BYTES)

    @property
    def has_base(self):
        return bool(self.flags & HAS_BASE)

    def start_of(self, Py_ssize_t segment):
        """Where a segment starts in the frame. Segment `count` starts at its end."""
        assert 0 <= segment <= self.count
        return self.segments[segment].start

    def check_length(self, size_t length):
        cdef size_t expected = self.segments[self.count].start
        if length < expected:
            raise CorruptDataError(f"{self.what} is truncated: it has {length} of its {expected} bytes")
        if length > expected:
            raise CorruptDataError(f"{self.what} is followed by {length - expected} bytes that are not its own")

    def decode(
        self, TensorView payload not None, size_t payload_start, Py_ssize_t first, TensorView target not None,
        TensorView base, threads
    ):
        """Fill `target` with whole segments, from `first` on. `base` is the matching part of the base.

        `payload` holds the frame's bytes from `payload_start` on, at least to the end of those segments.
        """
        assert target.writable
        self.decode_into(payload, payload_start, first, &target.layout, base, threads)

    def decode_bytes(self, TensorView frame not None, TensorView base, threads):
        cdef BytesBuilder result = BytesBuilder(self.nbytes)
        cdef Layout target = contiguous_layout(result.data, self.nbytes)
        self.decode_into(frame, 0, 0, &target, base, threads)
        return result.finish(self.nbytes)

    cdef int decode_one(self, const Layout* whole, Py_ssize_t segment, uint8_t* to, uint8_t* scratch) noexcept nogil:
        cdef Layout target = contiguous_layout(to, min(self.segment_size, self.nbytes - segment * self.segment_size))
        cdef Job job = Job(self.segments + segment, whole, &target, NULL, 0, self.segment_size, scratch, False)
        return decode_task(&job, 0, 0)

    cdef int decode_into(
        self, TensorView payload, size_t payload_start, Py_ssize_t first, const Layout* target,
        TensorView base, threads
    ) except -1:
        cdef Outcome outcome
        cdef Py_ssize_t count = ceil_div(target.nbytes, self.segment_size), end = first + count
        assert 0 <= first <= end <= self.count and payload.layout.rank == 0
        assert first * self.segment_size + target.nbytes == min(end * self.segment_size, self.nbytes)
        assert payload_start <= self.segments[first].start
        assert self.segments[end].start <= payload_start + payload.nbytes
        if not self.flags & HAS_BASE:
            base = None
        elif base is None:
            raise MismatchError(f"{self.what} was compressed against a base: pass it as base=")
        elif base.nbytes != target.nbytes:
            raise MismatchError(f"base has {base.nbytes} bytes, and {self.what} needs one of {target.nbytes}")
        cdef int seats = thread_count(threads, count)
        cdef Scratch scratch = borrow_scratch(<size_t>seats * SCRATCH_SIZE)
        cdef Job job = Job(
            self.segments + first, &payload.layout, target, NULL, payload_start, self.segment_size, scratch.data,
            target.rank == 0 and is_untouched(target.data, target.nbytes)
        )
        if base is not None:
            job.base = &base.layout
        run_parallel(decode_task, &job, count, seats, &outcome)
        return_scratch(scratch)
        outcome.index += first
        return raise_for(outcome, self.count, self.what)
