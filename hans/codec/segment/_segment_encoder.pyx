"""Chooses how to code one segment. Each recipe that the data suggests is tried, and the smallest kept.

The caller's data may change meanwhile, so it is taken once, with its checksum: as planes if the likeliest recipe
needs no more, and otherwise as a copy. After that it is only sampled, to choose among recipes.
"""

from libc.stdint cimport SIZE_MAX, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

from hans.codec.common._arena cimport Arena, reserve
from hans.codec.common._buffers cimport Pieces, ceil_div, emit, flatten, load_word, sample_position, store_word
from hans.codec.common._buffers cimport trailing_zeros
from hans.codec.common._checksum cimport crc32c
from hans.codec.common._fields cimport copy_and_sum, join_planes, split_and_sum, swap_bytes
from hans.codec.common._kernels cimport Splitting
from hans.codec.common._tuning cimport Tuning
from hans.codec.entropy._repeats cimport zstd_may_win
from hans.codec.entropy._stream cimport HAS_CHANGES
from hans.codec.entropy._stream_encoder cimport write_stream
from hans.codec.entropy._zstd cimport write_zstd
from hans.codec.segment._changes cimport MAX_CHANGES, Changes, find_changes, write_changes
from hans.codec.segment._delta cimport write_delta
from hans.codec.segment._filters cimport FROM_BASE, NO_FILTER, Comparison, Filter, apply_filter, choose_integer_filter
from hans.codec.segment._filters cimport compare
from hans.codec.segment._planes cimport make_planes, write_planes
from hans.codec.segment._scaled cimport write_scaled
from hans.codec.segment._segment cimport CHANGES, DELTA, MAX_FILLS, PLANES, SCALED, SEGMENT_OVERHEAD, STORED
from hans.codec.segment._segment cimport WHOLE_ZSTD, Model
from hans.codec.segment._sparse cimport compact, find_fill, starts_sparse

cdef enum:
    GLANCE = 64

cdef struct Recipe:
    Model model
    Filter filter
    bint sparse, try_zstd

cdef struct Search:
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


cdef uint32_t take_data(Search* search, Arena* arena, bint as_planes) noexcept nogil:
    """Returns the checksum."""
    cdef int k, width = search.hints.width
    cdef size_t whole = search.n * width
    search.data, search.has_planes, search.has_copy = reserve(arena, search.size), as_planes, not as_planes
    if not as_planes:
        return copy_and_sum(search.live, search.size, search.data)
    search.split.width, search.split.is_top, search.split.crc = width, False, 0
    search.split.rotation = 0 if search.writer.tuning.tries_all else float_rotation(width)
    for k in range(width):
        search.split.planes[k] = reserve(arena, search.n)
    split_and_sum(search.live, search.n, &search.split)
    memcpy(search.data + whole, search.live + whole, search.size - whole)
    return crc32c(search.split.crc, search.data + whole, search.size - whole)


cdef void ensure_copy(Search* search) noexcept nogil:
    if not search.has_copy:
        join_planes(
            <const uint8_t**>search.split.planes, search.n, search.split.width, search.split.rotation, search.data
        )
        search.has_copy = True


cdef uint8_t* begin(Search* search, Model model) noexcept nogil:
    """Start an attempt, and return the address of its model byte."""
    cdef Writer* writer = search.writer
    if not search.best_is_safe:
        flatten(&search.best, search.safe)
        search.best.count, search.best.data[0], search.best.sizes[0] = 1, search.safe, search.best.size
        search.best_is_safe = True
    writer.arena, writer.pieces.count, writer.pieces.size, writer.pieces.modes = search.arena, 0, 0, 0
    cdef uint8_t* header = reserve(&writer.arena, SEGMENT_OVERHEAD)
    header[0] = model
    emit(writer, header, SEGMENT_OVERHEAD)
    return header


cdef void keep_if_best(Search* search) noexcept nogil:
    if search.writer.pieces.size < search.best.size:
        search.best, search.best_is_safe = search.writer.pieces, False


cdef int remove_fills(Search* search, const uint8_t** words, size_t* n, bint is_float) noexcept nogil:
    cdef Writer* writer = search.writer
    cdef int fills = 0, width = search.hints.width
    cdef uint64_t fill
    cdef uint8_t* stored_fill
    cdef uint8_t* bitmap
    cdef uint8_t* kept
    cdef size_t bitmap_size
    while fills < MAX_FILLS and find_fill(
        words[0] if search.has_copy else search.live, n[0], width, is_float, writer.tuning, &fill
    ):
        ensure_copy(search)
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


