/* The loops of the scaled model, the delta model and the search for repeats. */

/* Calls `function` with the shift and step as constants, for the common types: they save a multiply. */
#define BY_SCALING(function, scaling, ...)                                       \
    ((scaling)->step == 4 && (scaling)->shift == 5   ? function(5, 4, __VA_ARGS__) \
     : (scaling)->step == 4 && (scaling)->shift == 8 ? function(8, 4, __VA_ARGS__) \
                                                     : function((scaling)->shift, (scaling)->step, __VA_ARGS__))

INLINE size_t split_scaled_of(int shift, uint16_t step, uint16_t origin, const uint8_t *high, const uint8_t *low,
                              const uint8_t *adjust, size_t n, uint8_t *symbols, uint8_t *rest) {
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U8 top = load(high + i), bottom = load(low + i), adjustment = load(adjust + i), v[2], octaves[2];
        zip8(bottom, top & 127, &v[0], &v[1]);
        zip8(shift_right8(adjustment, 1), splat8(0), &octaves[0], &octaves[1]);
        U8 level = narrow_shorts(min16(((U16)v[0] >> shift) - origin - (U16)octaves[0] * step, splat16(127)),
                                 min16(((U16)v[1] >> shift) - origin - (U16)octaves[1] * step, splat16(127)));
        store(symbols + i, (level + level) | (((U8)((U16)top >> 7) ^ adjustment) & 1));
        store(rest + i, bottom & (uint8_t)((1 << shift) - 1));
    }
    return i;
}

KERNEL size_t split_scaled(const uint8_t *high, const uint8_t *low, const uint8_t *adjust, size_t n,
                           const Scaling *scaling, uint8_t *symbols, uint8_t *rest) {
    return BY_SCALING(split_scaled_of, scaling, scaling->origin, high, low, adjust, n, symbols, rest);
}

/* The top 16 bits of one vector of floats, as two vectors. */
INLINE void scaled_heads(int shift, uint16_t step, uint16_t origin, U8 symbol, U8 rest, U8 adjustment, U8 *heads) {
    U8 levels[2], octaves[2], ends[2];
    zip8(shift_right8(symbol, 1), splat8(0), &levels[0], &levels[1]);
    zip8(shift_right8(adjustment, 1), splat8(0), &octaves[0], &octaves[1]);
    zip8(rest, shift_left8(symbol ^ adjustment, 7), &ends[0], &ends[1]);
    heads[0] = (U8)(((U16)levels[0] + origin + (U16)octaves[0] * step) << shift & 0x7fff) | ends[0];
    heads[1] = (U8)(((U16)levels[1] + origin + (U16)octaves[1] * step) << shift & 0x7fff) | ends[1];
}

KERNEL size_t join_scaled(const uint8_t *symbols, const uint8_t *rest, const uint8_t *adjust, size_t n,
                          const Scaling *scaling, uint8_t *high, uint8_t *low) {
    const Scaling by = *scaling;
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U8 heads[2], top, bottom;
        scaled_heads(by.shift, by.step, by.origin, load(symbols + i), load(rest + i), load(adjust + i), heads);
        unzip8(heads[0], heads[1], &bottom, &top);
        store(high + i, top);
        store(low + i, bottom);
    }
    return i;
}

INLINE size_t scaled_words_of(int shift, uint16_t step, int width, uint16_t origin, const uint8_t *symbols,
                              const uint8_t *adjust, size_t n, Joining *joining, uint8_t *words) {
    const uint8_t *rest = joining->planes[width - 2], *lowest = joining->planes[0], *second = joining->planes[1];
    size_t i = 0;
    while (i + CRC_CHUNK / width <= n) {
        Stripes stripes;
        int is_summing = begin_chunk(&stripes, joining, words + i * width);
        ROLLED for (size_t end = i + CRC_CHUNK / width; i < end; i += VECTOR_BYTES) {
            U8 heads[2], tails[2], v[4];
            scaled_heads(shift, step, origin, load(symbols + i), load(rest + i), load(adjust + i), heads);
            if (width == 4) {
                zip8(load(lowest + i), load(second + i), &tails[0], &tails[1]);
                zip16(tails[0], heads[0], &v[0], &v[1]);
                zip16(tails[1], heads[1], &v[2], &v[3]);
            }
            store_run(words + i * width, width, width == 4 ? v : heads);
            sum_stripes(&stripes, width * VECTOR_BYTES);
        }
        if (is_summing) end_chunk(&stripes, joining);
    }
    return i;
}

