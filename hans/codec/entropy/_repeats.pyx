"""Predicts whether zstd would win, at a small share of the cost of trying it.

Every short run of bytes, a gram, is hashed, and the least hashes of each chunk are its fingerprints.
Content decides which grams these are, so repeated content repeats its fingerprints at any distance.
Hashes are odd; a fingerprint that occurs twice within its own chunk is marked by being even.
"""

from libc.stdint cimport UINT32_MAX, uint32_t, uint64_t
from libc.string cimport memset

from hans.codec.common._buffers cimport bit_length, ceil_div, load_word
from hans.codec.common._histogram cimport ONE_BIT, ONE_BYTE, Histogram, count_sample, entropy
from hans.codec.common._kernels cimport vector

cdef enum:
    LANES = 8  # fingerprints per chunk
    MAX_CHUNKS = 256
    MAX_GRAM = 32
    SEEN_SIZE = 4096
    PARTS = 16


cdef void fingerprint(
    const uint8_t* data, size_t chunks, size_t chunk_size, int stride, int gram, uint32_t* prints
) noexcept nogil:
    cdef size_t chunk = vector.fingerprint(data, chunks, chunk_size, stride, gram, prints) if vector else 0
    cdef size_t at
    cdef int k, words = ceil_div(gram, 4)
    cdef uint32_t value, last_mask = UINT32_MAX >> 8 * (4 * words - gram)
    cdef uint32_t* least
    cdef const uint8_t* start
    for chunk in range(chunk, chunks):
        least = prints + LANES * chunk
        memset(least, 255, 4 * LANES)
        for at in range(chunk_size // stride):
            at *= stride
            start, value = data + chunk * chunk_size + at, 1
            for k in range(words - 1):
                value = (value + load_word(start + 4 * k, 4)) * 0x9E3779B1U
                value ^= value >> 16  # or the zeros that end widened floats would stay
            value = (value + (load_word(start + 4 * words - 4, 4) & last_mask)) * 0x85EBCA6BU | 1
            value -= value == least[at // 4 % LANES]
            least[at // 4 % LANES] = min(least[at // 4 % LANES], value)


cdef size_t repeated_bytes(const uint8_t* data, size_t size, int gram, int stride, size_t chunks) noexcept nogil:
    """An estimate. A repeated gram is a fingerprint in both its places about half of the time."""
    cdef uint32_t prints[LANES * MAX_CHUNKS]
    cdef uint32_t seen[SEEN_SIZE]
    cdef size_t i, slot, hits = 0, usable = size - MAX_GRAM - 4
    cdef size_t chunk_size = 32 * ceil_div(usable, 32 * chunks)
    cdef int seen_bits = bit_length(2 * LANES * chunks - 1)
    chunks = usable // chunk_size
    fingerprint(data, chunks, chunk_size, stride, gram, prints)
    memset(seen, 255, 4 << seen_bits)
    for i in range(LANES * chunks):
        slot = <uint32_t>((prints[i] | 1) * 0x9E3779B1U) >> (32 - seen_bits)
        hits += (seen[slot] == prints[i] | 1) | (~prints[i] & 1)
        seen[slot] = prints[i] | 1
    return min(size, 2 * size * hits // (LANES * chunks))


cdef inline size_t gram_worth(size_t bits, size_t size, size_t coded_size) noexcept nogil:
    """Grams must be long enough that chance does not repeat them, and that a match would pay."""
    return max(4, ceil_div(bits * size, 8 * max(coded_size, 1)))


cdef bint has_repeats(const uint8_t* data, size_t size, size_t coded_size, const Tuning* tuning) noexcept nogil:
    cdef size_t gram = min(gram_worth(31, size, coded_size), MAX_GRAM)
    cdef size_t window = min(size, tuning.repeat_window)
    if size < tuning.min_searched:
        return False
    return repeated_bytes(data + size - window, window, gram, 4, MAX_CHUNKS // 8) > window // tuning.plane_repeats


cdef size_t size_by_parts(const uint8_t* data, size_t size, size_t parts) noexcept nogil:
    """What the plain bytes would cost with a table for each part, as zstd has."""
    cdef Histogram histogram
    cdef size_t part, length = size // parts
    cdef uint64_t cost, total = 0
    cdef int value
    for part in range(parts):
        count_sample(&histogram, data + part * length, length, 1024)
        cost = entropy(&histogram)
        for value in range(256):  # a sample looks cheaper than its source, by this much per symbol seen
            cost += ONE_BIT * 3 // 4 * (histogram.counts[value] > 0)
        total += cost * length // histogram.total
    return total // ONE_BYTE


cdef bint zstd_may_win(
    const uint8_t* data, size_t size, int width, size_t coded_size, const Tuning* tuning
) noexcept nogil:
    cdef size_t unit = min(width, 4), window = min(size, 32768)
    cdef size_t gram = unit * ceil_div(gram_worth(30 if width == 1 else 26, size, coded_size), unit)
    cdef size_t short_gram = unit * ceil_div(gram_worth(18, size, coded_size), unit)
    if size < tuning.min_searched or gram > MAX_GRAM:
        return size >= tuning.min_searched
    # Short matches pay only if they are very many, as with doubled values, so a window shows them.
    cdef const uint8_t* middle = data + (size - window) // 8 * 4
    if short_gram < gram and repeated_bytes(middle, window, short_gram, unit, 32) > window // tuning.short_repeats:
        return True
    cdef size_t plain_size = size_by_parts(data, size, 1 + (size >= 8192))
    # Where planes do much better than plain bytes, the data are words indeed, and repeat only as words.
    cdef bint is_words = plain_size > coded_size + size // 20
    if not is_words and size >= 16384:
        plain_size = size_by_parts(data, size, min(PARTS, size // 4096))
    cdef size_t repeated = repeated_bytes(data, size, gram, unit if is_words else 1, MAX_CHUNKS >> 2 * is_words)
    return repeated > size // tuning.long_repeats or plain_size + size // 100 < coded_size + 3 * repeated
