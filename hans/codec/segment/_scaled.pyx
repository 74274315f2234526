"""The scaled model, for floats at level "small".

A float's exponent and top two mantissa bits make a level. Less its row's and its column's scale, and with
its sign, that is one symbol, coded under its column's context. The bits below are planes, as usual.
"""

from libc.stdint cimport SIZE_MAX, uint16_t, uint32_t

from hans.codec.common._arena cimport reserve
from hans.codec.common._buffers cimport BLOCK, emit, put_varint, refuse, sample_position, store_word, take, take_varint
from hans.codec.common._buffers cimport take_word
from hans.codec.common._fields cimport find_outside, join_planes
from hans.codec.common._kernels cimport MAX_WIDE_LANES, Joining, Scaling, vector
from hans.codec.common._status cimport UNKNOWN_GRID
from hans.codec.entropy._stream_decoder cimport Source, ended_cleanly, next_block, open_stream, read_stream
from hans.codec.entropy._stream_encoder cimport Plan, plan_by_context, plan_stream, write_planned, write_stream
from hans.codec.segment._planes cimport PlaneSources, finish_sum, next_planes, open_planes, planes_ended_cleanly
from hans.codec.segment._planes cimport sum_up_to, write_planes
from hans.codec.segment._scales cimport MAX_OCTAVES, TYPICAL_LEVEL, Scales, fit_scales

cdef enum:
    ESCAPE_LEVEL = 127
    HEADROOM = 36  # levels above the typical one
    HAS_ROWS = 1
    HAS_COLUMNS = 2
    HAS_SIGNS = 4

cdef uint8_t zeros[BLOCK]

# Scales in the form that the loops take: octaves * 2 + flip, for each row and column.
cdef struct Grid:
    size_t columns
    const uint8_t* row_octaves
    uint8_t* column_adjust
    uint8_t* contexts  # the columns' contexts, over and over


cdef void split_scaled(
    const uint8_t* high, const uint8_t* low, const uint8_t* adjust, size_t n, const Scaling* scaling,
    uint8_t* symbols, uint8_t* rest
) noexcept nogil:
    cdef size_t i = vector.split_scaled(high, low, adjust, n, scaling, symbols, rest) if vector else 0
    cdef uint16_t level
    for i in range(i, n):
        level = (((high[i] & 127) << 8 | low[i]) >> scaling.shift) - scaling.origin
        level -= (adjust[i] >> 1) * scaling.step
        symbols[i] = 2 * min(level, ESCAPE_LEVEL) + ((high[i] >> 7 ^ adjust[i]) & 1)
        rest[i] = low[i] & ((1 << scaling.shift) - 1)


cdef void join_scaled(
    const uint8_t* symbols, const uint8_t* rest, const uint8_t* adjust, size_t n, const Scaling* scaling,
    uint8_t* high, uint8_t* low
) noexcept nogil:
    cdef size_t i = vector.join_scaled(symbols, rest, adjust, n, scaling, high, low) if vector else 0
    cdef uint32_t magnitude
    for i in range(i, n):
        magnitude = ((symbols[i] >> 1) + scaling.origin + (adjust[i] >> 1) * scaling.step) << scaling.shift
        high[i] = magnitude >> 8 & 127 | ((symbols[i] ^ adjust[i]) & 1) << 7
        low[i] = magnitude & 255 | rest[i]


cdef Grid make_grid(const Scales* scales, Arena* arena, size_t contexts_needed) noexcept nogil:
    cdef size_t i, columns = scales.columns
    cdef Grid grid = Grid(columns, scales.row_octaves, reserve(arena, columns), NULL)
    for i in range(columns):
        grid.column_adjust[i] = 2 * scales.column_octaves[i] if scales.column_octaves else 0
        grid.column_adjust[i] += scales.column_signs[i] & 1 if scales.column_signs else 0
    if scales.contexts > 1:
        grid.contexts = reserve(arena, contexts_needed)
        for i in range(columns):
            grid.contexts[i] = scales.column_signs[i] >> 1
        while columns < contexts_needed:
            i = min(columns, contexts_needed - columns)
            add_to_bytes(grid.contexts, i, 0, grid.contexts + columns)
            columns += i
    return grid


cdef inline void add_to_bytes(const uint8_t* values, size_t n, uint8_t addend, uint8_t* sums) noexcept nogil:
    cdef size_t i
    for i in range(n):
        sums[i] = values[i] + addend


cdef const uint8_t* adjustments(const Grid* grid, size_t start, size_t n, uint8_t* block) noexcept nogil:
    if not grid.columns:
        return zeros
    cdef size_t size, done = 0, row = start // grid.columns, column = start % grid.columns
    while done < n:
        size = min(n - done, grid.columns - column)
        add_to_bytes(
            grid.column_adjust + column, size, 2 * grid.row_octaves[row] if grid.row_octaves else 0,
            block + done
        )
        done, row, column = done + size, row + 1, 0
    return block


