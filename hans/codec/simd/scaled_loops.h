/* The loops of the scaled model. */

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
        ChunkSum sum;
        int is_summing = begin_chunk(&sum, joining, words + i * width);
        ROLLED for (size_t end = i + CRC_CHUNK / width; i < end; i += VECTOR_BYTES) {
            U8 heads[2], tails[2], v[4];
            scaled_heads(shift, step, origin, load(symbols + i), load(rest + i), load(adjust + i), heads);
            if (width == 4) {
                zip8(load(lowest + i), load(second + i), &tails[0], &tails[1]);
                zip16(tails[0], heads[0], &v[0], &v[1]);
                zip16(tails[1], heads[1], &v[2], &v[3]);
            }
            store_ahead(words + i * width, 0, width, width == 4 ? v : heads);
            sum_more(&sum, width * VECTOR_BYTES);
        }
        if (is_summing) end_chunk(&sum, joining);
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
