"""Tiers: a code of fixed widths, with no state and no multiply.

A tier gives each value a field of a few bits, which names one of the commonest values or, if it is all ones, sends
the value on to the next tier. What the last tier sends on is raw. Each tier is a dense array of whole groups.
"""

from libc.string cimport memcpy, memset

from hans.codec.common._arena cimport reserve
from hans.codec.common._buffers cimport ceil_div, emit, put_varint, take, take_varint, take_word
from hans.codec.common._fields cimport pack_bits, unpack_bits
from hans.codec.common._kernels cimport TIER_GROUP, TIER_OVERRUN, vector
from hans.codec.entropy._stream cimport TIERS
from hans.codec.entropy._tier_table cimport MAX_TIER_BITS


cdef inline size_t padded(size_t n) noexcept nogil:
    return ceil_div(n, TIER_GROUP) * TIER_GROUP


cdef void encode_groups(Tier* tier, const uint8_t* values, size_t n) noexcept nogil:
    cdef uint8_t codes[TIER_GROUP]
    cdef size_t i, start = vector.encode_tier(tier, values, n) if vector else 0
    while start < n:
        for i in range(TIER_GROUP):
            tier.rest[0] = values[start + i] >> tier.low_bits
            codes[i] = tier.table[min(<uint8_t>(tier.rest[0] - tier.first), 15)]
            tier.rest += codes[i] == (1 << tier.bits) - 1
        pack_bits(codes, TIER_GROUP, 0, tier.bits, tier.fields)
        if tier.low_bits:
            pack_bits(values + start, TIER_GROUP, 0, tier.low_bits, tier.low_fields)
        tier.fields += TIER_GROUP // 8 * tier.bits
        tier.low_fields += TIER_GROUP // 8 * tier.low_bits
        start += TIER_GROUP


cdef void write_tiers(Writer* writer, const TierTable* table, const uint8_t* values, size_t n) noexcept nogil:
    cdef uint8_t last[TIER_GROUP]
    cdef uint8_t* header = reserve(&writer.arena, 1)
    cdef uint8_t* rest
    cdef const uint8_t* named = &table.values[0]
    cdef Tier tier
    cdef size_t whole, code, onward
    cdef int number
    header[0] = TIERS | table.low_bits << 3 | (table.count - 1) << 6
    emit(writer, header, 1)
    tier.upcoming = writer.upcoming
    for number in range(table.count):
        tier.bits, tier.low_bits, tier.first = table.bits[number], 0 if number else table.low_bits, table.first
        onward, whole = (1 << tier.bits) - 1, n - n % TIER_GROUP
        memset(tier.table, onward, 16)
        for code in reversed(range(onward)):
            tier.table[<uint8_t>(named[code] - table.first)] = code
        header = reserve(&writer.arena, 20)
        tier.low_fields = reserve(&writer.arena, padded(n) // 8 * (tier.low_bits + tier.bits))
        tier.fields = tier.low_fields + padded(n) // 8 * tier.low_bits
        tier.rest = rest = reserve(&writer.arena, padded(n))
        encode_groups(&tier, values, whole)
        memset(last, named[0] << tier.low_bits, TIER_GROUP)
        memcpy(last, values + whole, n - whole)
        encode_groups(&tier, last, padded(n) - whole)
        header[0] = tier.bits
        memcpy(header + 1, named, onward)
        emit(writer, header, put_varint(header + 1 + onward, tier.rest - rest) - header)
        whole = padded(n) // 8 * (tier.low_bits + tier.bits)
        emit(writer, tier.fields - whole, whole)
        values, n, named = rest, tier.rest - rest, named + onward
    emit(writer, values, n)


cdef bint decode_tier(Tier* tier, uint8_t* values, size_t n) noexcept nogil:
    cdef uint8_t codes[TIER_GROUP]
    cdef uint8_t low[TIER_GROUP]
    cdef size_t i, start = vector.decode_tier(tier, values, padded(n)) if vector else 0
    cdef bint goes_on
    while start < n and tier.rest <= tier.rest_end:
        unpack_bits(tier.fields, TIER_GROUP, 0, tier.bits, 0, codes)
        memset(low, 0, TIER_GROUP)
        if tier.low_bits:
            unpack_bits(tier.low_fields, TIER_GROUP, 0, tier.low_bits, 0, low)
        for i in range(TIER_GROUP):
            goes_on = codes[i] == (1 << tier.bits) - 1
            values[start + i] = (tier.rest if goes_on else &tier.table[codes[i]])[0] << tier.low_bits | low[i]
            tier.rest += goes_on
        tier.fields += TIER_GROUP // 8 * tier.bits
        tier.low_fields += TIER_GROUP // 8 * tier.low_bits
        start += TIER_GROUP
    return tier.rest <= tier.rest_end


cdef bint open_tier(Tier* tier, int low_bits, int later, Reader* reader, Arena* arena, size_t n) noexcept nogil:
    cdef Tier below
    tier.bits, tier.low_bits = take_word(reader, 1), low_bits
    if not 1 <= tier.bits <= MAX_TIER_BITS:
        return False
    cdef const uint8_t* named = take(reader, (1 << tier.bits) - 1)
    cdef size_t count = take_varint(reader)
    tier.low_fields = <uint8_t*>take(reader, padded(n) // 8 * low_bits)
    tier.fields = <uint8_t*>take(reader, padded(n) // 8 * tier.bits)
    if not reader.ok or count > n:
        return False
    memset(tier.table, 0, 16)
    memcpy(tier.table, named, (1 << tier.bits) - 1)
    tier.rest = reserve(arena, count + TIER_OVERRUN)
    tier.rest_end = tier.rest + count
    if later:
        return open_tier(&below, 0, later - 1, reader, arena, count) and (
            decode_tier(&below, tier.rest, count) and below.rest == below.rest_end
        )
    cdef const uint8_t* raw = take(reader, count)
    if raw:
        memcpy(tier.rest, raw, count)
    return reader.ok


cdef bint open_tiers(Tier* top, int header, Reader* reader, Arena* arena, size_t n) noexcept nogil:
    return open_tier(top, header >> 3 & 7, header >> 6, reader, arena, n)
