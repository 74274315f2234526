"""The delta model: floats against an earlier version of themselves.

Training moves large and small weights by about the same amount, so differences are alike on a linear
scale, not in units of the last place. The number line is therefore cut into bins: one per float from
exponent `floor` upwards, and of that same width below it, where a bin holds several floats. The symbol
is the difference in bins, and raw bits say which float of its bin is meant. Zero has a bin to itself.
"""

from libc.stdint cimport UINT64_MAX, int32_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from hans.codec.common._arena cimport reserve
from hans.codec.common._buffers cimport BLOCK, bit_length, ceil_div, emit, load_word, put_varint, sample_position
from hans.codec.common._buffers cimport store_word, take, take_varint, take_word
from hans.codec.common._checksum cimport crc32c
from hans.codec.common._histogram cimport ONE_BIT, Histogram, count_all, entropy
from hans.codec.common._kernels cimport Binning, Bits, vector
from hans.codec.common._tuning cimport Tuning
from hans.codec.entropy._stream_decoder cimport Source, ended_cleanly, next_block, open_stream
from hans.codec.entropy._stream_encoder cimport Plan, plan_stream, write_planned, write_stream

cdef enum:
    UNCHANGED = 127
    ESCAPE = 255  # the whole word is raw
    SAMPLE = 2048
    MIN_FLOOR = 2  # keeps every bin below 2^31

cdef uint32_t low_bits[33]
low_bits[:] = [2 ** int(count) - 1 for count in range(33)]


cdef inline int sign_position(const Binning* binning) noexcept nogil:
    return 8 * binning.width - binning.drop - 1


cdef inline uint32_t float_at(const uint8_t* words, size_t i, const Binning* binning) noexcept nogil:
    return load_word(words + i * binning.width, binning.width) >> binning.drop


cdef inline uint32_t bin_of(uint32_t word, const Binning* binning, uint8_t* raw_bits) noexcept nogil:
    cdef int sign_at = sign_position(binning), mantissa_bits = binning.mantissa_bits
    cdef uint32_t magnitude = word & low_bits[sign_at]
    cdef uint32_t exponent = min(magnitude >> mantissa_bits, <uint32_t>binning.floor)
    cdef uint32_t below = min(binning.floor - exponent, 31)
    cdef uint32_t steps = (magnitude + (1U << mantissa_bits) - (exponent << mantissa_bits)) >> below
    raw_bits[0] = 0 if not magnitude else below if steps else sign_at
    return (steps + 1 if magnitude else 0) ^ (0 - (word >> sign_at))


cdef void split_delta(
    const uint8_t* words, const uint8_t* base, size_t n, const Binning* binning, uint8_t* symbols,
    uint8_t* raw_bits
) noexcept nogil:
    cdef size_t i = vector.split_delta(words, base, n, binning, symbols, raw_bits) if vector else 0
    cdef uint32_t difference
    cdef uint8_t unused
    for i in range(i, n):
        difference = bin_of(float_at(words, i, binning), binning, &raw_bits[i]) + UNCHANGED
        difference -= bin_of(float_at(base, i, binning), binning, &unused)
        symbols[i] = min(difference, <uint32_t>ESCAPE)
        if symbols[i] == ESCAPE:
            raw_bits[i] = sign_position(binning) + 1


cdef void join_delta(
    const uint8_t* symbols, const uint8_t* base, size_t n, const Binning* binning, uint32_t* words,
    uint8_t* raw_bits
) noexcept nogil:
    """Gives each word without its raw bits, and how many those are."""
    cdef size_t i = vector.join_delta(symbols, base, n, binning, words, raw_bits) if vector else 0
    cdef int below, sign_at = sign_position(binning)
    cdef uint32_t signed_bin, negative, steps
    cdef uint8_t unused
    for i in range(i, n):
        signed_bin = bin_of(float_at(base, i, binning), binning, &unused) + symbols[i] - UNCHANGED
        negative = signed_bin >> 31
        steps = (~signed_bin if negative else signed_bin) - 1
        below = max(binning.mantissa_bits + 1 - bit_length(steps), 0)
        words[i], raw_bits[i] = negative << sign_at, below if steps else sign_at
        if symbols[i] == ESCAPE:
            words[i], raw_bits[i] = 0, sign_at + 1
        elif <int32_t>steps > 0:
            words[i] |= (steps << below) + (<uint32_t>(binning.floor - 1 - below) << binning.mantissa_bits)


