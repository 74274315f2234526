"""Estimates a scale for each row and column, and a sign bias for each column.

Scales are whole octaves: within an octave floats are evenly spaced, so any other shift would blur the
distribution. They follow the mean magnitude, which predicts better than the mean exponent.
"""

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

from hans.codec.common._arena cimport reserve
from hans.codec.common._histogram cimport ONE_BIT, ONE_BYTE, Histogram, binary_entropy, entropy, log2_fixed
from hans.codec.common._kernels cimport vector

cdef enum:
    OCTAVE = 64  # the unit of the estimates
    LEVEL = 16
    REACH = 15 * OCTAVE
    SCALE_BINS = 481  # of four units each, from -REACH to REACH
    TYPICAL_WEIGHT = 45
    # Levels that put a typical magnitude at TYPICAL_WEIGHT: together, TYPICAL_LEVEL + 65 - 22.
    ROW_LEVEL = 62
    COLUMN_LEVEL = 61
    MAX_PASSES = 4
    BATCH = 255  # rows, before the narrow sums could overflow

# Magnitudes by half octaves. The cap keeps an outlier from setting a scale.
cdef uint8_t[16] WEIGHTS = [1, 1, 2, 3, 4, 6, 8, 11, 16, 23, 32, 45, 64, 91, 128, 181]
# Ways to merge the four strengths of sign bias into contexts.
cdef uint8_t[5][4] MERGERS = [[0, 0, 0, 0], [0, 0, 1, 1], [0, 1, 1, 1], [0, 1, 2, 2], [0, 1, 2, 3]]

cdef struct Axis:
    size_t length
    int32_t* scales
    uint8_t* levels
    uint32_t* sums


cdef void tally_row(
    const uint8_t* symbols, const uint8_t* column_levels, size_t n, uint8_t row_level, uint32_t* row_sum,
    uint16_t* column_sums, uint8_t* negatives
) noexcept nogil:
    cdef size_t i = 0
    cdef int above, weight
    if vector:
        i = vector.tally_row(symbols, column_levels, n, row_level, WEIGHTS, row_sum, column_sums, negatives)
    for i in range(i, n):
        above = (<uint8_t>(symbols[i] + 2) >> 1) + 64 - column_levels[i] - row_level
        weight = WEIGHTS[min(max(above, 0) >> 1, 15)]
        row_sum[0] += weight
        column_sums[i] += weight
        negatives[i] += symbols[i] & 1


cdef void tally(
    Axis* rows, Axis* columns, uint32_t* negatives, const uint8_t* symbols, Arena arena
) noexcept nogil:
    cdef size_t row, i, n = columns.length
    cdef uint16_t* batch_sums = <uint16_t*>reserve(&arena, 3 * n)
    cdef uint8_t* batch_negatives = <uint8_t*>(batch_sums + n)
    memset(rows.sums, 0, 4 * rows.length)
    memset(columns.sums, 0, 4 * n)
    memset(negatives, 0, 4 * n)
    for row in range(rows.length):
        if row % BATCH == 0:
            memset(batch_sums, 0, 3 * n)
        tally_row(
            symbols + row * n, columns.levels, n, rows.levels[row], &rows.sums[row], batch_sums,
            batch_negatives
        )
        if row % BATCH == BATCH - 1 or row == rows.length - 1:
            for i in range(n):
                columns.sums[i] += batch_sums[i]
                negatives[i] += batch_negatives[i]


cdef Axis new_axis(Arena* arena, size_t length, int level) noexcept nogil:
    cdef Axis axis = Axis(
        length, <int32_t*>reserve(arena, 4 * length), reserve(arena, length),
        <uint32_t*>reserve(arena, 4 * length)
    )
    memset(axis.levels, level, length)
    return axis


