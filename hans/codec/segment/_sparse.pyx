"""Takes one frequent word out, such as a pruned weight's zero, and leaves a bitmap of the others."""

from hans.codec.common._buffers cimport load_word, sample_position, store_word
from hans.codec.common._kernels cimport vector

cdef enum:
    MAX_SAMPLE = 512


cdef bint starts_sparse(const uint8_t* words, size_t n, int width) noexcept nogil:
    cdef size_t i, zeros = 0
    for i in range(min(n, 64)):
        zeros += load_word(words + i * width, width) << (65 - 8 * width) == 0
    return zeros >= 4


cdef bint find_fill(
    const uint8_t* words, size_t n, int width, bint is_float, const Tuning* tuning, uint64_t* fill
) noexcept nogil:
    cdef uint64_t sample[MAX_SAMPLE]
    cdef uint64_t candidates[3]
    cdef size_t counts[3]
    cdef size_t i, size = min(tuning.fill_sample, MAX_SAMPLE), common = 0
    cdef uint64_t other = 0
    cdef int k, best = 0
    if n < 128:
        return False
    for i in range(size):
        sample[i] = load_word(words + width * sample_position(i, n), width)
    # Zero, negative zero, and any word that fills three samples in a row.
    candidates[0], candidates[1], candidates[2] = 0, <uint64_t>is_float << (8 * width - 1), 0
    for i in range(2, size):
        if sample[i] == sample[i - 1] and sample[i] == sample[i - 2]:
            candidates[2] = sample[i]
    for k in range(3):
        counts[k] = 0
        for i in range(size):
            counts[k] += sample[i] == candidates[k]
        if counts[k] > counts[best] and (k < 2 or counts[k] >= size // 4):
            best = k
    fill[0] = candidates[best]
    if width > 1:
        return counts[best] >= size // (tuning.float_fill_share if is_float else tuning.integer_fill_share)
    # rANS codes single bytes as well by itself, but is slower on masks, and coarse near certainty.
    for i in range(size):
        other = other if sample[i] == fill[0] else sample[i]
    for i in range(size):
        common += sample[i] == fill[0] or sample[i] == other
    return common == size or counts[best] >= size * 7 // 8


cdef size_t compact(
    const uint8_t* words, size_t n, int width, uint64_t fill, uint8_t* bitmap, uint8_t* kept
) noexcept nogil:
    cdef uint8_t* to = kept
    cdef size_t i = vector.compact(words, n, width, fill, bitmap, &to) if vector else 0
    cdef uint64_t word
    for i in range(i, n):
        word = load_word(words + i * width, width)
        bitmap[i // 8] = (bitmap[i // 8] if i % 8 else 0) | (word != fill) << i % 8
        store_word(to, width, word)
        to += width * (word != fill)
    return (to - kept) // width


cdef size_t count_kept(const uint8_t* bitmap, size_t n) noexcept nogil:
    cdef size_t i, count = 0
    cdef uint64_t word
    for i in range(n // 64):  # in plain arithmetic, as a baseline x86-64 has no instruction for it
        word = load_word(bitmap + 8 * i, 8)
        word -= word >> 1 & 0x5555555555555555ULL
        word = (word & 0x3333333333333333ULL) + (word >> 2 & 0x3333333333333333ULL)
        count += ((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0FULL) * 0x0101010101010101ULL >> 56
    for i in range(n - n % 64, n):
        count += bitmap[i // 8] >> i % 8 & 1
    return count


cdef void expand(
    const uint8_t* kept, const uint8_t* bitmap, size_t n, int width, uint64_t fill, uint8_t* words
) noexcept nogil:
    cdef size_t i = vector.expand(&kept, bitmap, n, width, fill, words) if vector else 0
    cdef bint is_kept
    for i in range(i, n):
        is_kept = bitmap[i // 8] >> i % 8 & 1
        store_word(words + i * width, width, load_word(kept, width) if is_kept else fill)
        kept += width * is_kept
