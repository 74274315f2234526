"""Records, written and read in runs: a run of small ones is one call of the codec."""

cimport cython
from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hans.codec cimport Cut, Frame, FrameSet, FrameWriter, Range, crc32c, cut_for, read_frame
from hans.core.memory cimport Scratch
from hans.core.view cimport TensorView, view_of

from hans.codec import frame_bound
from hans.core.errors import CorruptDataError
from hans.core.limits import MAX_INDEX
from hans.files.container import loans, records

cdef packed struct Header:  # records.HEADER; the note follows it
    uint8_t kind
    uint16_t note_size
    uint32_t payload_size, size, content, checksum

cdef enum:
    READ_AHEAD = 64 << 10  # bytes; after a short record, the next headers are fetched together
    SHORT = 8 << 10

cdef int FRAME = records.Kind.FRAME, COPY = records.Kind.COPY, INDEX = records.Kind.INDEX
cdef int BLOCKS = records.Kind.BLOCKS, HAS_BLOCKS = records.HAS_BLOCKS
cdef int HAS_COPIES = records.HAS_COPIES, HAS_BASE = records.HAS_BASE
cdef int REPEAT = records.Kind.REPEAT, HAS_LENDERS = records.HAS_LENDERS
cdef size_t MAX_PIECE = records.MAX_PIECE, CHUNK = loans.CHUNK


cdef uint32_t seal(const uint8_t* header, size_t note_size, uint64_t offset) noexcept:
    cdef uint32_t crc = crc32c(crc32c(0, header, sizeof(Header) - 4), header + sizeof(Header), note_size)
    return crc32c(crc, <uint8_t*>&offset, 8)


cdef void put_header(uint8_t* to, Header header, const char* note, uint64_t offset) noexcept:
    memcpy(to, &header, sizeof(Header))
    memcpy(to + sizeof(Header), note, header.note_size)
    (<Header*>to).checksum = seal(to, header.note_size, offset)


def record_header(uint8_t kind, bytes note, uint32_t payload_size, uint64_t offset, uint32_t size, uint32_t content):
    cdef bytearray header = bytearray(sizeof(Header) + len(note))
    put_header(header, Header(kind, len(note), payload_size, size, content, 0), note, offset)
    return bytes(header)


def write_frames(list pieces, TensorView data, TensorView earlier, TensorView room, level):
    """The records of consecutive pieces, end to end. `earlier` holds their bases, laid out like `data`.

    Returns each one's size, length and content, as the index lists them.
    """
    cdef FrameWriter writer = FrameWriter()
    cdef list notes = [piece.note for piece in pieces], entries = []
    cdef size_t i, done = 0
    cdef bytes note
    cdef Cut cut
    cdef tuple kind, previous = ()
    for piece, note in zip(pieces, notes):
        size, dtype, shape, is_quantised = kind = piece.size, piece.dtype, piece.shape, piece.is_quantised
        if kind != previous:  # short tensors often come in rows of one kind
            cut = cut_for(size, dtype, shape, "small" if is_quantised and level == "fast" else level, is_quantised)
            previous = kind
        assert done + cut.nbytes <= data.nbytes and (not note or earlier is not None and earlier.nbytes == data.nbytes)
        writer.add_bytes(
            &cut, data.layout.data + done, earlier.layout.data + done if note else NULL, sizeof(Header) + len(note)
        )
        done += cut.nbytes
    writer.write_into(room, 1)
    for i, note in enumerate(notes):
        item = writer.items + i
        header = Header(FRAME, len(note), item.length, item.cut.nbytes, item.checksum, 0)
        put_header(room.layout.data + item.start - item.gap, header, note, pieces[i].offset)
        entries.append((item.cut.nbytes, item.gap + item.length, item.checksum))
    return entries


@cython.no_gc
cdef class Record:
    """A verified header. `offset` and `size` are in the original, and the other places in the container."""

    cdef readonly int kind
    cdef readonly bytes note
    cdef readonly size_t offset, size, start, payload_start, payload_size, end
    cdef readonly uint32_t content
    cdef object name

    @property
    def entry(self):
        return self.size, self.end - self.start, self.content

    def __str__(self):  # names its frame in errors
        return f"{self.name}, in the record at byte {self.payload_start},"

    def open_frame(self, stored):
        """From the start of its payload."""
        cdef TensorView view = view_of(stored, "frame")
        return self.frame_at(view.layout.data, view.nbytes)

    cdef Frame frame_at(self, const uint8_t* data, size_t size):
        cdef Frame frame = read_frame(data, size, self)
        frame.check_length(self.payload_size)
        if frame.nbytes != self.size or frame.checksum != self.content or frame.has_base != bool(self.note):
            raise CorruptDataError(f"{self.name} has a misplaced frame at byte {self.payload_start}")
        return frame