cdef int choose_floor(
    const uint8_t* words, const uint8_t* base, size_t n, Binning binning, const Tuning* tuning
) noexcept nogil:
    """Try the floors around the one whose bins are as wide as the median change."""
    cdef uint8_t sample[2][4 * SAMPLE]
    cdef uint8_t symbols[SAMPLE]
    cdef uint8_t raw_bits[SAMPLE]
    cdef Histogram histogram
    cdef size_t i, at, count = min(n, tuning.delta_sample, SAMPLE), changed = 0
    cdef int width = binning.width, median = 0, floor, best = MIN_FLOOR
    cdef uint32_t word, old, magnitudes = low_bits[sign_position(&binning)]
    cdef int32_t change
    cdef uint64_t cost, best_cost = UINT64_MAX
    for i in range(count):
        at = width * sample_position(i, n)
        store_word(sample[0] + width * i, width, load_word(words + at, width))
        store_word(sample[1] + width * i, width, load_word(base + at, width))
    for i in range(min(count, 256)):
        word, old = float_at(sample[0], i, &binning), float_at(sample[1], i, &binning)
        binning.floor = max(MIN_FLOOR, max(word & magnitudes, old & magnitudes) >> binning.mantissa_bits)
        change = bin_of(word, &binning, raw_bits) - bin_of(old, &binning, raw_bits)
        symbols[changed] = min(binning.floor + bit_length(abs(<long>change)), 255)
        changed += word != old
    count_all(&histogram, symbols, changed)
    at = histogram.counts[0]
    while 2 * at < changed:
        median += 1
        at += histogram.counts[median]
    for floor in range(median - tuning.delta_floors, median):
        binning.floor = max(floor, MIN_FLOOR)
        split_delta(sample[0], sample[1], count, &binning, symbols, raw_bits)
        count_all(&histogram, symbols, count)
        cost = entropy(&histogram) + <uint64_t>total_bits(raw_bits, count) * ONE_BIT
        for i in range(256):  # a symbol's place in the table, and the sample's optimism
            cost += ONE_BIT if histogram.counts[i] else 0
        if cost < best_cost:
            best, best_cost = binning.floor, cost
    return best


cdef inline uint32_t total_bits(const uint8_t* raw_bits, size_t n) noexcept nogil:
    cdef uint32_t total = 0
    cdef size_t i
    for i in range(n):
        total += raw_bits[i]
    return total


cdef void encode_block(
    const uint8_t* words, const uint8_t* base, size_t n, const Binning* binning, uint8_t* symbols, Bits* raw
) noexcept nogil:
    cdef uint8_t raw_bits[BLOCK]
    cdef Bits bits = raw[0]
    cdef Binning own = binning[0]
    cdef size_t i
    split_delta(words, base, n, binning, symbols, raw_bits)
    for i in range(n):
        bits.pending |= <uint64_t>(float_at(words, i, &own) & low_bits[raw_bits[i]]) << bits.filled
        bits.filled += raw_bits[i]
        store_word(bits.next, 8, bits.pending)
        bits.next += bits.filled // 8
        bits.pending, bits.filled = bits.pending >> (bits.filled & 56), bits.filled & 7
    raw[0] = bits


