"""Chooses how to code one segment. Each recipe that the data suggests is tried, and the smallest kept.

The caller's data may change meanwhile, so it is taken once, with its checksum: as planes if the likeliest recipe
needs no more, and otherwise as a copy. After that it is only sampled, to choose among recipes.
"""

from libc.stdint cimport SIZE_MAX, uint32_t, uint64_t
from libc.string cimport memcpy

from hans.codec._buffers cimport Arena, Pieces, ceil_div, emit, flatten, reserve, store_word, trailing_zeros
from hans.codec._checksum cimport crc32c
from hans.codec._delta cimport write_delta
from hans.codec._fields cimport copy_and_sum, join_planes, split_and_sum, swap_bytes
from hans.codec._filters cimport FROM_BASE, NO_FILTER, Comparison, Filter, apply_filter, choose_integer_filter
from hans.codec._filters cimport compare
from hans.codec._planes cimport make_planes, write_planes
from hans.codec._repeats cimport zstd_may_win
from hans.codec._scaled cimport write_scaled
from hans.codec._segment cimport DELTA, MAX_FILLS, PLANES, SCALED, SEGMENT_OVERHEAD, STORED, WHOLE_ZSTD, Model
from hans.codec._simd cimport Splitting
from hans.codec._sparse cimport compact, find_fill, starts_sparse
from hans.codec._stream_encoder cimport write_stream
from hans.codec._zstd cimport write_zstd

cdef enum:
    MIN_SCALED = 2048  # words, below which the larger table cannot pay

cdef struct Recipe:
    Model model
    Filter filter
    bint sparse, try_zstd

cdef struct Contest:
    Writer* writer
    const Hints* hints
    const uint8_t* live  # the caller's data
    uint8_t* data  # our copy of it, made on demand if there are planes
    size_t size, n
    const uint8_t* words  # the copy in little-endian order
    const uint8_t* base
    Splitting split
    bint has_planes, has_copy
    int drop
    Arena arena  # where each attempt starts
    Pieces best
    uint8_t* safe  # where the best moves, before the next attempt overwrites it
    bint best_is_safe, scaled_suits


cdef inline int float_rotation(int width) noexcept nogil:
    """The sign moves down, so that the top byte holds the exponent, or the part of it that varies."""
    return 4 if width == 8 else 1


cdef uint32_t take_data(Contest* contest, Arena* arena, bint as_planes) noexcept nogil:
    """Returns the checksum."""
    cdef int k, width = contest.hints.width
    cdef size_t whole = contest.n * width
    contest.data, contest.has_planes, contest.has_copy = reserve(arena, contest.size), as_planes, not as_planes
    if not as_planes:
        return copy_and_sum(contest.live, contest.size, contest.data)
    contest.split.width, contest.split.is_top, contest.split.crc = width, False, 0
    contest.split.rotation = 0 if contest.writer.thorough else float_rotation(width)
    for k in range(width):
        contest.split.planes[k] = reserve(arena, contest.n)
    split_and_sum(contest.live, contest.n, &contest.split)
    memcpy(contest.data + whole, contest.live + whole, contest.size - whole)
    return crc32c(contest.split.crc, contest.data + whole, contest.size - whole)


cdef void ensure_copy(Contest* contest) noexcept nogil:
    if not contest.has_copy:
        join_planes(
            <const uint8_t**>contest.split.planes, contest.n, contest.split.width, contest.split.rotation, contest.data
        )
        contest.has_copy = True


cdef uint8_t* begin(Contest* contest, Model model) noexcept nogil:
    """Start an attempt, and return the address of its model byte."""
    cdef Writer* writer = contest.writer
    if not contest.best_is_safe:
        flatten(&contest.best, contest.safe)
        contest.best.count, contest.best.data[0], contest.best.sizes[0] = 1, contest.safe, contest.best.size
        contest.best_is_safe = True
    writer.arena, writer.pieces.count, writer.pieces.size = contest.arena, 0, 0
    cdef uint8_t* header = reserve(&writer.arena, SEGMENT_OVERHEAD)
    header[0] = model
    emit(writer, header, SEGMENT_OVERHEAD)
    return header


cdef void judge(Contest* contest) noexcept nogil:
    if contest.writer.pieces.size < contest.best.size:
        contest.best, contest.best_is_safe = contest.writer.pieces, False


cdef int remove_fills(Contest* contest, const uint8_t** words, size_t* n, bint is_float) noexcept nogil:
    cdef Writer* writer = contest.writer
    cdef int fills = 0, width = contest.hints.width
    cdef uint64_t fill
    cdef uint8_t* stored_fill
    cdef uint8_t* bitmap
    cdef uint8_t* kept
    cdef size_t bitmap_size
    while fills < MAX_FILLS and find_fill(
        words[0] if contest.has_copy else contest.live, n[0], width, is_float, writer.thorough, &fill
    ):
        ensure_copy(contest)
        bitmap_size = ceil_div(n[0], 8)
        stored_fill, bitmap = reserve(&writer.arena, width), reserve(&writer.arena, bitmap_size)
        kept = reserve(&writer.arena, n[0] * width)
        n[0] = compact(words[0], n[0], width, fill, bitmap, kept)
        words[0] = kept
        store_word(stored_fill, width, fill)
        emit(writer, stored_fill, width)
        write_stream(writer, bitmap, bitmap_size)
        fills += 1
    return fills