cdef int attempt(Search* search, Recipe recipe) noexcept nogil:
    """Returns how many fills the recipe took out."""
    cdef Writer* writer = search.writer
    cdef const Hints* hints = search.hints
    cdef int width = hints.width, drop = search.drop if recipe.filter == FROM_BASE else 0
    cdef bint is_float = hints.is_float and recipe.filter == NO_FILTER
    cdef int rotation = float_rotation(width) if is_float and recipe.model == PLANES else 0
    cdef const uint8_t* words = search.words
    cdef size_t n = search.n, limit = search.best.size if writer.tuning.tries_all or search.base else SIZE_MAX
    cdef uint8_t* planes[8]
    cdef uint8_t* model_byte = begin(search, recipe.model)
    cdef uint8_t* options = reserve(&writer.arena, 2)
    cdef uint8_t* filtered
    options[0], options[1] = recipe.filter | rotation << 2, drop
    emit(writer, options, 2 if recipe.filter == FROM_BASE else 1)
    emit(writer, search.data + n * width, search.size - n * width)
    if recipe.filter != NO_FILTER:
        filtered = reserve(&writer.arena, n * width)
        apply_filter(recipe.filter, words, search.base, n, width, drop, filtered)
        words = filtered
    cdef int fills = remove_fills(search, &words, &n, is_float) if recipe.sparse else 0
    model_byte[0] |= trailing_zeros(width) << 3 | hints.big_endian << 5 | fills << 6
    if n and recipe.model == DELTA:
        write_delta(writer, words, search.base, n, width, hints.mantissa_bits, search.drop)
    elif n:
        if search.has_planes and words == search.words and rotation == search.split.rotation:
            memcpy(planes, search.split.planes, sizeof(planes))
        else:
            ensure_copy(search)
            make_planes(&writer.arena, words, n, width, rotation, planes)
        if recipe.model == SCALED:
            search.scaled_suits = write_scaled(
                writer, planes, n, width, hints.mantissa_bits, 0 if fills else hints.columns
            )
        elif not write_planes(writer, planes, width, n, recipe.try_zstd, limit):
            return fills
    keep_if_best(search)
    return fills