/* join_scaled, join_planes and the checksum in one, for symbols among which none escapes. */
KERNEL size_t scaled_words(const uint8_t *symbols, const uint8_t *adjust, size_t n, const Scaling *scaling,
                           Joining *joining, uint8_t *words) {
    if (joining->width == 2) return BY_SCALING(scaled_words_of, scaling, 2, scaling->origin, symbols, adjust, n, joining, words);
    if (joining->width == 4) return BY_SCALING(scaled_words_of, scaling, 4, scaling->origin, symbols, adjust, n, joining, words);
    return 0;
}

KERNEL size_t tally_row(const uint8_t *symbols, const uint8_t *column_levels, size_t n, uint8_t row_level,
                        const uint8_t *weights, uint32_t *row_sum, uint16_t *column_sums, uint8_t *negatives) {
    const U8 table = load_table(weights);
    U64 sums = {0};
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U8 symbol = load(symbols + i);
        U8 level = shift_right8(symbol + 2, 1); /* escapes, mostly zeros, wrap to the lowest level */
        U8 above = subtract_to_zero(level + 64, load(column_levels + i) + row_level);
        U8 weight = lookup(table, min8(shift_right8(above, 1), splat8(15)));
        sums += sum_eights(weight);
        UNROLL for (int half = 0; half < 2; half++) {
            uint16_t *to = column_sums + i + half * VECTOR_BYTES / 2;
            store(to, (U8)((U16)load(to) + widen_half(weight, half)));
        }
        store(negatives + i, load(negatives + i) + (symbol & 1));
    }
    UNROLL for (int k = 0; k < VECTOR_BYTES / 8; k++) *row_sum += sums[k];
    return i;
}

INLINE size_t fingerprint_of(int words, const uint8_t *data, size_t chunks, size_t chunk_size, int stride,
                             uint32_t last_mask, uint32_t *prints) {
    for (size_t chunk = 0; chunk < chunks; chunk++, data += chunk_size)
        for (int lane = 0; lane < 32; lane += VECTOR_BYTES) {
            U32 least = splat32(UINT32_MAX);
            for (int offset = lane; offset < lane + 4; offset += stride)
                for (size_t i = offset; i < chunk_size; i += 32) {
                    U32 hash = splat32(1);
                    for (int k = 0; k < words - 1; k++) {
                        hash = (hash + (U32)load(data + i + 4 * k)) * 0x9e3779b1;
                        hash ^= hash >> 16;
                    }
                    hash += (U32)load(data + i + 4 * (words - 1)) & last_mask;
                    hash = hash * 0x85ebca6b | 1;
                    least = min32(least, hash + (U32)(hash == least));
                }
            store(prints + 8 * chunk + lane / 4, (U8)least);
        }
    return chunks;
}

KERNEL size_t fingerprint(const uint8_t *data, size_t chunks, size_t chunk_size, int stride, int gram,
                          uint32_t *prints) {
    int words = (gram + 3) / 4;
    uint32_t last_mask = UINT32_MAX >> 8 * (4 * words - gram);
    if (words == 1) return fingerprint_of(1, data, chunks, chunk_size, stride, last_mask, prints);
    if (words == 2) return fingerprint_of(2, data, chunks, chunk_size, stride, last_mask, prints);
    return fingerprint_of(words, data, chunks, chunk_size, stride, last_mask, prints);
}

INLINE U32 choose32(I32 mask, U32 yes, U32 no) { return (U32)choose((U8)mask, (U8)yes, (U8)no); }

INLINE U32 load_floats(const uint8_t *words, size_t i, Binning binning) {
    return (binning.width == 2 ? widen_shorts(words + 2 * i) : (U32)load(words + 4 * i)) >> binning.drop;
}

INLINE U32 bin_of(U32 word, Binning binning, U32 *raw_bits) {
    const int sign_at = 8 * binning.width - binning.drop - 1, mantissa_bits = binning.mantissa_bits;
    const uint32_t one = 1u << mantissa_bits;
    U32 magnitude = word & ((1u << sign_at) - 1);
    U32 exponent = min32(magnitude >> mantissa_bits, splat32(binning.floor));
    U32 below = min32(binning.floor - exponent, splat32(31));
    U32 steps = (magnitude + one - (exponent << mantissa_bits)) >> below;
    U32 nonzero = (U32)(magnitude != 0);
    *raw_bits = choose32(steps == 0, splat32(sign_at), below) & nonzero;
    return ((steps + 1) & nonzero) ^ (0 - (word >> sign_at));
}

