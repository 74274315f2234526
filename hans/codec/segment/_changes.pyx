"""The few words that differ from a base, coded given the size of the base's word.

A step of training moves all weights by about the same amount, so it shows mostly in the small ones, whose floats lie
close together. Words therefore fall into classes by their exponent. Each class lists its changes by their rank among
the words that are that small. Most move by one float; a second list has those that move further.
"""

from libc.stdint cimport uint16_t
from libc.string cimport memcpy, memset

from hans.codec.common._arena cimport reserve
from hans.codec.common._buffers cimport bit_length, ceil_div, emit, load_word, sample_position, store_word, take
from hans.codec.common._buffers cimport trailing_zeros
from hans.codec.common._kernels cimport Bits, vector
from hans.codec.common._tuning cimport Tuning
from hans.codec.entropy._gaps cimport BitReader, put_bits, put_list, put_number, take_bits, take_list, take_number

# Loops are written per word type. A last argument picks the type.
ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t

cdef enum:
    MAX_CLASSES = 7
    COUNT_ORDER = 4
    SAMPLE = 256


cdef inline uint32_t* reserve_list(Arena* arena, size_t count) noexcept nogil:
    return <uint32_t*>reserve(arena, 4 * count)


cdef inline Word word_at(const uint8_t* words, size_t i, Word _zero) noexcept nogil:
    return load_word(words + i * sizeof(Word), sizeof(Word))


cdef inline int key_of(Word word) noexcept nogil:
    """The eight bits below the sign."""
    return <Word>(word << 1) >> 8 * sizeof(Word) - 8


cdef void find_changes(Changes* changes, Arena* arena) noexcept nogil:
    cdef int width = changes.width
    cdef uint32_t* to = reserve_list(arena, changes.n)
    changes.positions = to
    cdef size_t i = vector.list_changed(changes.words, changes.base, changes.n, width, &to) if vector else 0
    for i in range(i, changes.n):
        to[0] = i
        to += load_word(changes.words + i * width, width) != load_word(changes.base + i * width, width)
    changes.count = to - changes.positions


cdef size_t list_small(const uint8_t* words, size_t n, int limit, uint32_t* positions, Word zero) noexcept nogil:
    cdef uint32_t* to = positions
    cdef size_t i = vector.list_small(words, n, sizeof(Word), limit, &to) if vector and limit else 0
    for i in range(i, n):
        to[0] = i
        to += key_of(word_at(words, i, zero)) < limit
    return to - positions


