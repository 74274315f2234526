/* Dot products with floats whose top plane is in tiers. The floats exist only in registers. */

/* One vector of each plane as four of floats, in an order of its own. */
INLINE void planes_to_floats(int width, int is_half, U8 *planes, F32 *floats) {
    from_planes(width, 1, planes);
    UNROLL for (int k = 0; k < 4; k++)
        floats[k] = width == 4 ? (F32)planes[k]
                    : is_half  ? widen_halves(planes[k / 2], k % 2)
                               : (F32)(k % 2 ? (U32)planes[k / 2] & 0xffff0000 : (U32)planes[k / 2] << 16);
}

/* Finds that order by sending the numbers from 32 on through it. */
INLINE void find_order(int width, int is_half, int *order) {
    uint8_t words[4 * VECTOR_BYTES];
    U8 planes[4];
    F32 floats[4];
    for (int i = 0; i < VECTOR_BYTES; i++) {
        union { float value; uint32_t bits; } number = {32 + i};
        uint32_t word = width == 4 ? number.bits : is_half ? (number.bits >> 13) - (112 << 10) : number.bits >> 16;
        memcpy(words + i * width, &word, width);
    }
    load_run(words, width, planes);
    to_planes(width, 1, planes);
    planes_to_floats(width, is_half, planes, floats);
    for (int i = 0; i < VECTOR_BYTES; i++) order[i] = (int)floats[i / VECTOR_WORDS][i % VECTOR_WORDS] - 32;
}

KERNEL size_t arrange_factors(const Dot *dot, const float *x, int given, float *factors) {
    int order[VECTOR_BYTES];
    if (dot->length % VECTOR_BYTES) return 0;
    if (dot->width == 4) find_order(4, 0, order);
    else find_order(2, dot->is_half, order);
    for (size_t column = 0; column < dot->length; column += VECTOR_BYTES)
        for (int vector = 0; vector < dot->vectors; vector++)
            for (int i = 0; i < VECTOR_BYTES; i++) *factors++ = vector < given ? x[vector * dot->length + column + order[i]] : 0;
    return dot->length;
}

/* Float32 results show every rounding of a long sum, so theirs are kept in doubles. */
typedef double F64 __attribute__((vector_size(VECTOR_BYTES)));

INLINE F64 fold_to_doubles(F32 v) {
    union { F32 whole; float __attribute__((vector_size(VECTOR_BYTES / 2))) halves[2]; } parts = {v};
    return __builtin_convertvector(parts.halves[0] + parts.halves[1], F64);
}

INLINE float *end_row(int width, int vectors, F32 *sums, F64 *long_sums, float *to) {
    if (vectors == 1) sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    UNROLL for (int vector = 0; vector < vectors; vector++) {
        double total = 0;
        UNROLL for (int i = 0; i < VECTOR_WORDS / 2; i++) total += long_sums[vector][i];
        *to++ = width == 4 ? (float)total : sum_floats(sums[vector]);
    }
    UNROLL for (int k = 0; k < 4; k++) sums[k] = (F32){0}, long_sums[k] = (F64){0};
    return to;
}

INLINE void expand_group(int has_low, TierDecoder *decoder, uint8_t *values) {
    uint8_t codes[TIER_GROUP] __attribute__((aligned(64))), low[TIER_GROUP] __attribute__((aligned(64)));
    begin_group(has_low, &decoder->tier, codes, low);
    UNROLL for (int at = 0; at < TIER_GROUP; at += VECTOR_BYTES) store(values + at, next_values(has_low, decoder, codes + at, low + at));
}

/* One vector has four sums, so that no addition waits for the last; four vectors have one each. */
INLINE size_t dot_tier_with(int width, int is_half, int vectors, const Tier *tier, const Joining *joining, size_t n, const Dot *dot,
                            size_t column, float *to) {
    TierDecoder decoder = new_tier_decoder(tier);
    const float *first = dot->factors, *end = first + dot->length * vectors, *factors = first + column * vectors;
    const uint8_t *planes[3];
    F32 sums[4] = {{0}};
    F64 long_sums[4] = {{0}};
    UNROLL for (int k = 0; k < width - 1; k++) planes[k] = joining->planes[k];
    /* Top bytes are made a group before they are used: the whole way in one step is too long to keep the units busy. */
    uint8_t tops[2][TIER_GROUP] __attribute__((aligned(64)));
    expand_group(is_half, &decoder, tops[0]);
    size_t i = 0;
    for (; i < n && decoder.tier.rest <= decoder.tier.rest_end; i += TIER_GROUP) {
        const uint8_t *top = tops[i / TIER_GROUP % 2];
        if (i + TIER_GROUP < n) expand_group(is_half, &decoder, tops[1 - i / TIER_GROUP % 2]);
        UNROLL for (int k = 0; k < width - 1; k++) read_ahead(planes[k] + i + 1024, 0, TIER_GROUP / VECTOR_BYTES);
        _Pragma("GCC unroll 4") for (int at = 0; at < TIER_GROUP; at += VECTOR_BYTES) {
            U8 v[4];
            F32 weights[4];
            UNROLL for (int k = 0; k < width - 1; k++) v[k] = load(planes[k] + i + at);
            v[width - 1] = load(top + at);
            planes_to_floats(width, is_half, v, weights);
            UNROLL for (int k = 0; k < 4 * vectors; k++, factors += VECTOR_WORDS) {
                F32 *sum = &sums[vectors == 1 && width == 2 ? k : k / 4];
                *sum = multiply_add(weights[k % 4], (F32)load(factors), *sum);
                if (width == 4 && k % 4 == 3) long_sums[k / 4] += fold_to_doubles(*sum), *sum = (F32){0};
            }
            if (__builtin_expect(factors == end, 0)) to = end_row(width, vectors, sums, long_sums, to), factors = first;
        }
    }
    end_row(width, vectors, sums, long_sums, to);
    return i;
}

INLINE size_t dot_tier_of(int width, int is_half, const Tier *tier, const Joining *joining, size_t n, const Dot *dot, size_t column,
                          float *to) {
    if (dot->vectors == 1) return dot_tier_with(width, is_half, 1, tier, joining, n, dot, column, to);
    return dot_tier_with(width, is_half, MAX_DOT_VECTORS, tier, joining, n, dot, column, to);
}

KERNEL size_t dot_tier(const Tier *tier, const Joining *joining, size_t n, const Dot *dot, size_t column, float *to) {
    if (n % TIER_GROUP || column % VECTOR_BYTES || (tier->low_bits > 0) != dot->is_half) return 0;
    if (dot->width == 4) return dot_tier_of(4, 0, tier, joining, n, dot, column, to);
    return dot->is_half ? dot_tier_of(2, 1, tier, joining, n, dot, column, to) : dot_tier_of(2, 0, tier, joining, n, dot, column, to);
}
