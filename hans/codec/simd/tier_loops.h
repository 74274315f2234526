/* Tiers, a group of 256 values at a time. The widths are looked at once a group, which keeps the code small. */

INLINE void pack_group(int bits, const uint8_t *bytes, uint8_t **fields) {
    BY_BITS(pack_bits_of, bits, bytes, TIER_GROUP, 0, *fields);
    *fields += TIER_GROUP / 8 * bits;
}

INLINE void unpack_group(int bits, uint8_t **fields, uint8_t *bytes) {
    BY_BITS(unpack_bits_of, bits, *fields, TIER_GROUP, 0, 0, bytes);
    *fields += TIER_GROUP / 8 * bits;
}

INLINE size_t encode_tier_with(int has_low, Tier *shared, const uint8_t *bytes, size_t n) {
    Tier tier = *shared;
    const U8 table = load_table(tier.table), first = splat8(tier.first), onward = splat8((1 << tier.bits) - 1);
    const U8 high_mask = splat8(255 >> tier.low_bits);
    uint8_t codes[TIER_GROUP] __attribute__((aligned(64))), *rest = tier.rest;
    ROLLED for (const uint8_t *end = bytes + n; bytes < end; bytes += TIER_GROUP) {
        fetch_upcoming(&tier.upcoming, TIER_GROUP * 3 / 2); /* all tiers together then fetch two bytes a value */
        UNROLL for (int i = 0; i < TIER_GROUP; i += VECTOR_BYTES) {
            U8 value = has_low ? (U8)((U16)load(bytes + i) >> tier.low_bits) & high_mask : load(bytes + i);
            U8 code = lookup(table, min8(value - first, splat8(15)));
            store(codes + i, code);
            keep_equal(code, onward, value, &rest);
        }
        pack_group(tier.bits, codes, &tier.fields);
        if (has_low) pack_group(tier.low_bits, bytes, &tier.low_fields);
    }
    shared->fields = tier.fields, shared->low_fields = tier.low_fields, shared->rest = rest;
    shared->upcoming = tier.upcoming;
    return n;
}

KERNEL size_t encode_tier(Tier *tier, const uint8_t *bytes, size_t n) {
    return tier->low_bits ? encode_tier_with(1, tier, bytes, n) : encode_tier_with(0, tier, bytes, n);
}

typedef struct {
    Tier tier;
    U8 table, onward, high_mask;
} TierDecoder;

INLINE TierDecoder new_tier_decoder(const Tier *tier) {
    return (TierDecoder){*tier, load_table(tier->table), splat8((1 << tier->bits) - 1), splat8(255 << tier->low_bits)};
}

INLINE void begin_group(int has_low, Tier *tier, uint8_t *codes, uint8_t *low) {
    __builtin_prefetch(tier->fields + 1024);
    unpack_group(tier->bits, &tier->fields, codes);
    if (!has_low) return;
    __builtin_prefetch(tier->low_fields + 1024), __builtin_prefetch(tier->low_fields + 1088);
    unpack_group(tier->low_bits, &tier->low_fields, low);
}

INLINE U8 next_values(int has_low, TierDecoder *decoder, const uint8_t *codes, const uint8_t *low) {
    U8 code = load(codes), value = replace_equal(code, decoder->onward, lookup(decoder->table, code), &decoder->tier.rest);
    return has_low ? ((U8)((U16)value << decoder->tier.low_bits) & decoder->high_mask) | load(low) : value;
}

/* Width 0 stores the bytes. Any other joins them into words, and sums the words before. */
INLINE size_t decode_tier_with(int has_low, int width, Tier *shared, uint8_t *to, Joining *joining, size_t n) {
    TierDecoder decoder = new_tier_decoder(shared);
    const size_t chunk = width ? CRC_CHUNK / width : TIER_GROUP;
    uint8_t codes[TIER_GROUP] __attribute__((aligned(64))), low[TIER_GROUP] __attribute__((aligned(64)));
    const uint8_t *planes[3];
    ChunkSum sum;
    UNROLL for (int k = 0; k < width - 1; k++) planes[k] = joining->planes[k];
    size_t i = 0;
    while (i + chunk <= n && decoder.tier.rest <= decoder.tier.rest_end) {
        int is_summing = width && begin_chunk(&sum, joining, to + i * width);
        ROLLED for (size_t end = i + chunk; i < end; i += TIER_GROUP) {
            begin_group(has_low, &decoder.tier, codes, low);
            UNROLL for (int at = 0; at < TIER_GROUP; at += VECTOR_BYTES) {
                U8 v[4], value = next_values(has_low, &decoder, codes + at, low + at);
                if (!width) {
                    store(to + i + at, value);
                    continue;
                }
                UNROLL for (int k = 0; k < width - 1; k++) v[k] = load_ahead(planes[k] + i, at);
                v[width - 1] = width == 1 ? rotate8(value, 7) : value;
                if (width > 1) from_planes(width, 1, v);
                store_ahead(to + i * width, at * width, width, v);
                sum_along(&sum, at * width, width * VECTOR_BYTES);
            }
        }
        if (is_summing) end_chunk(&sum, joining);
    }
    shared->fields = decoder.tier.fields, shared->low_fields = decoder.tier.low_fields, shared->rest = decoder.tier.rest;
    return i;
}

INLINE size_t decode_tier_of(int width, Tier *tier, uint8_t *to, Joining *joining, size_t n) {
    if (tier->low_bits) return decode_tier_with(1, width, tier, to, joining, n);
    return decode_tier_with(0, width, tier, to, joining, n);
}

KERNEL size_t decode_tier(Tier *tier, uint8_t *bytes, size_t n) { return decode_tier_of(0, tier, bytes, NULL, n); }

KERNEL size_t tier_words(Tier *tier, uint8_t *words, Joining *joining, size_t n) {
    if (joining->rotation != 1 || joining->width > 4) return 0;
    return BY_FLOAT_WIDTH(decode_tier_of, joining->width, tier, words, joining, n);
}
