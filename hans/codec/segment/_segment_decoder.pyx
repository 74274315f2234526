"""Decodes one segment, trusting nothing in it."""

from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from hans.codec.common._arena cimport reserve
from hans.codec.common._buffers cimport ceil_div, refuse, take, take_word
from hans.codec.common._checksum cimport crc32c
from hans.codec.common._fields cimport swap_bytes
from hans.codec.common._status cimport MALFORMED, OK, UNKNOWN_MODEL, UNKNOWN_OPTIONS, WRONG_CHECKSUM
from hans.codec.entropy._stream cimport HAS_CHANGES
from hans.codec.entropy._stream_decoder cimport read_stream
from hans.codec.entropy._zstd cimport read_zstd
from hans.codec.segment._changes cimport read_changes
from hans.codec.segment._delta cimport read_delta
from hans.codec.segment._filters cimport FROM_BASE, NO_FILTER, Filter, undo_filter
from hans.codec.segment._planes cimport Target, read_planes
from hans.codec.segment._scaled cimport read_scaled
from hans.codec.segment._segment cimport CHANGES, DELTA, MAX_FILLS, PLANES, SCALED, STORED, WHOLE_ZSTD
from hans.codec.segment._sparse cimport count_kept, expand


cdef bint read_words(
    Reader* reader, Arena* arena, const Target* target, int model, int rotation, int fills, const uint8_t* base
) noexcept nogil:
    if not target.n:
        return True
    if not fills:
        if model == PLANES:
            return read_planes(reader, arena, target, rotation)
        return read_scaled(reader, arena, target) if model == SCALED else read_delta(reader, arena, target, base)
    cdef uint64_t fill = take_word(reader, target.width)
    cdef const uint8_t* bitmap = read_stream(reader, arena, ceil_div(target.n, 8))
    if bitmap == NULL:
        return False
    cdef size_t n = count_kept(bitmap, target.n)
    cdef Target kept = Target(reserve(arena, n * target.width), n, target.width, NULL)
    if not read_words(reader, arena, &kept, model, rotation, fills - 1, base):
        return False
    expand(kept.words, bitmap, target.n, target.width, fill, target.words)
    return True


cdef bint read_modelled(
    Reader* reader, Arena* arena, int model_byte, const uint8_t* base, uint8_t* data, size_t size, uint32_t* crc
) noexcept nogil:
    cdef int model = model_byte & 7, width = 1 << (model_byte >> 3 & 3), fills = model_byte >> 6
    cdef bint big_endian = model_byte >> 5 & 1
    cdef int options = take_word(reader, 1), rotation = options >> 2
    cdef Filter filter = <Filter>(options & 3)
    cdef int drop = take_word(reader, 1) if filter == FROM_BASE else 0
    cdef size_t n = size // width, checked = 0
    cdef const uint8_t* tail = take(reader, size % width)
    cdef uint8_t* swapped
    if not PLANES <= model <= DELTA or fills > (0 if model == DELTA else MAX_FILLS):
        return refuse(reader, UNKNOWN_MODEL, model_byte)
    if rotation > (7 if model == PLANES else 0):
        return refuse(reader, UNKNOWN_OPTIONS, options)
    if not reader.ok or drop >= 8 * width or (base == NULL and (model == DELTA or filter == FROM_BASE)):
        return False
    if base and big_endian:
        swapped = reserve(arena, size)
        swap_bytes(base, n, width, swapped)
        base = swapped
    cdef bint is_final = not (fills or big_endian or filter != NO_FILTER)
    cdef Target target = Target(data, n, width, NULL)
    target.crc = crc if is_final else NULL
    if not read_words(reader, arena, &target, model, rotation, fills, base):
        return False
    if filter != NO_FILTER:
        undo_filter(filter, data, base, n, width, drop)
    if big_endian:
        swap_bytes(data, n, width, data)
    memcpy(data + n * width, tail, size % width)
    if is_final:
        checked = n * width
    crc[0] = crc32c(crc[0], data + checked, size - checked)
    return True


cdef bint read_changed(
    Reader* reader, Arena* arena, int model_byte, const uint8_t* base, uint8_t* data, size_t size
) noexcept nogil:
    """This model alone allows `data` to be the base."""
    cdef int width = 1 << (model_byte >> 3)
    cdef const uint8_t* tail = take(reader, size % width)
    if not reader.ok or base == NULL:
        return False
    if data != base:
        memcpy(data, base, size)
    memcpy(data + size - size % width, tail, size % width)
    return read_changes(reader, arena, data, size // width, width)


cdef Status decode_segment(
    Reader* reader, Arena* arena, const uint8_t* base, uint8_t* data, size_t size, uint32_t expected
) noexcept nogil:
    cdef uint32_t crc = 0
    cdef int model_byte = take_word(reader, 1)
    cdef const uint8_t* stored
    if model_byte == STORED:
        stored = take(reader, size)
        if stored == NULL:
            return MALFORMED
        memcpy(data, stored, size)
        crc = crc32c(0, data, size)
    elif model_byte == WHOLE_ZSTD:
        if not read_zstd(reader, data, size):
            return MALFORMED
        crc = crc32c(0, data, size)
    elif model_byte in (CHANGES, CHANGES | 8, CHANGES | 16) and reader.flags & HAS_CHANGES:
        if not read_changed(reader, arena, model_byte, base, data, size):
            return MALFORMED
        crc = crc32c(0, data, size)
    elif not read_modelled(reader, arena, model_byte, base, data, size, &crc):
        return MALFORMED
    if not reader.ok or reader.next != reader.end:
        return MALFORMED
    return OK if crc == expected else WRONG_CHECKSUM