KERNEL size_t split_delta(const uint8_t *words, const uint8_t *base, size_t n, const Binning *parameters,
                          uint8_t *symbols, uint8_t *raw_bits) {
    const Binning binning = *parameters;
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U32 symbol[4], bits[4], unused;
        UNROLL for (int v = 0; v < 4; v++) {
            size_t at = i + v * VECTOR_WORDS;
            U32 bin = bin_of(load_floats(words, at, binning), binning, &bits[v]);
            symbol[v] = min32(bin - bin_of(load_floats(base, at, binning), binning, &unused) + 127, splat32(255));
            bits[v] = choose32(symbol[v] == 255, splat32(8 * binning.width - binning.drop), bits[v]);
        }
        store(symbols + i, narrow_words(symbol));
        store(raw_bits + i, narrow_words(bits));
    }
    return i;
}

KERNEL size_t join_delta(const uint8_t *symbols, const uint8_t *base, size_t n, const Binning *parameters,
                         uint32_t *words, uint8_t *raw_bits) {
    const Binning binning = *parameters;
    const int sign_at = 8 * binning.width - binning.drop - 1, mantissa_bits = binning.mantissa_bits;
    const uint32_t one = 1u << mantissa_bits;
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U32 bits[4], unused;
        UNROLL for (int v = 0; v < 4; v++) {
            size_t at = i + v * VECTOR_WORDS;
            U32 symbol = widen_bytes(symbols + at);
            U32 bin = bin_of(load_floats(base, at, binning), binning, &unused) + symbol - 127;
            U32 negative = (U32)((I32)bin >> 31), steps = (bin ^ negative) - 1;
            /* Conversion to float finds the leading bit, exactly, as the value has 24 bits at most. */
            U32 leading = (U32)__builtin_convertvector((I32)min32(steps | 1, splat32(one)), F32) >> 23;
            U32 below = mantissa_bits + 127 - leading;
            U32 magnitude = ((steps << below) + ((binning.floor - 1 - below) << mantissa_bits)) & (U32)((I32)steps > 0);
            I32 escaped = symbol == 255;
            store(words + at, (U8)((magnitude | (negative & (1u << sign_at))) & ~(U32)escaped));
            bits[v] = choose32(escaped, splat32(sign_at + 1), choose32(steps == 0, splat32(sign_at), below));
        }
        store(raw_bits + i, narrow_words(bits));
    }
    return i;
}

/* Four fields of up to 25 bits lie within 16 bytes, so one shuffle gives each lane the bytes of its own. */
KERNEL size_t add_raw_bits(const uint32_t *partial, const uint8_t *raw_bits, size_t n, const Binning *parameters,
                           const uint8_t *raw, size_t *position, uint8_t *words) {
    typedef uint16_t Shorts __attribute__((vector_size(VECTOR_BYTES / 2)));
    const Binning binning = *parameters;
    if (8 * binning.width - binning.drop > 25) return 0;
    size_t i = 0, at = *position;
    ROLLED for (; i + VECTOR_WORDS <= n; i += VECTOR_WORDS) {
        const uint8_t *from[2] = {raw, raw};
        uint64_t starts = 0;
        UNROLL for (int half = 0; half < VECTOR_BYTES / 16; half++) {
            uint32_t counts;
            memcpy(&counts, raw_bits + i + 4 * half, 4);
            from[half] = raw + at / 8;
            starts |= (uint64_t)(uint32_t)((counts << 8 | at % 8) * 0x01010101) << 32 * half;
            at += counts * 0x01010101 >> 24;
        }
        U32 start = widen_bytes(&starts);
        U32 bits = (U32)lookup(load_halves(from[0], from[1]), (U8)((start >> 3) * 0x01010101 + 0x03020100));
        bits = bits >> (start & 7) & ~(splat32(UINT32_MAX) << widen_bytes(raw_bits + i));
        U32 whole = ((U32)load(partial + i) | bits) << binning.drop;
        Shorts shorts = __builtin_convertvector(whole, Shorts);
        if (binning.width == 2) memcpy(words + 2 * i, &shorts, sizeof shorts);
        else store(words + 4 * i, (U8)whole);
    }
    *position = at;
    return i;
}