cdef int typical_magnitude(const uint8_t* high, const uint8_t* low, size_t n) noexcept nogil:
    """The 60th percentile of a sample's nonzero top 15 bits, which is near their mean."""
    cdef uint16_t sample[256]
    cdef size_t i, at, above, nonzero = 0
    cdef uint16_t candidate, magnitude = 0
    cdef int bit
    for i in range(256):
        at = sample_position(i, n)
        sample[i] = (high[at] & 127) << 8 | (low[at] if low else 0)
        nonzero += sample[i] > 0
    for bit in reversed(range(15)):
        candidate, above = magnitude | 1 << bit, 0
        for i in range(256):
            above += sample[i] >= candidate
        if 5 * above > 2 * nonzero:
            magnitude = candidate
    return magnitude


cdef size_t make_symbols(
    const uint8_t* high, const uint8_t* low, size_t n, const Scaling* scaling, const Grid* grid,
    uint8_t* symbols, uint8_t* rest, uint8_t* escapes
) noexcept nogil:
    """Returns how many levels escaped. `low` is NULL for float8; `rest` and `escapes` may be NULL."""
    cdef uint8_t adjust[BLOCK]
    cdef uint8_t unused[BLOCK]
    cdef uint16_t positions[BLOCK]
    cdef const uint8_t* lows
    cdef size_t i, size, start = 0, count = 0
    while start < n:
        size, lows = min(n - start, BLOCK), low + start if low else zeros
        split_scaled(
            high + start, lows, adjustments(grid, start, size, adjust), size, scaling, symbols + start,
            rest + start if rest else unused
        )
        if escapes:
            for i in range(find_outside(symbols + start, size, 0, 2 * ESCAPE_LEVEL - 1, positions)):
                i = positions[i]
                store_word(escapes + 2 * count, 2, ((high[start + i] & 127) << 8 | lows[i]) >> scaling.shift)
                count += 1
        start += size
    return count


