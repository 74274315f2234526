/* Predicts a tile's fields from the weights that it was quantised from, as docs/format.md defines.
 *
 * Every machine must get the same bits. So no number here is ever subnormal, infinite or NaN, and a product
 * that is added to is either exact or passes through integers first, where no compiler can fuse the two.
 */

#include <float.h>

#if defined(__FAST_MATH__) || FLT_EVAL_METHOD > 0 && FLT_EVAL_METHOD != 16
#error "the prediction of quants needs IEEE 754 single precision"
#endif

#define SIGN 0x80000000u
#define POWER(n) ((127 + (n)) << 23) /* the bits of 2^n */

INLINE uint32_t bits_of(float x) { uint32_t bits; memcpy(&bits, &x, 4); return bits; }
INLINE float float_of(uint32_t bits) { float x; memcpy(&x, &bits, 4); return x; }
INLINE int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }
INLINE int32_t larger(int32_t a, int32_t b) { return a > b ? a : b; }
INLINE uint32_t either(int is_first, uint32_t a, uint32_t b) { return b ^ ((a ^ b) & -(uint32_t)is_first); }
INLINE float divisor(float x) { return float_of(either(bits_of(x) << 1 != 0, bits_of(x), POWER(0))); }
INLINE float capped(float x) { return float_of((bits_of(x) & SIGN) | smaller(bits_of(x) & ~SIGN, POWER(8))); }
INLINE int32_t nearest(float x) { return (int32_t)bits_of(capped(x) + 0x1.8p23f) - 0x4B400000; }

INLINE float tamed(uint32_t bits) {
    return float_of(either((bits & ~SIGN) - POWER(-40) < POWER(40) - POWER(-40), bits, 0));
}

INLINE float from_half(uint32_t half) {
    int32_t size = half & 0x7FFF;
    uint32_t bits = either(size < 0x400, bits_of(size * 0x1p-24f), (size << 13) + POWER(-15));
    return float_of(either((size > 0) & (size < 0x7C00), bits | half >> 15 << 31, 0));
}

INLINE uint16_t to_half(float x) {
    int32_t size = smaller(bits_of(x) & ~SIGN, POWER(16));
    uint32_t small = bits_of(float_of(size) + 0.5f) - POWER(-1);
    uint32_t normal = (size - POWER(-15) + 0xFFF + (size >> 13 & 1)) >> 13;
    return either(size < POWER(-14), small, normal) | bits_of(x) >> 31 << 15;
}

typedef uint16_t __attribute__((aligned(1))) loose16;
typedef uint32_t __attribute__((aligned(1))) loose32;

INLINE void load_floats(const uint8_t *restrict from, int type, int count, float *restrict x) {
    if (type == BF16)
        for (int i = 0; i < count; i++) x[i] = tamed((uint32_t)((const loose16 *)from)[i] << 16);
    else if (type == F16)
        for (int i = 0; i < count; i++) x[i] = from_half(((const loose16 *)from)[i]);
    else
        for (int i = 0; i < count; i++) x[i] = tamed(((const loose32 *)from)[i]);
}

/* The IQ4 types' quants number the levels of an uneven grid. */
static const int16_t levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

INLINE int has_levels(const BlockLayout *layout) { return layout->type == IQ4_NL || layout->type == IQ4_XS; }

/* A group's values are step * quant - depth. No product has more than 24 bits. */
INLINE void find_steps(const BlockLayout *layout, const Tile *tile, int blocks, float *restrict step, float *restrict depth) {
    int groups = layout->values / layout->group, zero = layout->zero_scale;
    int has_mins = layout->m_at != 0;
    if (!layout->scale_bits) {
        for (int i = 0; i < blocks; i++) step[i] = from_half(tile->d[i]), depth[i] = 0;
        if (has_mins)
            for (int i = 0; i < blocks; i++) depth[i] = -from_half(tile->m[i]);
        return;
    }
    for (int i = 0; i < blocks; i++) {
        float d = from_half(tile->d[i]), m = has_mins ? from_half(tile->m[i]) : 0;
        for (int g = i * groups; g < (i + 1) * groups; g++)
            step[g] = d * (int8_t)(tile->scales[g] - zero), depth[g] = has_mins ? m * (int8_t)tile->mins[g] : 0;
    }
}