cdef void write_delta(
    Writer* writer, const uint8_t* words, const uint8_t* base, size_t n, int width, int mantissa_bits, int drop
) noexcept nogil:
    cdef Binning binning = Binning(width, mantissa_bits - drop, drop, 0)
    cdef uint8_t* symbols = reserve(&writer.arena, n)
    cdef uint8_t* raw = reserve(&writer.arena, n * width + 8)
    cdef uint8_t* header = reserve(&writer.arena, 16)
    cdef Bits bits = Bits(raw, 0, 0)
    cdef Tuning for_symbols = writer.tuning[0]
    cdef Plan plan
    binning.floor = choose_floor(words, base, n, binning, writer.tuning)
    cdef size_t done = vector.encode_short_delta(words, base, n, &binning, symbols, &bits) if vector else 0
    while done < n:
        encode_block(words + done * width, base + done * width, min(n - done, BLOCK), &binning, symbols + done, &bits)
        done += BLOCK
    cdef size_t size = bits.next - raw + (bits.filled > 0)
    header[0], header[1], header[2] = binning.mantissa_bits, drop, binning.floor
    emit(writer, header, put_varint(header + 3, size) - header)
    emit(writer, raw, size)
    if for_symbols.delta_loss and n >= for_symbols.min_tiered and size >= n // 8:
        for_symbols.tier_loss = for_symbols.delta_loss
        plan_stream(&plan, symbols, n, &for_symbols, 8 * size // n)
        write_planned(writer, &plan, symbols, NULL, n, False)
    else:
        write_stream(writer, symbols, n)


cdef void add_raw_bits(
    const uint32_t* partial, const uint8_t* raw_bits, size_t n, Binning binning, const uint8_t* raw,
    size_t position, uint8_t* words
) noexcept nogil:
    cdef size_t start = position
    cdef size_t i = vector.add_raw_bits(partial, raw_bits, n, &binning, raw, &start, words) if vector else 0
    cdef int width = binning.width, drop = binning.drop
    cdef uint32_t bits
    position = start
    for i in range(i, n):
        bits = load_word(raw + position // 8, 8) >> position % 8 & low_bits[raw_bits[i]]
        position += raw_bits[i]
        store_word(words + i * width, width, (partial[i] | bits) << drop)


cdef bint read_delta(Reader* reader, Arena* arena, const Target* target, const uint8_t* base) noexcept nogil:
    cdef Binning binning
    cdef Source source
    cdef uint32_t partial[BLOCK]
    cdef uint8_t raw_bits[BLOCK]
    cdef uint8_t padded[4 * BLOCK + 32]
    cdef const uint8_t* symbols
    cdef uint8_t* words
    cdef size_t n, done, end, length, start = 0, position = 0
    cdef int width = target.width
    binning.width, binning.mantissa_bits = width, take_word(reader, 1)
    binning.drop = take_word(reader, 1)
    binning.floor = take_word(reader, 1)
    cdef size_t size = take_varint(reader)
    cdef const uint8_t* raw = take(reader, size)
    if not (
        reader.ok and (width == 2 or width == 4) and binning.floor >= MIN_FLOOR
        and binning.mantissa_bits + binning.drop <= (10 if width == 2 else 23)
        and open_stream(&source, reader, arena, target.n, 1)
    ):
        return False
    while start < target.n:
        n, words = min(target.n - start, BLOCK), target.words + start * width
        symbols = next_block(&source, NULL, n)
        if symbols == NULL:
            return False
        done = vector.decode_short_delta(
            symbols, base + start * width, n, &binning, raw, reader.readable_end - raw, &position, words
        ) if vector else 0
        join_delta(symbols + done, base + (start + done) * width, n - done, &binning, partial, raw_bits)
        end = position + total_bits(raw_bits, n - done)
        if ceil_div(end, 8) > size:
            return False
        length = ceil_div(end, 8) - position // 8
        memcpy(padded, raw + position // 8, length)
        memset(padded + length, 0, 16)
        add_raw_bits(partial, raw_bits, n - done, binning, padded, position % 8, words + done * width)
        if target.crc:
            target.crc[0] = crc32c(target.crc[0], words, n * width)
        start, position = start + n, end
    return ceil_div(position, 8) == size and ended_cleanly(&source)
