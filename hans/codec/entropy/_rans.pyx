"""The two interleaved rANS coders.

Narrow: states in [2^8, 2^16), 256 slots, input by the byte, 15 symbols at most. Its tables fit in vector
registers, which makes it three times as fast.
Wide: states in [2^15, 2^31), 4096 slots, input 16 bits at a time, any bytes, up to four contexts.

Encoding runs from the last value to the first, and writes downwards, so that decoding runs forwards.
Bytes outside the table are coded as its escape symbol, and listed after the coded words.
"""

from libc.stdint cimport uint16_t, uint64_t
from libc.string cimport memcpy, memset

from hans.codec.common._arena cimport reserve
from hans.codec.common._buffers cimport emit, load_word, put_varint, store_word, take, take_varint
from hans.codec.common._fields cimport MAX_SEARCH, find_outside
from hans.codec.common._kernels cimport WIDE_BITS, WIDE_FLOOR, vector

cdef enum:
    WIDE_SLOTS = 1 << 12


cdef void load_narrow_table(Coder* coder, const Table* table) noexcept nogil:
    cdef int symbol, start = 0
    memset(coder.frequency, 0, sizeof(coder.frequency))
    memset(coder.start, 0, sizeof(coder.start))
    memset(coder.last_slot_before, 255, sizeof(coder.last_slot_before))
    for symbol in range(table.count + 1):
        coder.frequency[symbol], coder.start[symbol] = table.frequency[0][symbol], start
        coder.last_slot_before[symbol] = start - 1
        start += table.frequency[0][symbol]


cdef void encoding_table(const Table* table, uint32_t* entries) noexcept nogil:
    cdef uint32_t start, frequency
    cdef int context, symbol
    for context in range(table.contexts):
        start = 0
        for symbol in range(256):
            frequency = table.frequency[context][min(symbol, table.count)]
            entries[256 * context + ((table.first + symbol) & 255)] = start << 16 | frequency
            if symbol < table.count:
                start += frequency


cdef uint32_t* wide_decoding_table(Arena* arena, const Table* table) noexcept nogil:
    cdef uint32_t* entries = <uint32_t*>reserve(arena, 4 * WIDE_SLOTS * table.contexts)
    cdef uint32_t* to = entries
    cdef uint32_t entry, frequency, slot
    cdef int context, symbol
    for context in range(table.contexts):
        for symbol in range(table.count + 1):
            frequency = table.frequency[context][symbol]
            entry = <uint32_t>(table.first + symbol) << 24 | frequency << WIDE_BITS
            for slot in range(frequency):
                to[slot] = entry + slot
            to += frequency
    return entries


cdef void encode_narrow(Coder* coder, const uint8_t* values, size_t start, size_t end) noexcept nogil:
    cdef uint32_t state, symbol, frequency, lane
    cdef size_t i
    for i in reversed(range(start, end)):
        lane = i & (coder.lanes - 1)
        symbol = min(<uint8_t>(values[i] - coder.first), <uint8_t>coder.count)
        frequency = coder.frequency[symbol]
        state = coder.high[lane] << 8 | coder.low[lane]
        if coder.high[lane] >= frequency:
            coder.cursor -= 1
            coder.cursor[0] = coder.low[lane]
            state >>= 8
        coder.high[lane], coder.low[lane] = state // frequency, state % frequency + coder.start[symbol]