cdef bint refine(Axis* axis, int neutral_level, uint64_t expected_sum) noexcept nogil:
    """Move each scale toward the expected sum, and say whether they were far from it."""
    cdef int32_t step, scale, expected = log2_fixed(expected_sum)
    cdef uint64_t movement = 0
    cdef size_t i
    for i in range(axis.length):
        step = (<int32_t>log2_fixed(axis.sums[i]) - expected) // (ONE_BIT // OCTAVE)
        scale = min(max((axis.levels[i] - neutral_level) * LEVEL + step, -REACH), REACH)
        axis.scales[i] = scale
        axis.levels[i] = (scale + neutral_level * LEVEL + LEVEL // 2) // LEVEL
        movement += step * step
    return movement > axis.length * (OCTAVE * OCTAVE // 4)


cdef const uint8_t* to_octaves(
    const Axis* axis, size_t across, int* center, Arena* arena, const Tuning* tuning
) noexcept nogil:
    """Round the scales, if that saves more than it costs. Adds the mean that is left to `center`."""
    cdef int64_t n = axis.length, count, scale, left, total = 0, squares = 0, left_total, left_squares
    cdef int64_t saving, best_saving = 0, best_total
    cdef int phase, best_phase = -1, octave, i, lowest = SCALE_BINS, highest = 0
    cdef uint32_t counts[SCALE_BINS]
    cdef Histogram histogram
    memset(counts, 0, sizeof(counts))
    for i in range(n):
        counts[(axis.scales[i] + REACH) // 4] += 1
    for i in range(SCALE_BINS):
        if counts[i]:
            lowest, highest = min(lowest, i), i
            total += <int64_t>counts[i] * 4 * i
            squares += <int64_t>counts[i] * 16 * i * i
    best_total = total
    for phase in range(0, 64, 8):  # eighths of an octave
        memset(&histogram, 0, sizeof(histogram))
        histogram.total, left_total, left_squares = n, 0, 0
        for i in range(lowest, highest + 1):
            count, scale = counts[i], 4 * i
            octave = (scale + phase) // OCTAVE
            left = scale - octave * OCTAVE
            histogram.counts[octave] += count
            left_total += count * left
            left_squares += count * left * left
        # For a normal distribution, a scale that is d octaves off costs 0.69 d^2 bits; real ones, less.
        saving = (squares - total * total // n) - (left_squares - left_total * left_total // n)
        saving = saving * <int64_t>across * (ONE_BIT * 9 // 16 // (OCTAVE * OCTAVE))
        saving -= <int64_t>(entropy(&histogram) + tuning.stream_cost * ONE_BYTE)
        if saving > best_saving:
            best_saving, best_phase, best_total = saving, phase, left_total
    center[0] += best_total // n - REACH
    if best_phase < 0:
        return NULL
    cdef uint8_t* octaves = reserve(arena, n)
    for i in range(n):
        octaves[i] = (axis.scales[i] + REACH + best_phase) // OCTAVE
    return octaves


cdef void fit_signs(Scales* scales, const uint32_t* negatives, Arena* arena, const Tuning* tuning) noexcept nogil:
    cdef uint64_t rows = scales.rows, lead, all_negatives = 0, cost, best_cost
    cdef uint64_t counts[8]
    cdef uint64_t flipped_negatives[4]
    cdef uint64_t merged[2][4]
    cdef uint8_t* signs = reserve(arena, scales.columns)
    cdef Histogram histogram
    cdef int strength, flip, merger, context, best = -1
    cdef size_t i
    memset(counts, 0, sizeof(counts))
    memset(flipped_negatives, 0, sizeof(flipped_negatives))
    for i in range(scales.columns):
        flip = 2 * negatives[i] > rows
        lead = 2 * negatives[i] - rows if flip else rows - 2 * negatives[i]
        strength = (lead * 100 > 15 * rows) + (lead * 100 > 45 * rows) + (lead * 100 > 80 * rows)
        strength *= lead * lead > 3 * rows  # otherwise it may be chance
        flip *= strength > 0
        signs[i] = 2 * strength + flip
        counts[signs[i]] += 1
        flipped_negatives[strength] += rows - negatives[i] if flip else negatives[i]
        all_negatives += negatives[i]
    best_cost = binary_entropy(all_negatives, rows * scales.columns)
    for merger in range(5):
        memset(&histogram, 0, sizeof(histogram))
        memset(merged, 0, sizeof(merged))
        histogram.total = scales.columns
        for strength in range(4):
            context = MERGERS[merger][strength]
            merged[0][context] += flipped_negatives[strength]
            for flip in range(2):
                merged[1][context] += rows * counts[2 * strength + flip]
                histogram.counts[2 * context + flip] += counts[2 * strength + flip]
        cost = entropy(&histogram) + (tuning.stream_cost + tuning.context_cost * MERGERS[merger][3]) * ONE_BYTE
        if merger:
            cost += rows * scales.columns * ONE_BIT // tuning.context_saving
        for context in range(4):
            cost += binary_entropy(merged[0][context], merged[1][context])
        if cost < best_cost:
            best, best_cost = merger, cost
    if best >= 0:
        for i in range(scales.columns):
            signs[i] = 2 * MERGERS[best][signs[i] >> 1] + (signs[i] & 1)
        scales.column_signs, scales.contexts = signs, MERGERS[best][3] + 1


cdef void fit_scales(Scales* scales, Arena* arena, const uint8_t* symbols, const Tuning* tuning) noexcept nogil:
    """`symbols` is a matrix of level * 2 + sign, of the shape that `scales` gives."""
    cdef Axis rows = new_axis(arena, scales.rows, ROW_LEVEL)
    cdef Axis columns = new_axis(arena, scales.columns, COLUMN_LEVEL)
    cdef uint32_t* negatives = <uint32_t*>reserve(arena, 4 * scales.columns)
    cdef uint64_t total
    cdef size_t i
    cdef int center = 0
    for _ in range(MAX_PASSES):
        tally(&rows, &columns, negatives, symbols, arena[0])
        total = 0
        for i in range(rows.length):
            total += rows.sums[i]
        # The rows alone take up what all values have in common.
        if not (
            refine(&rows, ROW_LEVEL, TYPICAL_WEIGHT * columns.length)
            | refine(&columns, COLUMN_LEVEL, total // columns.length)
        ):
            break
    scales.row_octaves = to_octaves(&rows, columns.length, &center, arena, tuning)
    scales.column_octaves = to_octaves(&columns, rows.length, &center, arena, tuning)
    scales.center = center // LEVEL
    fit_signs(scales, negatives, arena, tuning)
