"""Reads a stream, a block at a time, trusting nothing in it."""

from libc.string cimport memcpy, memset

from hans.codec.common._arena cimport reserve
from hans.codec.common._buffers cimport BLOCK, refuse, take, take_word
from hans.codec.common._fields cimport packed_size, unpack_bits
from hans.codec.common._kernels cimport MAX_WIDE_LANES
from hans.codec.common._status cimport UNKNOWN_STREAM
from hans.codec.entropy._rans cimport decode_rans, open_rans, rans_ended_cleanly
from hans.codec.entropy._stream cimport HAS_TIERS, NARROW, PACKED, RAW, TIERS, WIDE, ZSTD
from hans.codec.entropy._table cimport Table, read_table
from hans.codec.entropy._tiers cimport decode_tier, open_tiers
from hans.codec.entropy._zstd cimport read_zstd


cdef bint open_stream(Source* source, Reader* reader, Arena* arena, size_t n, int contexts) noexcept nogil:
    """`contexts` is how many the caller can supply; the stream uses either those or none."""
    cdef Table table
    cdef int header = take_word(reader, 1), layout, lanes = 16 << (header >> 3 & 3)
    source.mode, source.contexts = <Mode>(header & 7), (header >> 5) + 1
    source.block = reserve(arena, n if header == ZSTD else BLOCK)
    if header == RAW:
        source.next = take(reader, n)
    elif header == PACKED:
        layout, source.constant = take_word(reader, 1), take_word(reader, 1)
        source.shift, source.bits = layout & 7, layout >> 3
        if source.bits > 7 or source.shift + source.bits > 8:
            return False
        source.next = take(reader, packed_size(n, source.bits))
        if not source.bits:
            memset(source.block, source.constant, min(n, BLOCK))
    elif header == ZSTD:
        source.mode, source.next = RAW, source.block
        return read_zstd(reader, source.block, n)
    elif source.mode == TIERS and reader.flags & HAS_TIERS:
        source.contexts = 1
        return open_tiers(&source.tier, header, reader, arena, n)
    elif source.mode == NARROW and source.contexts == 1 or (
        source.mode == WIDE and source.contexts in (1, contexts) and lanes <= MAX_WIDE_LANES
    ):
        return read_table(&table, reader, source.mode == NARROW, source.contexts) and open_rans(
            &source.decoder, reader, arena, &table, 1 if lanes == 16 else lanes
        )
    else:
        return refuse(reader, UNKNOWN_STREAM, header)
    return reader.ok


cdef const uint8_t* next_block(Source* source, const uint8_t* contexts, size_t n) noexcept nogil:
    if source.mode == RAW:
        source.next += n
        return source.next - n
    if source.mode == TIERS:
        return source.block if decode_tier(&source.tier, source.block, n) else NULL
    if source.mode != PACKED:
        if not decode_rans(&source.decoder, source.block, contexts if source.contexts > 1 else NULL, n):
            return NULL
    elif source.bits:
        unpack_bits(source.next, n, source.shift, source.bits, source.constant, source.block)
        source.next += packed_size(n, source.bits)
    return source.block


cdef bint ended_cleanly(const Source* source) noexcept nogil:
    if source.mode == TIERS:
        return source.tier.rest == source.tier.rest_end
    return source.mode == RAW or source.mode == PACKED or rans_ended_cleanly(&source.decoder)


cdef const uint8_t* read_stream(Reader* reader, Arena* arena, size_t n) noexcept nogil:
    """A whole stream at once; NULL if it is damaged."""
    cdef Source source
    cdef size_t done = 0, size
    cdef const uint8_t* block
    if not open_stream(&source, reader, arena, n, 1):
        return NULL
    if source.mode == RAW:
        return source.next
    cdef uint8_t* values = reserve(arena, n)
    while done < n:
        size = min(n - done, BLOCK)
        block = next_block(&source, NULL, size)
        if block == NULL:
            return NULL
        memcpy(values + done, block, size)
        done += size
    return values if ended_cleanly(&source) else NULL