cdef bint try_changes(Search* search) noexcept nogil:
    """Returns whether the other deltas need not be tried."""
    cdef Writer* writer = search.writer
    cdef const Hints* hints = search.hints
    cdef size_t i, at, changed = 0, neighbours = 0, n = search.n, most = n * writer.tuning.tried_changed // 4
    cdef int width = hints.width
    if not hints.big_endian and not memcmp(search.data, search.base, search.size):
        begin(search, CHANGES)
        emit(writer, <const uint8_t*>b"\0", 1)
        writer.pieces.modes = HAS_CHANGES
        keep_if_best(search)
        return True
    for i in range(GLANCE):
        at = width * sample_position(i, n)
        changed += load_word(search.words + at, width) != load_word(search.base + at, width)
    if hints.big_endian or width > 4 or changed * n > (most + n // 5) * GLANCE:
        return False
    cdef uint8_t* model_byte = begin(search, CHANGES)
    cdef Changes changes = Changes(search.data, search.base, n, 0, width, NULL)
    find_changes(&changes, &writer.arena)
    if not 0 < changes.count <= min(most, <size_t>MAX_CHANGES):
        return False
    model_byte[0] |= trailing_zeros(width) << 3
    writer.pieces.modes = HAS_CHANGES
    emit(writer, search.data + n * width, search.size - n * width)
    write_changes(writer, &changes, hints.mantissa_bits if hints.is_float else -1)
    keep_if_best(search)
    for i in range(1, changes.count):
        neighbours += changes.positions[i] == changes.positions[i - 1] + 1
    # Whole rows that change suit a bitmap, and words that change far suit planes or bins.
    return (
        changes.count < n // writer.tuning.few_changed and neighbours < changes.count // 2 + 1
        and search.best.size < 2 * changes.count + 64
    )


cdef bint base_is_rounded(const Search* search) noexcept nogil:
    """As a BF16 copy is of float32 masters. The difference is then the bits that it lacks, which bins would blur."""
    cdef uint64_t word, old, used = 0, furthest = 0
    cdef size_t i, at
    cdef int width = search.hints.width
    for i in range(GLANCE):
        at = width * sample_position(i, search.n)
        word, old = load_word(search.words + at, width), load_word(search.base + at, width)
        used, furthest = used | old, max(furthest, word - old if word > old else old - word)
    return used != 0 and furthest >> trailing_zeros(used) == 0


cdef void try_against_base(Search* search) noexcept nogil:
    cdef const Hints* hints = search.hints
    cdef const Tuning* tuning = search.writer.tuning
    cdef Comparison comparison = compare(search.words, search.base, search.n, hints.width)
    cdef bint has_bins = hints.is_float and (hints.width == 2 or hints.width == 4)
    search.drop = min(comparison.drop, hints.mantissa_bits) if hints.is_float else comparison.drop
    cdef bint is_often_changed = comparison.changed >= search.n * tuning.often_changed_quarters // 4 + 16
    if not has_bins or not is_often_changed or base_is_rounded(search):
        attempt(search, Recipe(PLANES, FROM_BASE, True, False))
    if has_bins and comparison.changed > search.n // tuning.rarely_changed:
        attempt(search, Recipe(DELTA, NO_FILTER, False, False))


cdef void try_all(Search* search, Filter filter) noexcept nogil:
    cdef const Hints* hints = search.hints
    cdef Writer* writer = search.writer
    if hints.is_float and search.n >= writer.tuning.min_scaled:
        if attempt(search, Recipe(SCALED, NO_FILTER, True, False)):
            attempt(search, Recipe(SCALED, NO_FILTER, False, False))
    if not search.scaled_suits:
        if attempt(search, Recipe(PLANES, filter, True, False)) or filter != NO_FILTER:
            attempt(search, Recipe(PLANES, NO_FILTER, False, False))
    cdef size_t size = search.size, best_size = search.best.size
    # A delta is small for a reason that zstd cannot see, so its size does not suggest repeats.
    cdef size_t alone = max(best_size, size // 2) if search.base and hints.is_float else best_size
    if best_size > writer.tuning.min_zstd and (
        hints.always_try_zstd or zstd_may_win(search.live, size, hints.width, alone, writer.tuning)
    ):
        ensure_copy(search)
        begin(search, WHOLE_ZSTD)
        if write_zstd(writer, search.data, size, best_size):
            keep_if_best(search)
        if hints.width > 1 or filter != NO_FILTER:
            attempt(search, Recipe(PLANES, filter, False, True))


cdef const uint8_t* little_endian(Arena* arena, const uint8_t* words, size_t n, const Hints* hints) noexcept nogil:
    if words == NULL or not hints.big_endian:
        return words
    cdef uint8_t* swapped = reserve(arena, n * hints.width)
    swap_bytes(words, n, hints.width, swapped)
    return swapped


cdef uint32_t encode_segment(
    Writer* writer, const uint8_t* data, const uint8_t* base, size_t size, const Hints* hints
) noexcept nogil:
    cdef Search search
    cdef Filter filter = NO_FILTER
    search.writer, search.hints, search.live, search.size = writer, hints, data, size
    search.n = size // hints.width
    cdef uint32_t crc = take_data(
        &search, &writer.arena,
        hints.is_float and not (hints.big_endian or base or starts_sparse(data, search.n, hints.width))
    )
    search.words = little_endian(&writer.arena, search.data, search.n, hints)
    search.base = little_endian(&writer.arena, base, search.n, hints)
    search.safe, search.best_is_safe = reserve(&writer.arena, size + SEGMENT_OVERHEAD), True
    search.arena, search.scaled_suits = writer.arena, False
    begin(&search, STORED)
    emit(writer, search.data, size)
    search.best, search.arena = writer.pieces, writer.arena

    cdef size_t settled = size // writer.tuning.settled_share
    if search.n and base:
        if not try_changes(&search):
            try_against_base(&search)
        if hints.is_float and not starts_sparse(search.words, search.n, hints.width):
            settled = size // writer.tuning.nearly_settled_share
    if search.n and search.best.size > settled:
        if hints.is_integer:
            filter = choose_integer_filter(search.words, search.n, hints.width)
        if writer.tuning.tries_all:
            try_all(&search, filter)
        else:
            attempt(&search, Recipe(PLANES, filter, True, False))
    if search.best.size > size:  # stored
        ensure_copy(&search)
    writer.pieces = search.best
    return crc
