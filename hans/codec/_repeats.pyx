"""Predicts whether zstd would win, at a small share of the cost of trying it.

Every short run of bytes, a gram, is hashed, and the least hashes of each chunk are its fingerprints.
Content decides which grams these are, so repeated content repeats its fingerprints at any distance.
"""

from libc.stdint cimport UINT32_MAX, uint32_t, uint64_t
from libc.string cimport memset

from hans.codec._buffers cimport ceil_div, load_word
from hans.codec._histogram cimport ONE_BIT, ONE_BYTE, Histogram, count_sample, entropy
from hans.codec._simd cimport vector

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
            value = (value + (load_word(start + 4 * words - 4, 4) & last_mask)) * 0x85EBCA6BU
            least[at // 4 % LANES] = min(least[at // 4 % LANES], value)


cdef bint has_repeats(const uint8_t* data, size_t size, size_t coded_size, bint thorough) noexcept nogil:
    cdef uint32_t prints[LANES * MAX_CHUNKS]
    cdef uint32_t seen[SEEN_SIZE]
    cdef size_t i, slot, hits = 0
    if size < 4 * MAX_GRAM:
        return False
    # A gram is long enough that chance does not repeat it, and that a match would pay for itself.
    cdef size_t gram = max(4, ceil_div((26 if thorough else 31) * size, 8 * max(coded_size, 1)))
    if gram > MAX_GRAM and thorough:
        return True
    cdef size_t usable = size - MAX_GRAM - 4
    cdef size_t chunk_size = 32 * ceil_div(usable, 32 * (MAX_CHUNKS if thorough else MAX_CHUNKS // 8))
    cdef size_t chunks = usable // chunk_size
    fingerprint(data, chunks, chunk_size, 1 if thorough else 4, min(gram, MAX_GRAM), prints)
    cdef int seen_bits = 12 if thorough else 10
    memset(seen, 255, 4 << seen_bits)
    for i in range(LANES * chunks):
        slot = <uint32_t>(prints[i] * 0x9E3779B1U) >> (32 - seen_bits)
        hits += seen[slot] == prints[i]
        seen[slot] = prints[i]
    return hits > LANES * chunks // (400 if thorough else 32)


cdef bint has_cheaper_parts(const uint8_t* data, size_t size, size_t coded_size) noexcept nogil:
    """Whether plain bytes, with a table for each part as zstd has, would cost a percent less."""
    cdef Histogram histogram
    cdef size_t part, parts = min(PARTS, size // 4096), length
    cdef uint64_t cost, total = 0
    cdef int value
    for part in range(parts):
        length = size // parts
        count_sample(&histogram, data + part * length, length, 1024)
        cost = entropy(&histogram)
        for value in range(256):  # a sample looks cheaper than its source, by this much per symbol seen
            cost += ONE_BIT * 3 // 4 if histogram.counts[value] else 0
        total += cost * length // histogram.total
    return parts > 0 and total // ONE_BYTE + size // 100 < coded_size