INLINE void dequantise(const BlockLayout *layout, Tile *restrict tile, int blocks, float *restrict x) {
    int size = layout->group, groups = blocks * layout->values / size;
    float step[MAX_GROUPS], depth[MAX_GROUPS];
    uint8_t zero = layout->zero;
    find_steps(layout, tile, blocks, step, depth);
    if (has_levels(layout))
        for (int i = 0; i < blocks * layout->values; i++) tile->quants[i] = levels[tile->quants[i]];
    for (int g = 0; g < groups; g++)
        for (int at = g * size; at < (g + 1) * size; at += 16)
            ROLLED for (int k = 0; k < 16; k++)
                x[at + k] = tamed(bits_of(step[g] * (int8_t)(tile->quants[at + k] - zero) - depth[g]));
}

/* How far each group reaches above zero and below it, and its first value of the largest magnitude. */
INLINE void measure(const float *restrict x, int groups, int size, float *height, float *depth, float *peak) {
    for (int g = 0; g < groups; g++, x += size) {
        int32_t above = 0, below = 0;
        ROLLED for (int i = 0; i < size; i++) {
            above = larger(above, bits_of(x[i]));
            below = larger(below, bits_of(x[i]) ^ SIGN);
        }
        height[g] = float_of(above), depth[g] = float_of(below);
        peak[g] = float_of(either(above > below, above, below | SIGN));
        if (__builtin_expect(above == below, 0)) {
            int first = 0;
            while ((bits_of(x[first]) & ~SIGN) != above) first++;
            peak[g] = x[first];
        }
    }
}

/* Each `relate` finds the misses from the actual fields or, when joining, the fields from the misses. */
INLINE void relate_halves(const float *guess, int count, int is_joining, uint16_t *actual, uint16_t *miss) {
    if (is_joining)
        for (int i = 0; i < count; i++) actual[i] = to_half(guess[i]) + (miss[i] >> 1 ^ -(miss[i] & 1));
    else
        for (int i = 0; i < count; i++) {
            uint16_t difference = actual[i] - to_half(guess[i]);
            miss[i] = difference << 1 ^ -(difference >> 15);
        }
}

INLINE void relate_numbers(
    const int32_t *restrict guess, int count, int bits, int least, int zero, int is_joining,
    uint8_t *restrict actual, uint8_t *restrict miss
) {
    const uint8_t *from = is_joining ? miss : actual;
    uint8_t *to = is_joining ? actual : miss, mask = (1 << bits) - 1, flip = is_joining ? 0 : 255;
    for (int i = 0; i < count; i++) {
        uint8_t stored = smaller(larger(guess[i], least), least + mask) + zero;
        to[i] = (uint8_t)(from[i] + (uint8_t)((stored ^ flip) - flip)) & mask;
    }
}

/* The scales or the minimums of blocks with several groups, and their `unit`. `wanted` becomes what they give. */
INLINE void relate_scales(
    const BlockLayout *layout, float *wanted, int blocks, int is_joining, uint16_t *unit, uint16_t *unit_miss,
    uint8_t *actual, uint8_t *miss
) {
    int groups = layout->values / layout->group, bits = layout->scale_bits, least = layout->least_scale;
    int zero = layout->zero_scale;
    float units[MAX_GROUPS], peak[MAX_BLOCKS], unused[MAX_BLOCKS];
    int32_t guess[MAX_GROUPS];
    if (groups == 8) measure(wanted, blocks, 8, unused, unused, peak);
    else measure(wanted, blocks, 16, unused, unused, peak);
    for (int i = 0; i < blocks; i++) peak[i] /= least ? least : (1 << bits) - 1;
    relate_halves(peak, blocks, is_joining, unit, unit_miss);
    for (int i = 0; i < blocks; i++)
        for (int g = 0; g < groups; g += 8)
            for (int k = 0; k < 8; k++) units[i * groups + g + k] = from_half(unit[i]);
    for (int g = 0; g < blocks * groups; g++) guess[g] = nearest(wanted[g] / divisor(units[g]));
    relate_numbers(guess, blocks * groups, bits, least, zero, is_joining, actual, miss);
    for (int g = 0; g < blocks * groups; g++) wanted[g] = units[g] * (int8_t)(actual[g] - zero);
}