cdef void encode_wide(
    Coder* coder, const uint8_t* values, const uint8_t* contexts, size_t start, size_t end
) noexcept nogil:
    cdef uint32_t state, entry, frequency, lane
    cdef size_t i
    for i in reversed(range(start, end)):
        lane = i & (coder.lanes - 1)
        entry = coder.table[values[i] + (256 * contexts[i] if contexts else 0)]
        state, frequency = coder.state[lane], entry & 0xFFFF
        if state >> (31 - WIDE_BITS) >= frequency:
            coder.cursor -= 2
            store_word(coder.cursor, 2, state)
            state >>= 16
        coder.state[lane] = (state // frequency << WIDE_BITS) + state % frequency + (entry >> 16)


cdef size_t list_escapes(const Table* table, const uint8_t* values, size_t n, uint8_t* to) noexcept nogil:
    cdef uint16_t positions[MAX_SEARCH]
    cdef size_t start = 0, size, i, count = 0
    while start < n:
        size = min(n - start, MAX_SEARCH)
        for i in range(find_outside(values + start, size, table.first, table.count - 1, positions)):
            to[count] = values[start + positions[i]]
            count += 1
        start += size
    return count


cdef void write_rans(
    Writer* writer, const Table* table, int lanes, const uint8_t* values, const uint8_t* contexts, size_t n
) noexcept nogil:
    cdef Coder coder
    cdef size_t room = 3 * n // 2 + 6 * lanes + 64  # twelve bits a value, the states and the two sizes
    cdef uint8_t* end = reserve(&writer.arena, room + n) + room
    cdef size_t escapes = list_escapes(table, values, n, end), whole = n - n % lanes
    cdef uint8_t sizes[20]
    cdef int lane
    coder.narrow, coder.first, coder.count = table.narrow, table.first, table.count
    coder.lanes, coder.cursor, coder.upcoming = lanes, end, writer.upcoming
    if table.narrow:
        load_narrow_table(&coder, table)
        memset(coder.low, 0, lanes)
        memset(coder.high, 1, lanes)
        encode_narrow(&coder, values, whole, n)
        encode_narrow(&coder, values, vector.encode_bytes(&coder, values, NULL, whole) if vector else 0, whole)
        coder.cursor -= 2 * lanes
        memcpy(coder.cursor, coder.low, lanes)
        memcpy(coder.cursor + lanes, coder.high, lanes)
    else:
        coder.table = <uint32_t*>reserve(&writer.arena, 4 * 256 * table.contexts)
        encoding_table(table, coder.table)
        for lane in range(lanes):
            coder.state[lane] = WIDE_FLOOR
        encode_wide(&coder, values, contexts, whole, n)
        encode_wide(
            &coder, values, contexts, vector.encode_bytes(&coder, values, contexts, whole) if vector else 0,
            whole
        )
        coder.cursor -= 4 * lanes
        memcpy(coder.cursor, coder.state, 4 * lanes)
    cdef size_t length = put_varint(put_varint(sizes, end - coder.cursor), escapes) - <uint8_t*>sizes
    memcpy(coder.cursor - length, sizes, length)
    emit(writer, coder.cursor - length, end + escapes - (coder.cursor - length))


cdef bint open_rans(
    Decoder* decoder, Reader* reader, Arena* arena, const Table* table, int lanes
) noexcept nogil:
    cdef Coder* coder = &decoder.coder
    cdef uint64_t size = take_varint(reader), escapes = take_varint(reader)
    cdef size_t state_bytes = lanes * (2 if table.narrow else 4)
    cdef const uint8_t* states = take(reader, size)
    coder.escapes = decoder.words_end = take(reader, escapes)
    if not reader.ok or size < state_bytes:
        return False
    coder.escape_count, coder.escapes_used = escapes, 0
    coder.narrow, coder.first, coder.count = table.narrow, table.first, table.count
    coder.lanes, coder.readable_end = lanes, reader.readable_end
    coder.cursor = <uint8_t*>states + state_bytes
    if table.narrow:
        load_narrow_table(coder, table)
        memcpy(coder.low, states, lanes)
        memcpy(coder.high, states + lanes, lanes)
    else:
        coder.table, coder.rank_count = wide_decoding_table(arena, table), 0
        memcpy(coder.state, states, state_bytes)
    return True


cdef inline uint8_t resolve(Coder* coder, uint8_t value) noexcept nogil:
    """An escape stands for the next listed byte. Running out of those shows at the end."""
    if <uint8_t>(value - coder.first) != coder.count:
        return value
    coder.escapes_used += 1
    return coder.escapes[coder.escapes_used - 1] if coder.escapes_used <= coder.escape_count else value


cdef bint decode_narrow(Coder* coder, uint8_t* values, size_t start, size_t end) noexcept nogil:
    cdef uint32_t state, symbol, slot, lane, half
    cdef size_t i
    for i in range(start, end):
        lane = i & (coder.lanes - 1)
        slot, symbol = coder.low[lane], 0
        for half in range(4):
            symbol += (slot > coder.last_slot_before[symbol + (8 >> half)]) << (3 - half)
        values[i] = resolve(coder, coder.first + symbol)
        state = coder.high[lane] * coder.frequency[symbol] + slot - coder.start[symbol]
        if state < 256:
            if coder.cursor >= coder.readable_end:
                return False
            state = state << 8 | coder.cursor[0]
            coder.cursor += 1
        coder.high[lane], coder.low[lane] = state >> 8, state & 255
    return True


cdef bint decode_wide(
    Coder* coder, uint8_t* values, const uint8_t* contexts, size_t start, size_t end
) noexcept nogil:
    cdef uint32_t state, entry, lane
    cdef size_t i
    for i in range(start, end):
        lane = i & (coder.lanes - 1)
        state = coder.state[lane]
        entry = coder.table[state % WIDE_SLOTS + (WIDE_SLOTS * contexts[i] if contexts else 0)]
        values[i] = resolve(coder, entry >> 24)
        state = (state >> WIDE_BITS) * ((entry >> WIDE_BITS) % WIDE_SLOTS) + entry % WIDE_SLOTS
        if state < <uint32_t>WIDE_FLOOR:
            if coder.readable_end - coder.cursor < 2:
                return False
            state = state << 16 | load_word(coder.cursor, 2)
            coder.cursor += 2
        coder.state[lane] = state
    return True


cdef bint decode_rans(Decoder* decoder, uint8_t* values, const uint8_t* contexts, size_t n) noexcept nogil:
    cdef Coder* coder = &decoder.coder
    cdef size_t i = vector.decode_bytes(coder, values, contexts, n) if vector else 0
    return decode_narrow(coder, values, i, n) if coder.narrow else decode_wide(coder, values, contexts, i, n)


cdef bint rans_ended_cleanly(const Decoder* decoder) noexcept nogil:
    """Whether all input was used, and every lane is back where its encoder began."""
    cdef const Coder* coder = &decoder.coder
    cdef uint32_t difference = 0
    cdef int lane
    for lane in range(coder.lanes):
        if coder.narrow:
            difference |= coder.low[lane] | coder.high[lane] ^ 1
        else:
            difference |= coder.state[lane] ^ WIDE_FLOOR
    return not difference and coder.cursor == decoder.words_end and coder.escapes_used == coder.escape_count
