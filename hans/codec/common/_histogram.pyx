"""Counts bytes, and says in fixed point what they would cost."""

from libc.stdint cimport uint16_t
from libc.string cimport memcpy, memset

from hans.codec.common._buffers cimport bit_length, load_word, sample_position
from hans.codec.common._fields cimport MAX_SEARCH, find_outside, split_top
from hans.codec.common._kernels cimport COUNT_STEP, vector

cdef enum:
    LOG_BITS = 13
    MAX_CONTEXTS = 4
    MIN_CONCENTRATED = 16384  # values, for a sample to be worth taking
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


cdef inline uint8_t symbol_at(const uint8_t* words, size_t i, int width) noexcept nogil:
    cdef uint8_t top = words[(i + 1) * width - 1]
    return top if width == 1 else <uint8_t>(top << 1 | top >> 7)


cdef bint count_if_concentrated(Histogram* histogram, const uint8_t* words, size_t n, int width) noexcept nogil:
    """Exponents mostly take a few neighbouring values, which vectors count several times as fast."""
    cdef uint16_t positions[MAX_SEARCH]
    cdef uint8_t tops[MAX_SEARCH]
    cdef uint8_t last[4 * COUNT_STEP]
    cdef const uint8_t* block
    cdef uint32_t inside[16]
    cdef uint64_t most
    cdef size_t i, size, done = 0
    memset(histogram.counts, 0, sizeof(histogram.counts))
    for i in range(256):
        histogram.counts[symbol_at(words, 32 * sample_position(i // 32, n // 32) + i % 32, width)] += 1
    cdef uint8_t first = likeliest_window(histogram, 16, &most)
    if most < 250:
        return False
    memset(histogram.counts, 0, sizeof(histogram.counts))
    memset(inside, 0, sizeof(inside))
    while done < n:
        block, size = words + done * width, min((n - done) // COUNT_STEP, 4) * COUNT_STEP
        if not size:  # the last few, padded with the window's first
            memset(last, first if width == 1 else first >> 1 | first << 7, COUNT_STEP * width)
            memcpy(last, block, (n - done) * width)
            block, size = last, COUNT_STEP
            inside[0] -= done + size - n
        if vector.count_window(block, size, width, first, inside, tops):
            for i in range(find_outside(tops, size, first, 15, positions)):
                histogram.counts[tops[positions[i]]] += 1
                inside[(tops[positions[i]] - first) & 15] -= 1
        done += size
    for i in range(16):
        histogram.counts[(first + i) & 255] = inside[i]
    histogram.total = n
    return True


cdef void count_tops(Histogram* histogram, const uint8_t* words, size_t n, int width, uint8_t* scratch) noexcept nogil:
    if not (vector and n >= MIN_CONCENTRATED and count_if_concentrated(histogram, words, n, width)):
        split_top(words, n, width, scratch, scratch + n)
        count_all(histogram, scratch, n)


cdef void count_all(Histogram* histogram, const uint8_t* values, size_t n) noexcept nogil:
    cdef uint32_t tables[8 * TABLE]
    cdef size_t i
    if vector and n >= MIN_CONCENTRATED and count_if_concentrated(histogram, values, n, 1):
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
