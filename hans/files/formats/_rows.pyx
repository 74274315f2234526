"""Guesses the rows of a matrix of floats from its values. All arithmetic is in integers.

Columns differ in scale and in the bias of their signs, so values resemble those that lie one row further on.
"""

from libc.stdint cimport int16_t, int64_t, uint8_t

cdef enum:
    MAX_LENGTH = 16384
    MAX_SAMPLE = 8192  # values that are compared at each length
    MIN_ROWS = 16
    GROUP = 32  # values that share a mean, so that the scales of rows do not pass for those of columns
    CONFIDENCE = 16  # the square of the standard deviations by which a length must stand out
    STARTS = 16  # places in a row that are tried as its start
    ROWS_TRIED = 48
    VALUES_TRIED = 16  # at each place

cdef struct Words:
    const uint8_t* top
    Py_ssize_t count, width, second  # `second` leads from a top byte to the next most significant
    int shift  # that leaves the exponent, and one bit more, of those two


cdef inline int half_octaves(const Words* words, Py_ssize_t index) noexcept nogil:
    cdef const uint8_t* top = words.top + index * words.width
    return ((top[0] & 127) << 8 | top[words.second]) >> words.shift


cdef void describe(const Words* words, Py_ssize_t first, Py_ssize_t count, int16_t* traits) noexcept nogil:
    """Two traits for each value: its size beside its neighbours', and its sign."""
    cdef Py_ssize_t i
    cdef int sizes[GROUP]
    cdef int total, floor
    for _ in range(count // GROUP):
        total = 0
        for i in range(GROUP):
            sizes[i] = half_octaves(words, first + i)
            total += sizes[i]
        floor, total = total // GROUP - 1, 0  # small values are small by chance
        for i in range(GROUP):
            sizes[i] = min(max(sizes[i] - floor, 0), 12)
            total += sizes[i]
        for i in range(GROUP):
            traits[2 * i] = 4 * sizes[i] - 4 * total // GROUP
            traits[2 * i + 1] = 4 - 8 * (words.top[(first + i) * words.width] >> 7)
        first += GROUP
        traits += 2 * GROUP


cdef int likeness(const int16_t* traits, Py_ssize_t count, Py_ssize_t distance) noexcept nogil:
    cdef const int16_t* later = traits + 2 * distance
    cdef Py_ssize_t i
    cdef int total = 0
    for i in range(2 * count):
        total += traits[i] * later[i]
    return total


cdef Py_ssize_t row_length(const Words* words) noexcept nogil:
    """Tries the round numbers. A multiple of the true length shows as well, so the least good divisor wins."""
    cdef int16_t traits[2 * (MAX_SAMPLE + MAX_LENGTH)]
    cdef Py_ssize_t longest = min(words.count // MIN_ROWS, MAX_LENGTH) // GROUP * GROUP
    cdef Py_ssize_t count = min(words.count // 32, MAX_SAMPLE) // GROUP * GROUP, length = GROUP, best_length = 0
    cdef int64_t score, best = 0
    describe(words, (words.count - count - longest) // 2, count + longest, traits)
    while length <= longest:
        score = likeness(traits, count, length)
        if score > best:
            best, best_length = score, length
        length += 32 if length < 1024 else 64 if length < 2048 else 128 if length < 6144 else 512
    score = likeness(traits, count, 0)
    if not best or 3 * count * best * best < 2 * CONFIDENCE * score * score:
        return 0
    for length in range(GROUP, best_length // 2 + 1):
        if best_length % length == 0 and 5 * <int64_t>likeness(traits, count, length) > 3 * best:
            return length
    return best_length


cdef Py_ssize_t row_start(const Words* words, Py_ssize_t length) noexcept nogil:
    """Rows differ in scale, and differ most when each is taken from its true start."""
    cdef Py_ssize_t rows = min(words.count // length - 2, ROWS_TRIED), spacing = (words.count // length - 2) // rows
    cdef Py_ssize_t row, part, i, first, best = 0
    cdef int64_t squares[STARTS]
    cdef int64_t sums[3 * STARTS + 1]  # running, over three rows
    cdef int64_t step
    for part in range(STARTS):
        squares[part] = 0
    for row in range(rows):
        sums[0] = 0
        for part in range(3 * STARTS):
            first, sums[part + 1] = row * spacing * length + part * length // STARTS, sums[part]
            for i in range(min(length // STARTS, VALUES_TRIED)):
                sums[part + 1] += half_octaves(words, first + i)
        for part in range(STARTS):
            step = sums[part + 2 * STARTS] - 2 * sums[part + STARTS] + sums[part]
            squares[part] += step * step
    for part in range(STARTS):
        if squares[part] > squares[best]:
            best = part
    return best * length // STARTS if 8 * squares[best] > 9 * squares[0] else 0


def find_rows(const uint8_t[::1] data not None, int width, int mantissa_bits, bint is_big_endian):
    """The values before the first whole row, and those in a row; or zeros, if the columns are all alike."""
    cdef Words words = Words(
        &data[0 if is_big_endian else width - 1], data.shape[0] // width, width, 1 if is_big_endian else -1,
        mantissa_bits - 8 * (width - 2) - 1
    )
    cdef Py_ssize_t length, start = 0
    with nogil:
        length = row_length(&words)
        if length:
            start = row_start(&words, length)
    return start, length
