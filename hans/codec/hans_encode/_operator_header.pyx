"""The header of HansEncode's `fixed`, which also vouches for `mantissa`, `var` and the list of segments.

Buffers are read through the caller's functions, as they may be in a GPU's memory.
"""

from libc.string cimport memcpy

from hans.codec.common._buffers cimport Reader, load_word, store_word, take
from hans.codec.common._checksum cimport crc32c
from hans.codec.frame._header cimport put_description
from hans.codec.hans_encode._slots cimport FITTED, RESHUFF, Place, Placer, new_placer, place_next
from hans.codec.segment._segment cimport SEGMENT_OVERHEAD
from hans.core.layout cimport read_bytes
from hans.core.view cimport TensorView

from hans.codec.frame._header import OPERATOR_MAGIC
from hans.codec.hans_encode._slots import DTYPES, ELEMENT_MULTIPLE, MIN_ELEMENTS
from hans.core.errors import CorruptDataError, ForeignBufferError

MAX_HEADER = 512


cpdef list probe_positions(size_t size):
    """A few bytes from all over a buffer are enough to tell another call's from a damaged one."""
    cdef size_t i
    return [size * (2 * i + 1) // (2 * PROBES) for i in range(PROBES if size else 0)]


def probe_host(TensorView view not None, size_t size):
    cdef uint8_t byte
    return bytes([read_bytes(&view.layout, position, 1, &byte)[0] for position in probe_positions(size)])


def header_size(TensorView source not None):
    return len(make_header(source, 0, 0, 0, 0, b"", b"", b""))


def make_header(
    TensorView source not None, int flags, size_t capacity, size_t fixed_used, size_t var_used,
    bytes mantissa_probes, bytes var_probes, bytes directory
):
    cdef uint8_t header[1024]
    cdef uint8_t* end = put_description(header, OPERATOR_MAGIC, flags, source.dtype, b"", source.shape)
    cdef Summary summary
    mantissa_probes, var_probes = mantissa_probes.ljust(PROBES, b"\0"), var_probes.ljust(PROBES, b"\0")
    summary.capacity, summary.fixed_used, summary.var_used = capacity, fixed_used, var_used
    memcpy(summary.mantissa_probes, <const char*>mantissa_probes, PROBES)
    memcpy(summary.var_probes, <const char*>var_probes, PROBES)
    summary.directory_crc = crc32c(0, directory, len(directory))
    memcpy(end, &summary, sizeof(Summary))
    cdef size_t size = end + sizeof(Summary) - <uint8_t*>header
    store_word(header + size - 4, 4, crc32c(0, header, size - 4))
    return (<const char*>header)[:size]


cdef int check_companion(
    TensorView view, str name, size_t size, const uint8_t* probes, bint exact, object probe
) except -1:
    cdef int i, differing = 0
    if <size_t>view.nbytes < size or (exact and <size_t>view.nbytes > size):
        raise ForeignBufferError(
            f"{name} has {view.nbytes} bytes, and fixed was written with {size}: "
            "it is truncated, or comes from another call"
        )
    if size < PROBES:
        return 0
    cdef bytes found = probe(view, size)
    for i in range(PROBES):
        differing += found[i] != probes[i]
    if differing >= PROBES // 2:
        raise ForeignBufferError(f"{name} comes from another call than fixed, or has been overwritten")
    return 0


cdef inline bint lies_within(const Place* place, const Summary* summary) noexcept:
    return (
        (not place.fixed_size or place.fixed_start + place.fixed_size <= summary.fixed_used)
        and place.var_start + place.var_size <= summary.var_used
    )


cdef class Header(Description):
    """A verified header, from the first MAX_HEADER bytes of `fixed`."""

    def __cinit__(self, bytes prefix not None):
        cdef const uint8_t* start = prefix
        cdef Reader reader = Reader(start, start + len(prefix), start + len(prefix), True, 0, 0)
        self.read(&reader, OPERATOR_MAGIC, "fixed", RESHUFF | FITTED)
        cdef const uint8_t* summary = take(&reader, sizeof(Summary))
        self.size = reader.next - start
        if summary:
            memcpy(&self.summary, summary, sizeof(Summary))
        if summary == NULL or self.summary.crc != crc32c(0, start, self.size - 4):
            raise CorruptDataError("fixed is truncated, or its header is damaged")
        n = self.nbytes // self.dtype.itemsize if self.dtype in DTYPES else 0
        if n < MIN_ELEMENTS or n % ELEMENT_MULTIPLE or not (
            self.size <= self.summary.fixed_used <= self.summary.capacity < 1ULL << 62
        ):
            raise CorruptDataError("fixed has a header that HansEncode cannot have written")

    @property
    def reshuff(self):
        return bool(self.flags & RESHUFF)

    @property
    def used(self):
        """Bytes of `fixed` and of `var` that hold data."""
        return self.summary.fixed_used, self.summary.var_used

    def check_buffers(self, TensorView mantissa not None, TensorView fixed not None, TensorView var not None, probe):
        """Whether the buffers are as large as the header says, and belong to it."""
        if <size_t>fixed.nbytes < self.summary.fixed_used:
            raise CorruptDataError(f"fixed is truncated: it has {fixed.nbytes} of {self.summary.fixed_used} bytes")
        mantissa_size = self.nbytes - self.nbytes // self.dtype.itemsize
        check_companion(mantissa, "mantissa", mantissa_size, self.summary.mantissa_probes, True, probe)
        check_companion(var, "var", self.summary.var_used, self.summary.var_probes, False, probe)

    def locate(self, read_fixed, read_var):
        """Each segment's Place, in buffers that passed `check_buffers`. Readers take an offset and a size."""
        cdef int width = self.dtype.itemsize
        cdef Placer placer = new_placer(self.nbytes // width, width, self.flags, self.size, self.summary.capacity)
        cdef bytes directory = b""
        if lies_within(&placer.directory, &self.summary):
            directory = read_fixed(placer.directory.fixed_start, placer.directory.fixed_size)
            directory += read_var(0, placer.directory.var_size)
        cdef const uint8_t* lengths = directory
        if len(directory) != 4 * placer.segments or crc32c(0, lengths, len(directory)) != self.summary.directory_crc:
            raise CorruptDataError("the list of segments in fixed is damaged")
        cdef bytearray located = bytearray(placer.segments * sizeof(Place))
        cdef Place* places = <Place*><char*>located
        cdef size_t i, length
        for i in range(placer.segments):
            length = load_word(lengths + 4 * i, 4)
            places[i] = place_next(&placer, length)
            if length > placer.segment_values + 4 + SEGMENT_OVERHEAD or not lies_within(&places[i], &self.summary):
                raise CorruptDataError(f"fixed gives segment {i + 1} the impossible length {length}")
        return located