cdef int attempt(Contest* contest, Recipe recipe) noexcept nogil:
    """Returns how many fills the recipe took out."""
    cdef Writer* writer = contest.writer
    cdef const Hints* hints = contest.hints
    cdef int width = hints.width, drop = contest.drop if recipe.filter == FROM_BASE else 0
    cdef bint is_float = hints.is_float and recipe.filter == NO_FILTER
    cdef int rotation = float_rotation(width) if is_float and recipe.model == PLANES else 0
    cdef const uint8_t* words = contest.words
    cdef size_t n = contest.n, limit = contest.best.size if writer.thorough else SIZE_MAX
    cdef uint8_t* planes[8]
    cdef uint8_t* model_byte = begin(contest, recipe.model)
    cdef uint8_t* options = reserve(&writer.arena, 2)
    cdef uint8_t* filtered
    options[0], options[1] = recipe.filter | rotation << 2, drop
    emit(writer, options, 2 if recipe.filter == FROM_BASE else 1)
    emit(writer, contest.data + n * width, contest.size - n * width)
    if recipe.filter != NO_FILTER:
        filtered = reserve(&writer.arena, n * width)
        apply_filter(recipe.filter, words, contest.base, n, width, drop, filtered)
        words = filtered
    cdef int fills = remove_fills(contest, &words, &n, is_float) if recipe.sparse else 0
    model_byte[0] |= trailing_zeros(width) << 3 | hints.big_endian << 5 | fills << 6
    if n and recipe.model == DELTA:
        write_delta(writer, words, contest.base, n, width, hints.mantissa_bits, contest.drop)
    elif n:
        if contest.has_planes and words == contest.words and rotation == contest.split.rotation:
            memcpy(planes, contest.split.planes, sizeof(planes))
        else:
            ensure_copy(contest)
            make_planes(&writer.arena, words, n, width, rotation, planes)
        if recipe.model == SCALED:
            contest.scaled_suits = write_scaled(
                writer, planes, n, width, hints.mantissa_bits, 0 if fills else hints.columns
            )
        elif not write_planes(writer, planes, width, n, recipe.try_zstd, limit):
            return fills
    judge(contest)
    return fills


cdef void try_against_base(Contest* contest) noexcept nogil:
    cdef const Hints* hints = contest.hints
    cdef Comparison comparison = compare(contest.words, contest.base, contest.n, hints.width)
    cdef bint has_bins = hints.is_float and (hints.width == 2 or hints.width == 4)
    contest.drop = min(comparison.drop, hints.mantissa_bits) if hints.is_float else comparison.drop
    if not has_bins or comparison.changed < contest.n * 3 // 4 + 16:
        attempt(contest, Recipe(PLANES, FROM_BASE, True, False))
    if has_bins and comparison.changed > contest.n // 8:
        attempt(contest, Recipe(DELTA, NO_FILTER, False, False))


cdef void try_thoroughly(Contest* contest, Filter filter) noexcept nogil:
    cdef const Hints* hints = contest.hints
    cdef Writer* writer = contest.writer
    if hints.is_float and contest.n >= MIN_SCALED:
        if attempt(contest, Recipe(SCALED, NO_FILTER, True, False)):
            attempt(contest, Recipe(SCALED, NO_FILTER, False, False))
    if not contest.scaled_suits:
        if attempt(contest, Recipe(PLANES, filter, True, False)) or filter != NO_FILTER:
            attempt(contest, Recipe(PLANES, NO_FILTER, False, False))
    cdef size_t size = contest.size, best_size = contest.best.size
    if best_size > 32 and (hints.always_try_zstd or zstd_may_win(contest.live, size, hints.width, best_size)):
        ensure_copy(contest)
        begin(contest, WHOLE_ZSTD)
        if write_zstd(writer, contest.data, size, best_size):
            judge(contest)
        if hints.width > 1 or filter != NO_FILTER:
            attempt(contest, Recipe(PLANES, filter, False, True))


cdef const uint8_t* little_endian(Arena* arena, const uint8_t* words, size_t n, const Hints* hints) noexcept nogil:
    if words == NULL or not hints.big_endian:
        return words
    cdef uint8_t* swapped = reserve(arena, n * hints.width)
    swap_bytes(words, n, hints.width, swapped)
    return swapped


cdef uint32_t encode_segment(
    Writer* writer, const uint8_t* data, const uint8_t* base, size_t size, const Hints* hints
) noexcept nogil:
    cdef Contest contest
    cdef Filter filter = NO_FILTER
    contest.writer, contest.hints, contest.live, contest.size = writer, hints, data, size
    contest.n = size // hints.width
    cdef uint32_t crc = take_data(
        &contest, &writer.arena,
        hints.is_float and not (hints.big_endian or base or starts_sparse(data, contest.n, hints.width))
    )
    contest.words = little_endian(&writer.arena, contest.data, contest.n, hints)
    contest.base = little_endian(&writer.arena, base, contest.n, hints)
    contest.safe, contest.best_is_safe = reserve(&writer.arena, size + SEGMENT_OVERHEAD), True
    contest.arena, contest.scaled_suits = writer.arena, False
    begin(&contest, STORED)
    emit(writer, contest.data, size)
    contest.best, contest.arena = writer.pieces, writer.arena

    if contest.n and base:
        try_against_base(&contest)
    if contest.n and contest.best.size > size // 1024:
        if hints.is_integer:
            filter = choose_integer_filter(contest.words, contest.n, hints.width)
        if writer.thorough:
            try_thoroughly(&contest, filter)
        else:
            attempt(&contest, Recipe(PLANES, filter, True, False))
    if contest.best.size > size:  # stored
        ensure_copy(&contest)
    writer.pieces = contest.best
    return crc
