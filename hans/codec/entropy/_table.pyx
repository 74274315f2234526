"""Frequency tables: fitted to a histogram, written and read."""

from libc.stdint cimport int64_t, uint32_t

from hans.codec.common._buffers cimport bit_length, take_word
from hans.codec.common._histogram cimport ONE_BYTE, likeliest_window, log2_fixed
from hans.codec.common._kernels cimport WIDE_BITS

cdef enum:
    NARROW_SYMBOLS = 15


cdef inline int slots_of(const Table* table) noexcept nogil:
    return 256 if table.narrow else 1 << WIDE_BITS


cdef inline int largest_frequency(const Table* table) noexcept nogil:
    return 127 if table.narrow else (1 << WIDE_BITS) - 1


cdef void apportion(Table* table, int context, const Histogram* histogram, bint exact) noexcept nogil:
    """Share out the slots. Unless the histogram is exact, symbols that it lacks get one too."""
    cdef uint64_t counts[257]
    cdef uint16_t* frequency = table.frequency[context]
    cdef int i, best, given = 0, symbols = table.count + 1
    cdef int slots = slots_of(table), largest = largest_frequency(table), free_slots = slots
    cdef uint64_t total = histogram.total, common = total, scale
    counts[table.count] = total
    for i in range(table.count):
        counts[i] = histogram.counts[(table.first + i) & 255]
        counts[table.count] -= counts[i]
    for i in range(symbols):
        frequency[i] = counts[i] > 0 or not (exact or i == 256)
        if counts[i] * slots < total:
            free_slots -= frequency[i]
            common -= counts[i]
    scale = (<uint64_t>free_slots << 32) // max(common, 1)
    for i in range(symbols):
        frequency[i] = max(<int>frequency[i], min(<int>((counts[i] * scale + (1ULL << 31)) >> 32), largest))
        given += frequency[i]
    # A slot is worth about count / (frequency + 1/2) to its symbol.
    while given < slots:
        best = -1
        for i in range(min(symbols, 256)):
            if frequency[i] < largest and (
                best < 0 or counts[i] * (2 * frequency[best] + 1) > counts[best] * (2 * frequency[i] + 1)
            ):
                best = i
        i = 1 if total else min(slots - given, largest - frequency[best])
        frequency[best] += i
        given += i
    while given > slots:
        best = -1
        for i in range(symbols):
            if frequency[i] > 1 and (
                best < 0 or counts[i] * (2 * frequency[best] - 1) < counts[best] * (2 * frequency[i] - 1)
            ):
                best = i
        frequency[best] -= 1
        given -= 1


cdef void fit_narrow(Table* table, const Histogram* histogram, const Tuning* tuning) noexcept nogil:
    """Take the likeliest window of bytes, less its rare ends."""
    cdef const uint32_t* counts = &histogram.counts[0]
    cdef uint64_t most, rare = histogram.total // tuning.narrow_rarity
    cdef int first = likeliest_window(histogram, NARROW_SYMBOLS, &most), count = NARROW_SYMBOLS
    # With frequencies below 128, it takes two symbols and the escape to fill the slots.
    while count > 2 and counts[first & 255] <= rare:
        first, count = first + 1, count - 1
    while count > 2 and counts[(first + count - 1) & 255] <= rare:
        count -= 1
    table.narrow, table.first, table.count, table.contexts = True, first & 255, count, 1
    apportion(table, 0, histogram, False)


cdef void fit_wide(
    Table* table, const Histogram* histograms, int contexts, bint exact, const Tuning* tuning
) noexcept nogil:
    """Leave the longest run of rare bytes to the escape."""
    cdef uint64_t count, total = 0
    cdef int i, context, run = 0, longest = 0, first = 0
    for context in range(contexts):
        total += histograms[context].total
    cdef uint64_t rare = max(total // tuning.wide_rarity, <uint64_t>(not exact))
    for i in range(512):
        count = 0
        for context in range(contexts):
            count += histograms[context].counts[i & 255]
        run = run + 1 if count <= rare else 0
        if longest < run < 256:
            longest, first = run, (i + 1) & 255
    table.narrow, table.first, table.count, table.contexts = False, first, 256 - longest, contexts
    for context in range(contexts):
        apportion(table, context, &histograms[context], exact)


cdef uint64_t table_cost(const Table* table, const Histogram* histograms) noexcept nogil:
    """What the counted values cost under this table."""
    cdef uint64_t count, escapes, cost = 0, full = log2_fixed(slots_of(table))
    cdef int context, i
    for context in range(table.contexts):
        escapes = histograms[context].total
        for i in range(table.count):
            count = histograms[context].counts[(table.first + i) & 255]
            cost += count * (full - log2_fixed(table.frequency[context][i]))
            escapes -= count
        cost += escapes * (full - log2_fixed(table.frequency[context][table.count]) + ONE_BYTE)
    return cost


cdef inline int golomb_order(int previous) noexcept nogil:
    return bit_length(previous) * 2 // 3


cdef uint8_t* write_table(const Table* table, uint8_t* to) noexcept nogil:
    """Each frequency is its difference from the one before, as an exponential Golomb code."""
    cdef uint64_t pending = 0, code
    cdef int context, i, previous, difference, order, length, bits = 0
    to[0], to[1] = table.first, table.count - 1
    to += 2
    for context in range(table.contexts):
        previous = 0
        for i in range(table.count + 1):
            difference, order = table.frequency[context][i] - previous, golomb_order(previous)
            code = (2 * difference if difference >= 0 else -2 * difference - 1) + (1 << order)
            length = 2 * bit_length(code) - 1 - order
            pending, bits = pending << length | code, bits + length
            while bits >= 8:
                bits -= 8
                to[0] = <uint8_t>(pending >> bits)
                to += 1
            previous += difference
    to[0] = <uint8_t>(pending << (8 - bits))
    return to + (bits > 0)


cdef struct BitReader:
    Reader* source
    uint64_t pending
    int bits


cdef inline uint64_t take_bits(BitReader* reader, int count) noexcept nogil:
    while reader.bits < count:
        reader.pending = reader.pending << 8 | take_word(reader.source, 1)
        reader.bits += 8
    reader.bits -= count
    return reader.pending >> reader.bits & ((1ULL << count) - 1)


cdef bint read_table(Table* table, Reader* reader, bint narrow, int contexts) noexcept nogil:
    cdef BitReader bits = BitReader(reader, 0, 0)
    cdef int64_t code, frequency, total
    cdef int context, i, order, length
    table.narrow, table.contexts = narrow, contexts
    table.first = take_word(reader, 1)
    table.count = take_word(reader, 1) + 1
    if narrow and table.count > NARROW_SYMBOLS:
        return False
    for context in range(contexts):
        frequency = total = 0
        for i in range(table.count + 1):
            order = length = golomb_order(frequency)
            while not take_bits(&bits, 1):
                length += 1
                if length > WIDE_BITS + 1:
                    return False
            code = (1 << length | take_bits(&bits, length)) - (1 << order)
            frequency += -(code + 1) // 2 if code & 1 else code // 2
            if not <int>narrow <= frequency <= (largest_frequency(table) if i < 256 else 0):
                return False
            table.frequency[context][i] = frequency
            total += frequency
        if total != slots_of(table):
            return False
    return reader.ok and not take_bits(&bits, bits.bits)
