"""Counts bytes, and says in fixed point what they would cost."""

from libc.stdint cimport uint16_t
from libc.string cimport memset

from hans.codec.common._buffers cimport BLOCK, bit_length, load_word, sample_position
from hans.codec.common._fields cimport find_outside
from hans.codec.common._kernels cimport vector

cdef enum:
    LOG_BITS = 13
    MAX_CONTEXTS = 4
    # A count cannot rise again until its last store has landed, so neighbours go to different tables.
    # The padding keeps equal values from sharing their low address bits.
    TABLE = 256 + 16

cdef uint32_t log_table[1 << LOG_BITS]


cdef void build_log_table() noexcept:
    cdef uint64_t mantissa
    cdef uint32_t value, log
    for value in range(1, 1 << LOG_BITS):
        log = bit_length(value) - 1
        mantissa = <uint64_t>value << (30 - log)
        for _ in range(16):  # each squaring gives one more bit of the logarithm
            mantissa = mantissa * mantissa >> 30
            log = 2 * log + (mantissa >> 31)
            mantissa >>= mantissa >> 31
        log_table[value] = log


build_log_table()


cdef uint32_t log2_fixed(uint64_t value) noexcept nogil:
    """In units of 1/ONE_BIT; 0 for 0."""
    if value < 1 << LOG_BITS:
        return log_table[value]
    cdef int excess = bit_length(value) - LOG_BITS
    return log_table[value >> excess] + excess * ONE_BIT


cdef inline void count_eight(uint32_t* tables, const uint8_t* values, int table_count) noexcept nogil:
    cdef uint32_t four
    cdef int half, k
    for half in range(2):
        four = load_word(values + 4 * half, 4)
        for k in range(4):
            tables[(4 * half + k) % table_count * TABLE + (four >> 8 * k & 255)] += 1


cdef inline void add_up(Histogram* histogram, const uint32_t* tables, int table_count) noexcept nogil:
    cdef uint32_t count, total = 0
    cdef int value, k
    for value in range(256):
        count = 0
        for k in range(table_count):
            count += tables[k * TABLE + value]
        histogram.counts[value] = count
        total += count
    histogram.total = total


cdef int likeliest_window(const Histogram* histogram, int length, uint64_t* most) noexcept nogil:
    """The first byte of the run of `length`, modulo 256, with the highest count, which goes to `most`."""
    cdef uint64_t mass = 0
    cdef int i, first = 0
    most[0] = 0
    for i in range(length):
        mass += histogram.counts[i]
    for i in range(256):
        if mass > most[0]:
            most[0], first = mass, i
        mass = mass + histogram.counts[(i + length) & 255] - histogram.counts[i]
    return first


cdef bint count_if_concentrated(Histogram* histogram, const uint8_t* values, size_t n) noexcept nogil:
    """Exponents mostly take a few neighbouring values, which vectors count several times as fast."""
    cdef uint16_t positions[BLOCK]
    cdef uint64_t most
    cdef size_t i, done = 0
    count_sample(histogram, values, n, 512)
    cdef int first = likeliest_window(histogram, 16, &most)
    if most < 500:
        return False
    memset(histogram.counts, 0, sizeof(histogram.counts))
    while done + BLOCK <= n:
        vector.count_window(values + done, BLOCK, first, histogram.counts)
        for i in range(find_outside(values + done, BLOCK, first, 15, positions)):
            histogram.counts[values[done + positions[i]]] += 1
        done += BLOCK
    for i in range(done, n):
        histogram.counts[values[i]] += 1
    histogram.total = n
    return True


cdef void count_all(Histogram* histogram, const uint8_t* values, size_t n) noexcept nogil:
    cdef uint32_t tables[8 * TABLE]
    cdef size_t i
    if vector and n >= 16384 and count_if_concentrated(histogram, values, n):
        return
    memset(tables, 0, sizeof(tables))
    for i in range(n // 8):
        count_eight(tables, values + 8 * i, 8)
    for i in range(n - n % 8, n):
        tables[values[i]] += 1
    add_up(histogram, tables, 8)


cdef void count_sample(Histogram* histogram, const uint8_t* values, size_t n, size_t sample) noexcept nogil:
    """Count `sample` values from all over, in runs of 16, or every value if that is little more."""
    cdef uint32_t tables[4 * TABLE]
    cdef size_t i, at
    cdef bint is_whole = n <= 2 * sample
    if is_whole and n > 8192:
        count_all(histogram, values, n)
        return
    memset(tables, 0, sizeof(tables))
    for i in range((n if is_whole else sample) // 16):
        at = 16 * (i if is_whole else sample_position(i, n // 16))
        count_eight(tables, values + at, 4)
        count_eight(tables, values + at + 8, 4)
    for i in range(n - n % 16 if is_whole else n, n):
        tables[values[i]] += 1
    add_up(histogram, tables, 4)


cdef void count_by_context(
    Histogram* histograms, int count, const uint8_t* values, const uint8_t* contexts, size_t n
) noexcept nogil:
    cdef uint32_t tables[MAX_CONTEXTS][2 * TABLE]
    cdef size_t i
    memset(tables, 0, sizeof(tables))
    for i in range(n // 2):
        tables[contexts[2 * i]][values[2 * i]] += 1
        tables[contexts[2 * i + 1]][TABLE + values[2 * i + 1]] += 1
    if n % 2:
        tables[contexts[n - 1]][values[n - 1]] += 1
    for i in range(<size_t>count):
        add_up(&histograms[i], tables[i], 2)


cdef uint64_t entropy(const Histogram* histogram) noexcept nogil:
    """The ideal cost of all the counted values."""
    cdef uint64_t cost = <uint64_t>histogram.total * log2_fixed(histogram.total)
    cdef int value
    for value in range(256):
        cost -= <uint64_t>histogram.counts[value] * log2_fixed(histogram.counts[value])
    return cost


cdef uint64_t binary_entropy(uint64_t ones, uint64_t total) noexcept nogil:
    return total * log2_fixed(total) - ones * log2_fixed(ones) - (total - ones) * log2_fixed(total - ones)