cdef Record parse(name, const uint8_t* data, size_t available, size_t position, uint64_t offset, int flags):
    cdef const Header* header = <const Header*>data
    cdef uint64_t original
    if (
        available < sizeof(Header) or available < sizeof(Header) + header.note_size
        or header.checksum != seal(data, header.note_size, offset)
    ):
        raise CorruptDataError(f"{name} is damaged or truncated in the record at byte {position}")
    cdef bint is_sound = 0 < header.size <= MAX_PIECE
    if header.kind == FRAME or header.kind == BLOCKS:
        if header.kind == FRAME:
            is_sound &= header.payload_size <= header.size or header.payload_size <= frame_bound(header.size)
        else:  # noise grows by more when it is split, and is kept so if its neighbours make up for that
            is_sound &= header.payload_size <= MAX_PIECE and flags & HAS_BLOCKS != 0
        is_sound &= not header.note_size or (header.note_size >= 8 and flags & (HAS_BASE | HAS_LENDERS) != 0)
    elif header.kind == REPEAT:
        is_sound &= header.note_size >= 8 and flags & HAS_LENDERS != 0
        is_sound &= header.payload_size == (header.size + CHUNK - 1) // CHUNK * 4
    elif header.kind == COPY:
        is_sound &= not header.payload_size and header.note_size == 8 and flags & HAS_COPIES != 0
        if is_sound:
            memcpy(&original, data + sizeof(Header), 8)
            is_sound = header.size <= offset and original <= offset - header.size
    elif header.kind == INDEX:
        is_sound = not header.size and header.payload_size <= MAX_INDEX and not header.note_size
    else:
        raise records.unknown(name, f"a record of unknown kind {header.kind}")
    if not is_sound:
        raise CorruptDataError(f"{name} has an impossible record at byte {position}")
    cdef Record record = Record.__new__(Record)
    record.kind, record.content, record.name = header.kind, header.content, name
    record.note = (<const char*>data + sizeof(Header))[:header.note_size]
    record.offset, record.size, record.start = offset, header.size, position
    record.payload_start = position + sizeof(Header) + header.note_size
    record.payload_size, record.end = header.payload_size, record.payload_start + header.payload_size
    return record


cpdef Record read_record(source, size_t position, uint64_t offset, int flags):
    """The header at `position`, which must describe the original from `offset` on, and suit the `flags`."""
    cdef bytearray data = bytearray(sizeof(Header))
    source.fill(position, memoryview(data))
    if note_size := (<Header*><char*>data).note_size:
        data = data + source.read(position + sizeof(Header), note_size)
    return parse(source.name, data, len(data), position, offset, flags)


def read_records(source, size_t position, int flags):
    """Each record in turn, from the first. Of a pipe, the caller reads each payload before it goes on."""
    cdef Record record = read_record(source, position, 0, flags)
    cdef bytes ahead = b""
    cdef size_t at = 0  # where the next record is in `ahead`
    while True:
        yield record
        at += record.end - record.start
        if at >= len(ahead) and record.payload_size < SHORT and source.size is not None:
            ahead, at = source.read(record.end, READ_AHEAD), 0
        left = len(ahead) - <Py_ssize_t>at
        if left >= <int>sizeof(Header) and left >= <int>sizeof(Header) + (<Header*>(<char*>ahead + at)).note_size:
            record = parse(source.name, <uint8_t*>ahead + at, left, record.end, record.offset + record.size, flags)
        else:
            record = read_record(source, record.end, record.offset + record.size, flags)


def listed_records(name, TensorView stored, list positions, list offsets, list checks, numbers, int flags):
    """The records with these numbers in the index. `stored` starts with the first."""
    cdef list found = []
    cdef Record record
    cdef size_t i, at, start = positions[numbers[0]]
    for i in numbers:
        at = <size_t>positions[i] - start
        assert at <= stored.nbytes
        record = parse(name, stored.layout.data + at, stored.nbytes - at, start + at, offsets[i], flags)
        check_listed(record, offsets[i + 1], positions[i + 1], checks[i])
        found.append(record)
    return found


cpdef check_listed(Record record, size_t end_offset, size_t end_position, content):
    if record.offset + record.size != end_offset or record.end != end_position or record.content != content:
        raise CorruptDataError(f"{record.name} has a misplaced record at byte {record.start}")


def decode_frames(list run, TensorView stored, size_t position, list starts, list targets, read_base, threads):
    """Fill what records of frames hold of the targets, which lie at `starts`. Both are in order, and disjoint.

    `stored` holds the container from `position` on. `read_base(record, 0, buffer)` gives a delta's base.
    """
    cdef FrameSet frames = FrameSet(run[0].offset)
    cdef Scratch memory = Scratch((len(run) + len(targets)) * sizeof(Range))
    cdef Range* ranges = <Range*>memory.data
    cdef const uint8_t* readable_end = stored.layout.data + stored.nbytes
    cdef size_t start, first, stop, count = 0
    cdef Py_ssize_t number = 0
    cdef Record record
    cdef TensorView target
    earlier = None
    for record in run:
        assert record.kind == FRAME and position <= record.payload_start and record.end <= position + stored.nbytes
        payload = stored.layout.data + (record.payload_start - position)
        frame = record.frame_at(payload, record.payload_size)
        frames.skip(record.offset - frames.position)
        frames.add_segments(frame, 0, frame.count, payload + frame.entries[0].start, readable_end)
        if record.note:
            earlier = earlier or memoryview(Scratch(run[-1].offset + run[-1].size - frames.start))
            read_base(record, 0, earlier[record.offset - frames.start:][:record.size])
        while number < len(targets):
            start, target = starts[number], targets[number]
            assert target.writable and target.layout.rank == 0
            first, stop = max(start, record.offset), min(start + target.nbytes, record.offset + record.size)
            if first < stop:
                ranges[count] = Range(first, stop - first, target.layout.data + (first - start), NULL, 0, False)
                count += 1
            if start + target.nbytes > record.offset + record.size:
                break
            number += 1
    frames.read(ranges, count, None if earlier is None else view_of(earlier, "base"), threads)
