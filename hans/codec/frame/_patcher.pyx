"""Turns tensors that are the bases of frames into those frames' contents, in place."""

from libc.stdint cimport uint8_t
from libc.string cimport memcpy

from hans.codec.common._arena cimport SCRATCH_SIZE, Arena, reserve, run_in_arena
from hans.codec.common._buffers cimport Reader
from hans.codec.common._checksum cimport crc32c
from hans.codec.common._status cimport OK
from hans.codec.frame._frame cimport Frame
from hans.codec.frame._frame_set cimport FrameSet, Segment
from hans.codec.segment._segment cimport CHANGES, is_unchanged
from hans.codec.segment._segment_decoder cimport decode_segment
from hans.core.layout cimport Layout, read_bytes, write_bytes
from hans.core.memory cimport Scratch, borrow_scratch, return_scratch
from hans.core.pool cimport Outcome, Task, run_parallel, thread_count
from hans.core.view cimport TensorView

cdef enum State:
    BEFORE = 0
    AFTER = 1
    NEITHER = 2

cdef struct Target:
    const Layout* layout
    size_t segment_size

cdef struct Job:
    const Segment* segments
    const Target* targets
    uint8_t* scratch
    uint8_t* states


cdef uint8_t* bytes_of(const Job* job, const Segment* segment, uint8_t* scratch) noexcept nogil:
    cdef const Target* target = job.targets + segment.frame
    return <uint8_t*>read_bytes(target.layout, segment.number * target.segment_size, segment.size, scratch)


cdef int compare_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const Segment* segment = job.segments + index
    crc = crc32c(0, bytes_of(job, segment, job.scratch + <size_t>worker * SCRATCH_SIZE), segment.size)
    job.states[index] = BEFORE if crc == segment.base_crc else AFTER if crc == segment.crc else NEITHER
    return OK


cdef int patch_segment(void* context, Py_ssize_t index, Arena* arena) noexcept nogil:
    cdef const Job* job = <Job*>context
    cdef const Segment* segment = job.segments + index
    cdef const Target* target = job.targets + segment.frame
    cdef Reader reader = Reader(
        segment.stored, segment.stored + segment.length, segment.readable_end, True, 0, segment.flags
    )
    if is_unchanged(segment.stored, segment.length):
        return OK
    cdef uint8_t* data = bytes_of(job, segment, reserve(arena, segment.size))
    cdef uint8_t* base = data
    if segment.stored[0] & 7 != CHANGES:
        base = <uint8_t*>memcpy(reserve(arena, segment.size), data, segment.size)
    cdef int status = decode_segment(&reader, arena, base, data, segment.size, segment.crc)
    if status:
        return reader.cause or status
    write_bytes(target.layout, segment.number * target.segment_size, segment.size, data)
    return OK


cdef int patch_task(void* context, Py_ssize_t index, int worker) noexcept nogil:
    cdef uint8_t* scratch = (<Job*>context).scratch + <size_t>worker * SCRATCH_SIZE
    return run_in_arena(patch_segment, context, index, scratch, SCRATCH_SIZE)


cdef class Patcher:
    """Add each frame with its tensor. Tensors that change must not overlap any other."""

    cdef FrameSet frames
    cdef list views

    def __cinit__(self):
        self.frames, self.views = FrameSet(), []

    def add(self, stored, what, TensorView target not None):
        frame = self.frames.add(stored, what)
        assert frame.has_base and frame.nbytes == target.nbytes
        self.views.append(target)

    def survey(self, threads=None):
        """The numbers of the frames whose tensors are, in some segment, their content already; and neither."""
        cdef bytearray states = bytearray(self.frames.count)
        cdef Py_ssize_t i
        self.run(compare_task, states, threads)
        found = set(), set()
        for i in range(self.frames.count):
            if states[i] != BEFORE:
                found[states[i] == NEITHER].add(self.frames.segments[i].frame)
        return found

    def changing(self):
        """The numbers of the frames that would change their tensors."""
        cdef const Segment* segments = self.frames.segments
        cdef Py_ssize_t i
        return {
            segments[i].frame for i in range(self.frames.count)
            if not is_unchanged(segments[i].stored, segments[i].length)
        }

    def apply(self, threads=None):
        """Only after a survey that found nothing."""
        for number in self.changing():
            assert self.views[number].writable
        self.run(patch_task, NULL, threads)

    cdef int run(self, Task task, uint8_t* states, threads) except -1:
        cdef Outcome outcome
        cdef Py_ssize_t i
        cdef int workers = thread_count(threads, self.frames.count)
        cdef Scratch memory = Scratch(len(self.views) * sizeof(Target))
        cdef Scratch scratch = borrow_scratch(<size_t>workers * SCRATCH_SIZE)
        cdef Target* targets = <Target*>memory.data
        for i in range(len(self.views)):
            targets[i] = Target(&(<TensorView>self.views[i]).layout, (<Frame>self.frames.frames[i]).segment_size)
        cdef Job job = Job(self.frames.segments, targets, scratch.data, states)
        run_parallel(task, &job, self.frames.count, workers, &outcome)
        return_scratch(scratch)
        return self.frames.check(outcome)
