"""Integer differences, which turn sequences and slightly changed words into small numbers."""

from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from hans.codec.common._buffers cimport bit_length, load_word, sample_position, trailing_zeros

# Loops are written per word type so that the compiler vectorises them. A last argument picks the type.
ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    SAMPLE = 128


cdef inline Word word_at(const uint8_t* words, size_t i, Word word) noexcept nogil:
    memcpy(&word, words + i * sizeof(Word), sizeof(Word))
    return word


cdef inline Word fold(Word difference, int drop) noexcept nogil:
    """0, -1, 1, -2 become 0, 1, 2, 3, once the `drop` zero bits are gone."""
    cdef Word negative = difference >> (8 * sizeof(Word) - 1)
    return <Word>(difference ^ (0 - negative)) >> drop << 1 | negative


cdef inline Word unfold(Word folded, int drop) noexcept nogil:
    return <Word>(folded >> 1 ^ (0 - <Word>(folded & 1))) << drop


cdef Comparison compare_as(const uint8_t* words, const uint8_t* base, size_t n, Word zero) noexcept nogil:
    cdef Word same, used = 0
    cdef size_t i, start = 0, changed = n
    while start < n:  # in blocks so short that a word can count them, which vectorises without widening
        same = 0
        for i in range(start, min(start + (240 if Word is uint8_t else 4096), n)):
            same += word_at(words, i, zero) == word_at(base, i, zero)
            used |= word_at(words, i, zero) | word_at(base, i, zero)
        start, changed = i + 1, changed - same
    return Comparison(changed, trailing_zeros(used) if used else 0)


cdef Comparison compare(const uint8_t* words, const uint8_t* base, size_t n, int width) noexcept nogil:
    if width == 1:
        return compare_as(words, base, n, <uint8_t>0)
    if width == 2:
        return compare_as(words, base, n, <uint16_t>0)
    return compare_as(words, base, n, <uint32_t>0) if width == 4 else compare_as(words, base, n, <uint64_t>0)


cdef Filter choose_integer_filter(const uint8_t* words, size_t n, int width) noexcept nogil:
    cdef int unused = 64 - 8 * width
    cdef size_t i, at, plain_bits = 0, signed_bits = 0, near_bits = 0, far_bits = 0
    cdef uint64_t word, earlier = 0
    if n < 16:
        return NO_FILTER
    for i in range(SAMPLE):
        at = width * sample_position(i, n - 1)
        word = load_word(words + at + width, width) << unused
        plain_bits += bit_length(word >> unused)
        signed_bits += bit_length(fold(word, unused))
        near_bits += bit_length(fold(word - (load_word(words + at, width) << unused), unused))
        far_bits += bit_length(fold(word - earlier, unused))
        earlier = word
    if near_bits + 3 * SAMPLE // 2 < far_bits:
        return FROM_PREVIOUS
    return FROM_ZERO if width > 1 and signed_bits < plain_bits else NO_FILTER


cdef void apply_as(
    Filter kind, const uint8_t* words, const uint8_t* base, size_t n, int drop, uint8_t* filtered, Word word
) noexcept nogil:
    cdef size_t i
    for i in range(n):
        word = word_at(words, i, word)
        if kind == FROM_BASE:
            word -= word_at(base, i, word)
        elif kind == FROM_PREVIOUS and i:
            word -= word_at(words, i - 1, word)
        word = fold(word, drop)
        memcpy(filtered + i * sizeof(Word), &word, sizeof(Word))


cdef void undo_as(
    Filter kind, uint8_t* words, const uint8_t* base, size_t n, int drop, Word previous
) noexcept nogil:
    cdef size_t i
    cdef Word word
    for i in range(n):
        word = unfold(word_at(words, i, previous), drop)
        if kind == FROM_BASE:
            word += word_at(base, i, word)
        elif kind == FROM_PREVIOUS:
            word = previous = word + previous
        memcpy(words + i * sizeof(Word), &word, sizeof(Word))


cdef void apply_filter(
    Filter kind, const uint8_t* words, const uint8_t* base, size_t n, int width, int drop, uint8_t* filtered
) noexcept nogil:
    if width == 1:
        apply_as(kind, words, base, n, drop, filtered, <uint8_t>0)
    elif width == 2:
        apply_as(kind, words, base, n, drop, filtered, <uint16_t>0)
    elif width == 4:
        apply_as(kind, words, base, n, drop, filtered, <uint32_t>0)
    else:
        apply_as(kind, words, base, n, drop, filtered, <uint64_t>0)


cdef void undo_filter(
    Filter kind, uint8_t* words, const uint8_t* base, size_t n, int width, int drop
) noexcept nogil:
    if width == 1:
        undo_as(kind, words, base, n, drop, <uint8_t>0)
    elif width == 2:
        undo_as(kind, words, base, n, drop, <uint16_t>0)
    elif width == 4:
        undo_as(kind, words, base, n, drop, <uint32_t>0)
    else:
        undo_as(kind, words, base, n, drop, <uint64_t>0)
