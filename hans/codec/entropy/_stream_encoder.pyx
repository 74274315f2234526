"""Chooses how to store a stream, and writes it."""

from libc.stdint cimport uint32_t, uint64_t

from hans.codec.common._arena cimport reserve
from hans.codec.common._buffers cimport bit_length, emit, load_word, sample_position, trailing_zeros
from hans.codec.common._fields cimport pack_bits, packed_size
from hans.codec.common._histogram cimport ONE_BIT, ONE_BYTE, count_by_context, count_sample, entropy
from hans.codec.common._kernels cimport MAX_NARROW_LANES, MAX_WIDE_LANES
from hans.codec.entropy._rans cimport write_rans
from hans.codec.entropy._repeats cimport has_repeats
from hans.codec.entropy._stream cimport HAS_TIERS, NARROW, PACKED, RAW, TIERS, WIDE, ZSTD
from hans.codec.entropy._table cimport MAX_CONTEXTS, MAX_TABLE_BYTES, fit_narrow, fit_wide, table_cost, write_table
from hans.codec.entropy._tier_table cimport fit_tiers
from hans.codec.entropy._tiers cimport write_tiers
from hans.codec.entropy._zstd cimport write_zstd


cdef int lanes_for(Mode mode, size_t n, const Tuning* tuning) noexcept nogil:
    """More lanes are faster, but each ends in a state that wastes two or three bytes."""
    if mode == NARROW:
        return MAX_NARROW_LANES if n >= tuning.min_narrow_128 else 64 if n >= tuning.min_narrow_64 else 32
    return MAX_WIDE_LANES if n >= tuning.min_wide_64 else 32 if n >= tuning.min_wide_32 else 1


cdef inline uint8_t fold_bytes(uint64_t word) noexcept nogil:
    word |= word >> 32
    word |= word >> 16
    return <uint8_t>(word | word >> 8)


cdef uint8_t bits_seen_to_vary(const uint8_t* values, size_t n) noexcept nogil:
    cdef uint64_t first = values[0] * 0x0101010101010101ULL, differing = 0
    cdef size_t i
    for i in range(32):
        differing |= load_word(values + sample_position(i, n - 7), 8) ^ first
    return fold_bytes(differing)