INLINE void divide(const float *restrict x, int size, float depth, float step, int32_t *restrict guess) {
    ROLLED for (int i = 0; i < size; i++) guess[i] = nearest((x[i] + depth) / divisor(step));
}

/* As a quantiser that takes its step from the block's extremes does, before it rounds that step to a half. */
INLINE void multiply(const BlockLayout *layout, const float *restrict x, float depth, float inverse, int32_t *restrict guess) {
    int zero = layout->zero;
    if (layout->type == Q8_0)
        ROLLED for (int i = 0; i < 32; i++) {
            float t = capped(x[i] * inverse);
            guess[i] = t + float_of((bits_of(t) & SIGN) | (POWER(-1) - 1));
        }
    else
        ROLLED for (int i = 0; i < 32; i++)
            guess[i] = (int32_t)(capped((x[i] + depth) * inverse) + (zero + 0.5f)) - zero;
}

INLINE void look_up(const float *restrict x, int groups, const float *step, int32_t *restrict guess) {
    for (int g = 0; g < groups; g++)
        ROLLED for (int i = 32 * g; i < 32 * g + 32; i++)
            guess[i] = 2 * capped(x[i] / divisor(step[g])) + 512;
    for (int i = 0; i < 32 * groups; i++) {
        int16_t twice = guess[i] - 512, passed = 0;
        UNROLLED for (int k = 0; k < 15; k++) passed += twice >= levels[k] + levels[k + 1];
        guess[i] = passed;
    }
}

INLINE void relate_tile(
    const BlockLayout *layout, const float *restrict x, int blocks, int is_joining, Tile *actual, Tile *miss
) {
    int count = blocks * layout->values, groups = count / layout->group, has_mins = layout->m_at != 0;
    float height[MAX_GROUPS], depth[MAX_GROUPS], step[MAX_GROUPS], inverse[MAX_BLOCKS], least[MAX_BLOCKS];
    float reach = layout->reach;
    uint32_t kept = layout->type == Q8_0 ? ~SIGN : ~0u;
    int32_t guess[TILE];
    if (layout->group == 16) measure(x, groups, 16, height, depth, step);
    else measure(x, groups, 32, height, depth, step);
    if (has_mins)
        for (int g = 0; g < groups; g++) step[g] = (height[g] + depth[g]) / reach;
    else
        for (int g = 0; g < groups; g++) step[g] = float_of(bits_of(step[g]) & kept) / reach, depth[g] = 0;

    if (layout->scale_bits) {
        relate_scales(layout, step, blocks, is_joining, actual->d, miss->d, actual->scales, miss->scales);
        if (has_mins) relate_scales(layout, depth, blocks, is_joining, actual->m, miss->m, actual->mins, miss->mins);
    } else {
        for (int i = 0; i < blocks; i++) inverse[i] = 1 / divisor(step[i]), least[i] = 0 - depth[i];
        relate_halves(step, blocks, is_joining, actual->d, miss->d);
        if (has_mins) relate_halves(least, blocks, is_joining, actual->m, miss->m);
        for (int i = 0; i < blocks; i++) step[i] = from_half(actual->d[i]);
    }

    if (has_levels(layout))
        look_up(x, groups, step, guess);
    else if (layout->group == 16)
        for (int g = 0; g < groups; g++) divide(x + 16 * g, 16, depth[g], step[g], guess + 16 * g);
    else if (layout->scale_bits)
        for (int g = 0; g < groups; g++) divide(x + 32 * g, 32, depth[g], step[g], guess + 32 * g);
    else
        for (int i = 0; i < blocks; i++) {
            if (miss->d[i] || (has_mins && miss->m[i]))
                divide(x + 32 * i, 32, has_mins ? -from_half(actual->m[i]) : 0, step[i], guess + 32 * i);
            else
                multiply(layout, x + 32 * i, depth[i], inverse[i], guess + 32 * i);
        }
    relate_numbers(
        guess, count, quant_bits(layout), layout->least, layout->zero, is_joining, actual->quants, miss->quants
    );
}