cdef int choose_limits(
    const Changes* changes, const uint32_t* moved, int octave, const Tuning* tuning, int* limits, Word zero
) noexcept nogil:
    """`moved` counts the changes below each key. Returns the number of classes."""
    cdef uint32_t sampled[256]
    cdef size_t i, below = 0, most = max(SAMPLE // tuning.small_share, SAMPLE * changes.count // changes.n)
    cdef int limit = 0, classes = 1
    if changes.count < 2 * tuning.min_class:
        return 1
    memset(sampled, 0, sizeof(sampled))
    for i in range(SAMPLE):
        sampled[key_of(word_at(changes.base, sample_position(i, changes.n), zero))] += 1
    while limit < 255 and below + sampled[limit] <= most:
        below, limit = below + sampled[limit], limit + 1
    if 2 * moved[limit] * SAMPLE < 3 * below * changes.count:  # small words change no more often than others
        return 1
    while classes < MAX_CLASSES and limit > 0 and moved[limit] >= tuning.min_class:
        limits[classes - 1] = limit
        classes, limit = classes + 1, limit - tuning.class_octaves * octave
    return classes


cdef void write_class(
    Bits* bits, Arena arena, uint32_t* items, const uint32_t* differences, size_t count, size_t population, int drop,
    Word _zero
) noexcept nogil:
    """`items` holds the ranks."""
    cdef uint32_t* far = reserve_list(&arena, count)
    cdef uint32_t* rests = reserve_list(&arena, count)
    cdef size_t i, far_count = 0, lengths = 0
    cdef Word negative, distance
    put_number(bits, count, COUNT_ORDER)
    if not count:
        return
    for i in range(count):
        negative = differences[i] >> 8 * sizeof(Word) - 1
        distance = <Word>((differences[i] ^ 0 - negative) + negative) >> drop
        items[i] = items[i] << 1 | negative
        far[far_count], rests[far_count] = i, distance - 2
        far_count += distance > 1
    put_list(bits, items, count, population, 1)
    put_number(bits, far_count, 0)
    if not far_count:
        return
    put_list(bits, far, far_count, count, 0)
    for i in range(far_count):
        lengths += bit_length(rests[i])
    cdef int order = lengths // far_count
    put_bits(bits, order, 5)
    for i in range(far_count):
        put_number(bits, rests[i], order)


cdef void write_as(Writer* writer, const Changes* changes, int mantissa_bits, Word zero) noexcept nogil:
    cdef const uint8_t* words = changes.words
    cdef const uint8_t* base = changes.base
    cdef uint8_t* start = reserve(&writer.arena, changes.count * (7 + 2 * sizeof(Word)) + 256)
    cdef Arena arena = writer.arena
    cdef uint32_t* ranks = reserve_list(&arena, changes.count)
    cdef uint32_t* differences = reserve_list(&arena, changes.count)
    cdef uint32_t* members = reserve_list(&arena, changes.n)
    cdef uint32_t moved[257]
    cdef int limits[MAX_CLASSES]
    cdef size_t i, at, count = 0, kept, population
    cdef int number, limit, classes = 1
    cdef Word old, difference, used = 0
    cdef bint is_small
    memset(moved, 0, sizeof(moved))
    memset(limits, 0, sizeof(limits))
    for at in changes.positions[:changes.count]:
        old = word_at(base, at, zero)
        used |= word_at(words, at, zero) - old
        moved[key_of(old) + 1] += 1
    if mantissa_bits >= 0:
        for i in range(256):
            moved[i + 1] += moved[i]
        classes = choose_limits(
            changes, moved, 1 << max(9 + mantissa_bits - 8 * <int>sizeof(Word), 0), writer.tuning, limits, zero
        )
    cdef int drop = trailing_zeros(used)
    cdef Bits bits = Bits(start, 0, 0)
    put_bits(&bits, classes | drop << 3, 8)
    for number in range(classes - 1):
        put_bits(&bits, limits[number], 8)

    limit = limits[0]
    for at in changes.positions[:changes.count]:
        old = word_at(base, at, zero)
        ranks[count], differences[count] = at, <Word>(word_at(words, at, zero) - old)
        count += key_of(old) >= limit
    write_class(&bits, arena, ranks, differences, count, changes.n, drop, zero)
    population = list_small(base, changes.n, limit, members, zero) if classes > 1 else 0
    for number in range(1, classes):
        count, kept, limit = 0, 0, limits[number]
        for i in range(population):
            at = members[i]
            old = word_at(base, at, zero)
            difference, is_small = word_at(words, at, zero) - old, key_of(old) < limit
            members[kept], ranks[count], differences[count] = at, i, difference
            kept, count = kept + is_small, count + ((difference != 0) > is_small)
        write_class(&bits, arena, ranks, differences, count, population, drop, zero)
        population = kept
    emit(writer, start, bits.next - start + (bits.filled > 0))


cdef void write_changes(Writer* writer, const Changes* changes, int mantissa_bits) noexcept nogil:
    if changes.width == 1:
        write_as(writer, changes, mantissa_bits, <uint8_t>0)
    elif changes.width == 2:
        write_as(writer, changes, mantissa_bits, <uint16_t>0)
    else:
        write_as(writer, changes, mantissa_bits, <uint32_t>0)


cdef inline void move(uint8_t* words, uint32_t item, uint32_t distance, Word zero) noexcept nogil:
    """An item is a position above a sign."""
    cdef uint32_t negative = item & 1, old = word_at(words, item >> 1, zero)
    store_word(words + (item >> 1) * sizeof(Word), sizeof(Word), old + (distance ^ 0 - negative) + negative)


cdef bint read_class(
    BitReader* source, Arena arena, uint8_t* words, const uint32_t* members, size_t population, int drop, Word zero
) noexcept nogil:
    """`members` is NULL for all the words."""
    cdef size_t i, count = take_number(source, COUNT_ORDER)
    if not 0 < count <= population:
        return not count
    cdef uint32_t* items = reserve_list(&arena, count)
    if not take_list(source, items, count, population, 1):
        return False
    if members:
        for i in range(count):
            items[i] = members[items[i] >> 1] << 1 | items[i] & 1
    for i in range(count):
        move(words, items[i], 1U << drop, zero)
    cdef size_t far_count = take_number(source, 0)
    if not 0 < far_count <= count:
        return not far_count
    cdef uint32_t* far = reserve_list(&arena, far_count)
    if not take_list(source, far, far_count, count, 0):
        return False
    cdef BitReader bits = source[0]
    cdef int order = take_bits(&bits, 5)
    for i in range(far_count):
        move(words, items[far[i]], take_number(&bits, order) + 1 << drop, zero)
    source[0] = bits
    return True


cdef bint read_as(BitReader* bits, Arena* arena, uint8_t* words, size_t n, Word zero) noexcept nogil:
    cdef int number, limit, classes = take_bits(bits, 3), drop = take_bits(bits, 5)
    cdef uint32_t* lists[2]
    cdef const uint32_t* members = NULL
    cdef uint32_t* smaller
    cdef size_t at, kept, population = n
    if drop >= (8 * sizeof(Word) if classes else 1) or max(classes, 1) > bits.end // 8:
        return False
    bits.at, lists[0], lists[1] = 8 * max(classes, 1), reserve_list(arena, n), reserve_list(arena, n)
    for number in range(classes):
        # The next class is listed first, while these words are still the base's.
        smaller, kept, limit = lists[number % 2], 0, bits.data[number + 1]
        if number + 1 < classes and not members:
            kept = list_small(words, n, limit, smaller, zero)
        elif number + 1 < classes:
            for at in members[:population]:
                smaller[kept] = at
                kept += key_of(word_at(words, at, zero)) < limit
        if not read_class(bits, arena[0], words, members, population, drop, zero):
            return False
        members, population = smaller, kept
    return ceil_div(bits.at, 8) * 8 == bits.end


cdef bint read_changes(Reader* reader, Arena* arena, uint8_t* words, size_t n, int width) noexcept nogil:
    cdef size_t size = reader.end - reader.next
    cdef uint8_t* padded = reserve(arena, size + 16)
    cdef BitReader bits = BitReader(padded, 0, 8 * size)
    memcpy(padded, take(reader, size), size)
    memset(padded + size, 0, 16)
    if width == 1:
        return read_as(&bits, arena, words, n, <uint8_t>0)
    if width == 2:
        return read_as(&bits, arena, words, n, <uint16_t>0)
    return read_as(&bits, arena, words, n, <uint32_t>0)