cdef uint8_t varying_bits(const uint8_t* values, size_t n) noexcept nogil:
    cdef uint64_t first = values[0] * 0x0101010101010101ULL, differing = 0
    cdef size_t i
    for i in range(n // 8):
        differing |= load_word(values + 8 * i, 8) ^ first
    for i in range(n - n % 8, n):
        differing |= values[i] ^ values[0]
    return fold_bytes(differing)


cdef void plan_uncoded(Plan* plan, uint8_t varying, uint8_t example, size_t n) noexcept nogil:
    plan.shift = trailing_zeros(varying) if varying else 0
    plan.bits = bit_length(varying) - plan.shift
    plan.constant = example & ~(((1 << plan.bits) - 1) << plan.shift)
    plan.mode, plan.size = PACKED, 3 + packed_size(n, plan.bits)
    if plan.size > n:
        plan.mode, plan.size, plan.bits = RAW, 1 + n, 8


cdef bint looks_flat(const Histogram* histogram, int bits, int tolerance) noexcept nogil:
    """Whether pairs are equal no more often than by chance, plus one part in `tolerance`."""
    cdef uint64_t pairs = 0, total = histogram.total, chance = total * (total - 1)
    cdef uint32_t count
    cdef int value
    for value in range(256):
        count = histogram.counts[value]
        pairs += <uint64_t>count * count
    return (pairs - total) << bits <= chance + chance // tolerance


cdef size_t rans_size(const Table* table, const Histogram* histograms, size_t n, const Tuning* tuning) noexcept nogil:
    cdef uint64_t counted = 0
    cdef int context, lanes = lanes_for(NARROW if table.narrow else WIDE, n, tuning)
    for context in range(table.contexts):
        counted += histograms[context].total
    cdef size_t overhead = 8 + table.contexts * table.count * 5 // 8 + lanes * (3 if table.narrow else 6) // 2
    return table_cost(table, histograms) // counted * n // ONE_BYTE + overhead


cdef bint narrow_will_do(Table* table, const Histogram* histogram, const Tuning* tuning, int other_bits) noexcept nogil:
    if not tuning.narrow_loss:
        return False
    cdef uint64_t ideal = entropy(histogram)
    fit_narrow(table, histogram, tuning)
    cdef uint64_t allowance = (ideal + <uint64_t>other_bits * ONE_BIT * histogram.total) // tuning.narrow_loss
    return table_cost(table, histogram) <= ideal + allowance


cdef void adopt_if_smaller(
    Plan* plan, const Histogram* histograms, size_t n, const Tuning* tuning, int other_bits
) noexcept nogil:
    """Use the plan's table, if it saves enough to be worth decoding."""
    cdef size_t size = rans_size(&plan.table, histograms, n, tuning)
    if size + plan.size // (tuning.min_plane_saving if other_bits else tuning.min_saving) < plan.size:
        plan.mode, plan.size = NARROW if plan.table.narrow else WIDE, size


cdef void plan_stream(Plan* plan, const uint8_t* values, size_t n, const Tuning* tuning, int other_bits) noexcept nogil:
    # Which bits vary takes a whole pass to know, so a guess serves until packing would depend on it.
    cdef bint is_guess = n > 4096
    plan_uncoded(plan, bits_seen_to_vary(values, n) if is_guess else varying_bits(values, n), values[0], n)
    cdef int guessed_bits = plan.bits
    consider_coding(plan, values, n, tuning, other_bits)
    if is_guess and plan.mode == PACKED:
        plan_uncoded(plan, varying_bits(values, n), values[0], n)
        if plan.bits != guessed_bits:
            consider_coding(plan, values, n, tuning, other_bits)
    elif is_guess:
        plan.bits = 8


cdef bint tiers_will_do(
    Plan* plan, const uint8_t* values, size_t n, const Tuning* tuning, int other_bits
) noexcept nogil:
    """Whether tiers, or else no coding at all, come close enough to the entropy."""
    cdef Histogram histogram
    count_sample(&histogram, values, n, tuning.tier_sample)
    cdef size_t size = fit_tiers(&plan.tiers, &histogram, n, tuning)
    cdef size_t ideal = entropy(&histogram) // histogram.total * n // ONE_BYTE
    if min(size, plan.size) > ideal + (ideal + other_bits * n // 8) // tuning.tier_loss:
        return False
    if size + plan.size // tuning.min_plane_saving < plan.size:
        plan.mode, plan.size = TIERS, size
    return True


cdef void consider_coding(
    Plan* plan, const uint8_t* values, size_t n, const Tuning* tuning, int other_bits
) noexcept nogil:
    cdef Histogram histogram
    if plan.size < tuning.min_coded:
        return
    if other_bits and <size_t>plan.bits <= tuning.glance_bits:
        count_sample(&histogram, values, n, tuning.glance)
        if looks_flat(&histogram, plan.bits, tuning.glance_flatness):
            return
    if tuning.tier_loss and n >= tuning.min_tiered and tiers_will_do(plan, values, n, tuning, other_bits):
        return
    count_sample(&histogram, values, n, tuning.narrow_sample if other_bits else tuning.first_sample)
    if looks_flat(&histogram, plan.bits, tuning.plane_flatness if other_bits else tuning.flatness):
        return
    if not narrow_will_do(&plan.table, &histogram, tuning, other_bits):
        if histogram.total < min(n, tuning.wide_sample):
            count_sample(&histogram, values, n, tuning.wide_sample)
        fit_wide(&plan.table, &histogram, 1, histogram.total == n, tuning)
        if histogram.total < n and unseen_symbols(&plan.table, &histogram) > tuning.max_unseen:
            count_sample(&histogram, values, n, n)
            fit_wide(&plan.table, &histogram, 1, True, tuning)
    adopt_if_smaller(plan, &histogram, n, tuning, other_bits)


cdef size_t unseen_symbols(const Table* table, const Histogram* histogram) noexcept nogil:
    """Symbols that a sample lacks still need a slot each. Counting everything frees those slots."""
    cdef int symbol, unseen = 0
    for symbol in range(table.count):
        unseen += histogram.counts[(table.first + symbol) & 255] == 0
    return unseen


cdef void plan_by_context(
    Plan* plan, const uint8_t* values, const uint8_t* contexts, int count, size_t n, const Tuning* tuning
) noexcept nogil:
    cdef Histogram histograms[MAX_CONTEXTS]
    plan_uncoded(plan, 255, 0, n)
    count_by_context(histograms, count, values, contexts, n)
    fit_wide(&plan.table, histograms, count, True, tuning)
    adopt_if_smaller(plan, histograms, n, tuning, 0)


cdef void plan_from_counts(
    Plan* plan, const Histogram* histogram, size_t n, const Tuning* tuning, int other_bits
) noexcept nogil:
    """A plan that is lossless for any values, however little they resemble the counts."""
    plan_uncoded(plan, 255, 0, n)
    if histogram.total:
        if not narrow_will_do(&plan.table, histogram, tuning, other_bits):
            fit_wide(&plan.table, histogram, 1, False, tuning)
        adopt_if_smaller(plan, histogram, n, tuning, other_bits)


cdef void write_uncoded(Writer* writer, const Plan* plan, const uint8_t* values, size_t n) noexcept nogil:
    cdef size_t size = 3 + packed_size(n, plan.bits) if plan.bits < 8 else 1
    cdef uint8_t* header = reserve(&writer.arena, size)
    emit(writer, header, size)
    if plan.bits == 8:
        header[0] = RAW
        emit(writer, values, n)
        return
    header[0], header[1], header[2] = PACKED, plan.shift | plan.bits << 3, plan.constant
    if plan.bits:
        pack_bits(values, n, plan.shift, plan.bits, header + 3)


cdef uint8_t* put_rans_header(uint8_t* to, const Plan* plan, int lanes) noexcept nogil:
    to[0] = plan.mode | bit_length(lanes // 32) << 3 | (plan.table.contexts - 1) << 5
    return write_table(&plan.table, to + 1)


cdef void write_planned(
    Writer* writer, const Plan* plan, const uint8_t* values, const uint8_t* contexts, size_t n, bint try_zstd
) noexcept nogil:
    cdef int lanes, pieces_before = writer.pieces.count
    cdef size_t size_before = writer.pieces.size
    cdef uint8_t* header
    if try_zstd and plan.size > writer.tuning.min_zstd:
        header = reserve(&writer.arena, 1)
        header[0] = ZSTD
        emit(writer, header, 1)
        if write_zstd(writer, values, n, min(plan.size, n)):
            return
        writer.pieces.count, writer.pieces.size = pieces_before, size_before
    if plan.mode == TIERS:
        write_tiers(writer, &plan.tiers, values, n)
    elif plan.mode == NARROW or plan.mode == WIDE:
        lanes = lanes_for(plan.mode, n, writer.tuning)
        header = reserve(&writer.arena, 2 + MAX_TABLE_BYTES)
        emit(writer, header, put_rans_header(header, plan, lanes) - header)
        write_rans(writer, &plan.table, lanes, values, contexts, n)
    if 0 < writer.pieces.size - size_before <= min(n, packed_size(n, plan.bits)):
        writer.pieces.modes |= HAS_TIERS if plan.mode == TIERS else 0
        return
    writer.pieces.count, writer.pieces.size = pieces_before, size_before
    write_uncoded(writer, plan, values, n)


cdef void write_stream(Writer* writer, const uint8_t* values, size_t n) noexcept nogil:
    cdef Plan plan
    plan_stream(&plan, values, n, writer.tuning, 0)
    cdef bint try_zstd = plan.size > writer.tuning.min_searched and has_repeats(values, n, plan.size, writer.tuning)
    write_planned(writer, &plan, values, NULL, n, try_zstd)
