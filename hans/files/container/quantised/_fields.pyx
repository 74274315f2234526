"""The payload of a record of blocks: a head, and a frame for each of their fields."""

from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

from hans.codec cimport Cut, Frame, FrameSet, FrameWriter, Range, crc32c, cut_for, read_frame
from hans.core.memory cimport Scratch, borrow_scratch, return_scratch
from hans.core.view cimport TensorView

from hans.codec import simd
from hans.core.dtypes import BY_NAME, UINT8
from hans.core.errors import CorruptDataError, MismatchError
from hans.files.container.records import unknown


cdef extern from "conversion.h" nogil:
    enum:
        LAYOUTS, FIELDS, M, QUANTS, F32, F16, BF16

    ctypedef struct BlockLayout:
        int type, size, values
        const char* name

    ctypedef struct Conversion:
        const BlockLayout* layout
        uint8_t* blocks
        uint8_t* fields[5]
        size_t count
        const uint8_t* weights
        int weights_type
        bint is_joining

    const BlockLayout* layouts
    const BlockLayout* layout_of(int type)
    size_t size_of(int type, size_t values)
    int field_size(const BlockLayout* layout, int field)
    void convert_blocks(const Conversion* job, bint has_vectors)
    size_t count_repeats(const BlockLayout* layout, const uint8_t* blocks, size_t count)

cdef packed struct Head:
    uint8_t type, weights_type
    uint32_t crc, weights_crc

cdef enum:
    NO_WEIGHTS = 255

cdef object HALF = BY_NAME["float16"], HALF_MISS = BY_NAME["uint16"]

# By name: GGUF's number for the type, and the values and the bytes in a block.
TYPES = {"F32": (F32, 1, 4), "F16": (F16, 1, 2), "BF16": (BF16, 1, 2)} | {
    layouts[i].name.decode(): (layouts[i].type, layouts[i].values, layouts[i].size) for i in range(LAYOUTS)
}


cdef size_t weights_size(const Conversion* job) noexcept nogil:
    return size_of(job.weights_type, job.count * job.layout.values)


cdef Scratch prepare(Conversion* job, const Head* head, TensorView blocks, read_weights):
    """Returns the memory of the weights, which it reads, and of the fields."""
    job.layout, job.weights_type, job.blocks = layout_of(head.type), head.weights_type, blocks.layout.data
    job.count = blocks.nbytes // job.layout.size
    cdef size_t used = weights_size(job)
    cdef Scratch memory = borrow_scratch(used + 2 * blocks.nbytes)  # no type's fields take more
    cdef int field
    job.weights = memory.data if used else NULL
    if used:
        read_weights(memoryview(memory)[:used])
    for field in range(FIELDS):
        job.fields[field] = memory.data + used
        used += job.count * field_size(job.layout, field)
    return memory


def repeats_in(label, TensorView blocks):
    cdef const BlockLayout* layout = layout_of(TYPES[label][0])
    cdef size_t repeats
    with nogil:
        repeats = count_repeats(layout, blocks.layout.data, blocks.nbytes // layout.size)
    return repeats


def split(label, TensorView blocks, size_t row, weights_label, read_weights, level, TensorView room):
    """Writes a payload, and returns its length and its record's content.

    `row` is in blocks. With a `weights_label`, `read_weights(buffer)` gives what the blocks are predicted from.
    """
    cdef Head head = Head(TYPES[label][0], TYPES[weights_label][0] if weights_label else NO_WEIGHTS, 0, 0)
    assert layout_of(head.type) and blocks.nbytes % (row * layout_of(head.type).size) == 0
    cdef Conversion job
    cdef Scratch memory = prepare(&job, &head, blocks, read_weights)
    assert (job.weights != NULL) == bool(weights_label)
    cdef FrameWriter writer = FrameWriter()
    cdef bint has_vectors = simd.current() != "portable"
    cdef Cut cut
    cdef int field
    cdef size_t size
    with nogil:
        job.is_joining = False
        convert_blocks(&job, has_vectors)
        head.crc, head.weights_crc = crc32c(0, job.blocks, blocks.nbytes), crc32c(0, memory.data, weights_size(&job))
    for field in range(FIELDS):
        size = job.count * field_size(job.layout, field)
        if not size:
            continue
        if field > M:
            cut = cut_for(size, UINT8, (), level, False)
        else:
            cut = cut_for(size, HALF_MISS if job.weights else HALF, (job.count // row, row), level, False)
        writer.add_bytes(&cut, job.fields[field], NULL, 0 if field else sizeof(Head))
    size = writer.write_into(room, 1)
    return_scratch(memory)
    memcpy(room.layout.data, &head, sizeof(Head))
    return size, crc32c(0, room.layout.data, sizeof(Head))


cdef Head read_head(record, TensorView payload) except *:
    cdef Head head
    if payload.nbytes < sizeof(Head) or crc32c(0, payload.layout.data, sizeof(Head)) != record.content:
        raise CorruptDataError(f"{record} is damaged before its fields")
    memcpy(&head, payload.layout.data, sizeof(Head))
    cdef const BlockLayout* layout = layout_of(head.type)
    cdef bint has_weights = head.weights_type != NO_WEIGHTS
    if not layout:
        raise unknown(str(record), f"blocks of the unknown type {head.type}")
    if has_weights and not size_of(head.weights_type, 256):
        raise unknown(str(record), f"weights of the unknown type {head.weights_type}")
    if (
        record.size % layout.size or has_weights != bool(record.note)
        or has_weights and not size_of(head.weights_type, record.size // layout.size * layout.values)
    ):
        raise CorruptDataError(f"{record} has blocks that do not fit it")
    return head


cdef int read_fields(const Conversion* job, record, const uint8_t* at, const uint8_t* end) except -1:
    cdef FrameSet frames = FrameSet()
    cdef Frame frame
    cdef int field
    cdef size_t size
    for field in range(FIELDS):
        size = job.count * field_size(job.layout, field)
        if size:
            frame = read_frame(at, end - at, record)
            if field == QUANTS or frame.entries[frame.count].start > <size_t>(end - at):
                frame.check_length(end - at)
            if frame.nbytes != size or frame.has_base:
                raise CorruptDataError(f"{record} has a field that does not fit its blocks")
            frames.add_segments(frame, 0, frame.count, at + frame.entries[0].start, end)
            at += frame.entries[frame.count].start
    cdef Range whole = Range(0, frames.stop, job.fields[0], NULL, 0, False)
    return frames.read(&whole, 1, None, 1)


def join(record, TensorView payload, read_weights, TensorView blocks):
    """Restores all of a record's blocks."""
    assert blocks.writable and blocks.layout.rank == 0 and blocks.nbytes == record.size
    cdef Head head = read_head(record, payload)
    cdef Conversion job
    cdef Scratch memory = prepare(&job, &head, blocks, read_weights)
    read_fields(&job, record, payload.layout.data + sizeof(Head), payload.layout.data + payload.nbytes)
    cdef bint has_vectors = simd.current() != "portable", has_right_base, is_intact
    with nogil:
        job.is_joining = True
        has_right_base = crc32c(0, memory.data, weights_size(&job)) == head.weights_crc
        if has_right_base:
            convert_blocks(&job, has_vectors)
        is_intact = has_right_base and crc32c(0, job.blocks, blocks.nbytes) == head.crc
    return_scratch(memory)
    if job.weights and not has_right_base:
        raise MismatchError(f"base is not the one that {record} was compressed against: its weights differ")
    if not is_intact:
        raise CorruptDataError(f"{record} is damaged: its blocks fail their checksum")