cdef bint write_scaled(
    Writer* writer, uint8_t** planes, size_t n, int width, int mantissa_bits, size_t columns
) noexcept nogil:
    cdef Arena* arena = &writer.arena
    cdef Plan plan
    cdef const uint8_t* high = planes[width - 1]
    cdef const uint8_t* low = planes[width - 2] if width > 1 else NULL
    cdef uint8_t* symbols = reserve(arena, n)
    cdef int octave_shift = mantissa_bits + 16 - 8 * width, typical = typical_magnitude(high, low, n)
    cdef Scaling scaling = Scaling(octave_shift - 2, 4, (typical >> (octave_shift - 2)) - TYPICAL_LEVEL)
    cdef Scales scales = Scales(n // columns if columns else 0, columns, NULL, NULL, NULL, 1, 0)
    cdef Grid grid = Grid(0, NULL, NULL, NULL)
    if min(scales.rows, columns) >= writer.tuning.min_scaled_side:
        make_symbols(high, low, n, &scaling, &grid, symbols, NULL, NULL)
        fit_scales(&scales, arena, symbols, writer.tuning)
    cdef int parts = (
        HAS_ROWS * (scales.row_octaves != NULL) | HAS_COLUMNS * (scales.column_octaves != NULL)
        | HAS_SIGNS * (scales.column_signs != NULL)
    )
    if parts:
        grid = make_grid(&scales, arena, n)
    scaling.shift = min(scaling.shift, 8)  # a float8 keeps all its bits in the symbol
    scaling.step = 1 << (octave_shift - scaling.shift)
    scaling.origin = (typical >> scaling.shift) + scales.center * scaling.step // 4 + HEADROOM - ESCAPE_LEVEL
    scaling.origin &= 0xFFFF
    cdef uint8_t* rest = reserve(arena, n) if low else NULL
    cdef uint8_t* escapes = reserve(arena, 2 * n)
    cdef size_t escaped = make_symbols(high, low, n, &scaling, &grid, symbols, rest, escapes)

    cdef uint8_t* header = reserve(arena, 32)
    header[0], header[1], header[2] = scaling.shift, scaling.step, parts | (scales.contexts - 1) << 3
    store_word(header + 3, 2, scaling.origin)
    emit(writer, header, put_varint(put_varint(header + 5, grid.columns), escaped) - header)
    emit(writer, escapes, 2 * escaped)
    if scales.row_octaves:
        write_stream(writer, scales.row_octaves, scales.rows)
    if scales.column_octaves:
        write_stream(writer, scales.column_octaves, columns)
    if scales.column_signs:
        write_stream(writer, scales.column_signs, columns)
    if grid.contexts:
        plan_by_context(&plan, symbols, grid.contexts, scales.contexts, n, writer.tuning)
    else:
        plan_stream(&plan, symbols, n, writer.tuning, 0)
    write_planned(writer, &plan, symbols, grid.contexts, n, False)
    if rest == NULL:
        return False
    cdef size_t size_before = writer.pieces.size
    planes[width - 2] = rest
    write_planes(writer, planes, width - 1, n, False, SIZE_MAX)
    return n >= 16384 and escaped < n // 256 and 8 * (writer.pieces.size - size_before) >= n * scaling.shift


cdef bint read_side(
    const uint8_t** values, bint present, size_t n, int limit, Reader* reader, Arena* arena
) noexcept nogil:
    cdef uint8_t largest = 0
    cdef size_t i
    if not present:
        return True
    values[0] = read_stream(reader, arena, n)
    if values[0] == NULL:
        return False
    for i in range(n):
        largest = max(largest, values[0][i])
    return largest <= limit


cdef bint read_grid(Grid* grid, int parts, size_t columns, size_t n, Reader* reader, Arena* arena) noexcept nogil:
    if parts >> 5:
        return refuse(reader, UNKNOWN_GRID, parts)
    if not parts or not columns:
        grid[0] = Grid(0, NULL, NULL, NULL)
        return not parts and not columns
    cdef Scales scales = Scales(n // columns, columns, NULL, NULL, NULL, (parts >> 3) + 1, 0)
    if n % columns or (scales.contexts > 1 and not parts & HAS_SIGNS) or not (
        read_side(&scales.row_octaves, parts & HAS_ROWS, scales.rows, MAX_OCTAVES, reader, arena)
        and read_side(&scales.column_octaves, parts & HAS_COLUMNS, columns, MAX_OCTAVES, reader, arena)
        and read_side(&scales.column_signs, parts & HAS_SIGNS, columns, 2 * scales.contexts - 1, reader, arena)
    ):
        return False
    grid[0] = make_grid(&scales, arena, columns + BLOCK + MAX_WIDE_LANES)
    return True


cdef bint join_block(
    const uint8_t* symbols, const uint8_t* adjust, size_t n, const Scaling* scaling, Reader* escapes,
    Joining* joining, uint8_t* words
) noexcept nogil:
    cdef uint8_t high[BLOCK]
    cdef uint8_t low[BLOCK]
    cdef uint16_t positions[BLOCK]
    cdef int k, width = joining.width
    cdef size_t i, magnitude, done = 0
    cdef size_t escaped = 0
    if escapes.next < escapes.end:
        escaped = find_outside(symbols, n, 0, 2 * ESCAPE_LEVEL - 1, positions)
    if vector and not escaped:
        done = vector.scaled_words(symbols, adjust, n, scaling, joining, words)
    if done == n:
        return True
    for k in range(width - 1):
        joining.planes[k] += done
    cdef const uint8_t* rest = joining.planes[width - 2] if width > 1 else zeros
    join_scaled(symbols + done, rest, adjust + done, n - done, scaling, high, low)
    for i in range(escaped):
        i, magnitude = positions[i], take_word(escapes, 2) << scaling.shift
        high[i], low[i] = high[i] & 128 | magnitude >> 8 & 127, magnitude & 255 | rest[i]
    joining.planes[width - 1] = high
    if width > 1:
        joining.planes[width - 2] = low
    join_planes(joining.planes, n - done, width, 0, words + done * width)
    sum_up_to(joining, words + n * width)
    return escapes.ok


cdef bint read_scaled(Reader* reader, Arena* arena, const Target* target) noexcept nogil:
    cdef Scaling scaling
    cdef Grid grid
    cdef Source source
    cdef PlaneSources planes
    cdef Joining joining
    cdef uint8_t adjust[BLOCK]
    cdef const uint8_t* symbols
    cdef size_t n, start = 0
    scaling.shift = take_word(reader, 1)
    scaling.step = take_word(reader, 1)
    cdef int parts = take_word(reader, 1)
    scaling.origin = take_word(reader, 2)
    cdef size_t columns = take_varint(reader)
    cdef size_t escaped = take_varint(reader)
    cdef const uint8_t* listed = take(reader, 2 * escaped)
    cdef Reader escapes = Reader(listed, reader.next, reader.next, True, 0, 0)
    if not (
        reader.ok and scaling.shift <= 8 and read_grid(&grid, parts, columns, target.n, reader, arena)
        and open_stream(&source, reader, arena, target.n, (parts >> 3) + 1)
        and open_planes(&planes, target.width - 1, reader, arena, target.n)
    ):
        return False
    joining.width, joining.crc, joining.unsummed = target.width, 0, target.words
    while start < target.n:
        n = min(target.n - start, BLOCK)
        symbols = next_block(&source, grid.contexts + start % columns if grid.contexts else NULL, n)
        if symbols == NULL or not next_planes(&planes, n, &joining) or not join_block(
            symbols, adjustments(&grid, start, n, adjust), n, &scaling, &escapes, &joining,
            target.words + start * target.width
        ):
            return False
        start += n
    finish_sum(&joining, target)
    return escapes.next == escapes.end and ended_cleanly(&source) and planes_ended_cleanly(&planes)
