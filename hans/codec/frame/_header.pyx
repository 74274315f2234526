"""What frames and the operator's buffers both begin with: magic, version, flags, dtype and shape.

The description has a checksum of its own, so that nothing in it is believed before it is verified.
"""

from cpython.pyport cimport PY_SSIZE_T_MAX
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from hans.codec.common._buffers cimport put_varint, store_word, take, take_varint, take_word
from hans.codec.common._checksum cimport crc32c
from hans.codec.common._status cimport OUT_OF_MEMORY, OUT_OF_SCRATCH, UNKNOWN_GRID, UNKNOWN_MODEL, UNKNOWN_OPTIONS
from hans.codec.common._status cimport UNKNOWN_STREAM, WRONG_BASE, WRONG_CHECKSUM
from hans.core.layout cimport MAX_RANK

from hans.core.dtypes import BY_CODE, DESCRIBED, from_text, to_text
from hans.core.errors import CorruptDataError, HansError, MismatchError, ParameterError, UnknownModeError
from hans.core.errors import UnsupportedFormatError

cdef enum:
    VERSION = 1
    MAX_DESCRIPTION = 1 << 20

FRAME_MAGIC = b"\x89HNT"
OPERATOR_MAGIC = b"\x89HNO"
CONTAINER_MAGIC = b"\x89HNS"
PATCH_MAGIC = b"\x89HNP"
KINDS = {
    FRAME_MAGIC: "a frame, which hans.decompress reads",
    OPERATOR_MAGIC: "the output of hans.encode, which hans.decode reads",
    CONTAINER_MAGIC: "a compressed file, which hans.decompress_file and hans.load_file read",
    PATCH_MAGIC: "a patch, which hans.apply_patch reads",
}
cdef dict UNKNOWNS = {
    UNKNOWN_MODEL: "model", UNKNOWN_OPTIONS: "options", UNKNOWN_STREAM: "stream mode", UNKNOWN_GRID: "grid flags"
}


cdef bytes text_of(object dtype):
    text = to_text(dtype) if dtype.code == DESCRIBED else b""
    if len(text) > MAX_DESCRIPTION // 2:
        raise ParameterError(f"the dtype takes {len(text)} bytes to describe, which is too many")
    return text


cdef size_t description_bound(bytes dtype_text, tuple shape) noexcept:
    return PREAMBLE_SIZE + 3 + 2 + 9 * len(shape) + len(dtype_text) + 4


cdef uint8_t* put_description(
    uint8_t* to, bytes magic, int flags, object dtype, bytes dtype_text, tuple shape
) except NULL:
    cdef uint8_t body[2 + 9 * MAX_RANK]
    cdef uint8_t* end = body + 2
    body[0], body[1] = dtype.code, len(shape)
    for length in shape:
        end = put_varint(end, length)
    cdef size_t size = end - <uint8_t*>body, text_size = len(dtype_text)
    memcpy(to, <const char*>magic, 4)
    to[4], to[5] = VERSION, flags
    end = put_varint(to + PREAMBLE_SIZE, size + text_size)
    memcpy(end, body, size)
    memcpy(end + size, <const char*>dtype_text, text_size)
    end += size + text_size
    store_word(end, 4, crc32c(0, to, end - to))
    return end + 4


cdef void add_flags(uint8_t* description, size_t size, int flags) noexcept:
    description[PREAMBLE_SIZE - 1] |= flags
    store_word(description + size - 4, 4, crc32c(0, description, size - 4))


cdef class Description:
    cdef int read(self, Reader* reader, bytes magic, object what, int known_flags) except -1:
        cdef const uint8_t* start = reader.next
        cdef size_t magic_size = min(reader.end - start, 4)
        take(reader, 4)
        cdef int version = take_word(reader, 1)
        self.flags = take_word(reader, 1)
        cdef uint64_t size = take_varint(reader)
        cdef const uint8_t* body = take(reader, size if size <= MAX_DESCRIPTION else PY_SSIZE_T_MAX)
        cdef uint32_t expected = take_word(reader, 4)
        # Summed over the expected magic, this tells damaged magic from data that is not ours.
        cdef bint intact = reader.ok and expected == crc32c(
            crc32c(0, magic, 4), start + 4, reader.next - start - 8
        )
        cdef bint is_ours = magic_size == 0 or memcmp(start, <const char*>magic, magic_size) == 0
        if not is_ours and not intact:
            kind = KINDS.get((<const char*>start)[:magic_size])
            raise UnsupportedFormatError(f"{what} is {kind}" if kind else f"{what} was not written by hans")
        if not (is_ours and intact):
            raise CorruptDataError(f"{what} is truncated, or its header is damaged")
        if version != VERSION:
            raise UnsupportedFormatError(f"{what} has format version {version}; upgrade hans to read it")
        if self.flags & ~known_flags:
            raise UnsupportedFormatError(f"{what} has unknown flags {self.flags:#04x}; upgrade hans to read it")

        cdef Reader fields = Reader(body, body + size, body + size, True, 0, 0)
        cdef int code = take_word(&fields, 1), rank = take_word(&fields, 1)
        self.shape = tuple([take_varint(&fields) for _ in range(rank)])
        if not fields.ok or rank > MAX_RANK or (code != DESCRIBED and fields.next != fields.end):
            raise CorruptDataError(f"{what} has a malformed shape")
        if code == DESCRIBED:
            self.dtype = from_text((<const char*>fields.next)[:fields.end - fields.next])
        elif code in BY_CODE:
            self.dtype = BY_CODE[code]
        else:
            raise UnsupportedFormatError(f"{what} has unknown dtype code {code}; upgrade hans to read it")
        extent = self.dtype.itemsize or 1
        for length in self.shape:
            extent *= length or 1
        if extent > PY_SSIZE_T_MAX:
            raise CorruptDataError(f"{what} claims the impossible shape {self.shape}")
        self.nbytes = extent if self.dtype.itemsize and 0 not in self.shape else 0
        return 0


cdef int raise_for(Outcome outcome, Py_ssize_t count, object what) except -1:
    if not outcome.status:
        return 0
    segment = f"segment {outcome.index + 1} of {count}"
    if outcome.status == OUT_OF_MEMORY:
        raise MemoryError(f"zstd ran out of memory on {segment}")
    if outcome.status == OUT_OF_SCRATCH:
        raise HansError(f"hans ran out of scratch memory on {segment} of {what}, which is a fault in hans")
    if outcome.status == WRONG_BASE:
        raise MismatchError(f"base is not the one that {what} was compressed against: it differs in {segment}")
    if unknown := UNKNOWNS.get(outcome.status & 255):
        raise UnknownModeError(
            f"{what} is from a newer release, or damaged: {segment} has unknown {unknown} {outcome.status >> 8:#04x}"
        )
    fault = "fails its checksum" if outcome.status == WRONG_CHECKSUM else "is malformed"
    raise CorruptDataError(f"{what} is damaged: {segment} {fault}")


def raise_for_segment(int status, Py_ssize_t index, Py_ssize_t count, object what):
    raise_for(Outcome(status, index), count, what)
