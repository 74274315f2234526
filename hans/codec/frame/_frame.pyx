"""A frame's header."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport free

from hans.codec.common._buffers cimport MAX_SEGMENT, Reader, ceil_div, load_word, resized, take, take_varint, take_word
from hans.codec.common._checksum cimport crc32c
from hans.codec.entropy._stream cimport MODE_FLAGS
from hans.codec.segment._segment cimport SEGMENT_OVERHEAD
from hans.core.view cimport TensorView

from hans.codec.frame._header import FRAME_MAGIC
from hans.core.errors import CorruptDataError


cdef class Frame(Description):
    """A verified header, read from the start of a contiguous buffer. `what` is formatted to name it in errors."""

    def __init__(self, TensorView view not None, what):
        assert view.layout.rank == 0
        self.parse(view.layout.data, view.nbytes, what)

    def __dealloc__(self):
        free(self.entries)

    cdef int parse(self, const uint8_t* start, size_t size, object what) except -1:
        cdef Reader reader = Reader(start, start + size, start + size, True, 0, 0)
        self.what = what
        self.read(&reader, FRAME_MAGIC, what, IS_BYTES | HAS_BASE | MODE_FLAGS)
        cdef uint64_t segment_size = take_varint(&reader), length
        cdef size_t i, entry = entry_size(self.flags & HAS_BASE)
        cdef size_t count = ceil_div(self.nbytes, segment_size) if 0 < segment_size <= MAX_SEGMENT else 0
        cdef const uint8_t* directory = take(&reader, min(count, size) * entry)
        cdef uint32_t expected = take_word(&reader, 4)
        if not (
            reader.ok and 0 < segment_size <= MAX_SEGMENT and count <= size
            and expected == crc32c(0, start, reader.next - start - 4)
        ):
            raise CorruptDataError(f"{what} is truncated, or its list of segments is damaged")
        self.entries = <Entry*>resized(self.entries, (count + 1) * sizeof(Entry))
        self.count, self.segment_size, self.checksum = count, segment_size, expected
        self.entries[0].start = reader.next - start
        for i in range(count):
            length = load_word(directory + i * entry, 4)
            if not SEGMENT_OVERHEAD < length <= segment_size + SEGMENT_OVERHEAD:
                raise CorruptDataError(f"{what} gives segment {i + 1} the impossible length {length}")
            self.entries[i].crc = load_word(directory + i * entry + 4, 4)
            self.entries[i].base_crc = load_word(directory + (i + 1) * entry - 4, 4)
            self.entries[i + 1].start = self.entries[i].start + length
        return 0

    @property
    def is_bytes(self):
        return bool(self.flags & IS_BYTES)

    @property
    def has_base(self):
        return bool(self.flags & HAS_BASE)

    def start_of(self, Py_ssize_t segment):
        """Where a segment starts in the frame. Segment `count` starts at its end."""
        assert 0 <= segment <= self.count
        return self.entries[segment].start

    cpdef check_length(self, size_t length):
        cdef size_t expected = self.entries[self.count].start
        if length < expected:
            raise CorruptDataError(f"{self.what} is truncated: it has {length} of its {expected} bytes")
        if length > expected:
            raise CorruptDataError(f"{self.what} is followed by {length - expected} bytes that are not its own")
