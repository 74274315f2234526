# Inline helpers for output in pieces, and for bounds-checked input.

from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport realloc
from libc.string cimport memcpy

from hans.codec.common._arena cimport Arena, run_out
from hans.codec.common._kernels cimport Upcoming
from hans.codec.common._tuning cimport Tuning


cdef extern from * nogil:
    int trailing_zeros "__builtin_ctzll"(uint64_t)
    int leading_zeros "__builtin_clzll"(uint64_t)

cdef enum:
    MAX_SEGMENT = 256 * 1024
    BLOCK = 2048  # values decoded at a time, so that every step between coder and output stays in L1
    MAX_PIECES = 64

# Output that is not yet in one place, so that nothing is copied before its final address is known.
cdef struct Pieces:
    const uint8_t* data[MAX_PIECES]
    size_t sizes[MAX_PIECES]
    int count
    int modes  # the flags that their frame needs
    size_t size

cdef struct Writer:
    Arena arena
    Pieces pieces
    const Tuning* tuning
    Upcoming upcoming
    bint failed  # zstd ran out of memory

# Once `ok` is false it stays so, and reads give zeros.
cdef struct Reader:
    const uint8_t* next
    const uint8_t* end
    const uint8_t* readable_end  # vector loads may run on to here
    bint ok
    int cause  # of a failure, as a segment's status, where it is more than "malformed"
    int flags  # of the frame, which say what modes it may use


cdef inline void* resized(void* memory, size_t size) except NULL:
    memory = realloc(memory, size)
    if memory == NULL:
        raise MemoryError(f"no memory for {size} bytes")
    return memory


cdef inline void emit(Writer* writer, const uint8_t* data, size_t size) noexcept nogil:
    cdef Pieces* pieces = &writer.pieces
    if pieces.count == MAX_PIECES:
        run_out(&writer.arena)
    if size:
        pieces.data[pieces.count], pieces.sizes[pieces.count] = data, size
        pieces.count += 1
        pieces.size += size


cdef inline void flatten(const Pieces* pieces, uint8_t* to) noexcept nogil:
    cdef int i
    for i in range(pieces.count):
        memcpy(to, pieces.data[i], pieces.sizes[i])
        to += pieces.sizes[i]


cdef inline uint8_t* put_varint(uint8_t* to, uint64_t value) noexcept nogil:
    while value > 127:
        to[0] = value & 127 | 128
        to, value = to + 1, value >> 7
    to[0] = value
    return to + 1


cdef inline uint64_t load_word(const uint8_t* at, int width) noexcept nogil:
    cdef uint16_t two
    cdef uint32_t four
    cdef uint64_t eight
    if width == 1:
        return at[0]
    if width == 2:
        memcpy(&two, at, 2)
        return two
    if width == 4:
        memcpy(&four, at, 4)
        return four
    memcpy(&eight, at, 8)
    return eight


cdef inline void store_word(uint8_t* at, int width, uint64_t value) noexcept nogil:
    if width == 1:
        at[0] = value
    elif width == 2:
        memcpy(at, &value, 2)
    elif width == 4:
        memcpy(at, &value, 4)
    else:
        memcpy(at, &value, 8)


cdef inline int bit_length(uint64_t value) noexcept nogil:
    return 64 - leading_zeros(value) if value else 0


cdef inline size_t ceil_div(size_t a, size_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline size_t sample_position(size_t i, size_t n) noexcept nogil:
    """Positions below n that spread evenly and follow no row length: multiples of the golden ratio."""
    return (<uint64_t><uint32_t>((i + 1) * 2654435769U) * n) >> 32


cdef inline const uint8_t* take(Reader* reader, uint64_t size) noexcept nogil:
    if not reader.ok or size > <uint64_t>(reader.end - reader.next):
        reader.ok = False
        return NULL
    reader.next += size
    return reader.next - size


cdef inline bint refuse(Reader* reader, int unknown, int byte) noexcept nogil:
    reader.cause = unknown | byte << 8
    return False


cdef inline uint64_t take_word(Reader* reader, int width) noexcept nogil:
    cdef const uint8_t* at = take(reader, width)
    return load_word(at, width) if at else 0


cdef inline uint64_t take_varint(Reader* reader) noexcept nogil:
    """Up to 63 bits."""
    cdef uint64_t byte, value = 0
    cdef int shift
    for shift in range(0, 63, 7):
        byte = take_word(reader, 1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    reader.ok = False
    return 0
