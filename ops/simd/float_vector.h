/* A vector of LANES floats: loads and stores of each element type, and elementary functions. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#include "float_kernels.h"

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 8")

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Ints __attribute__((vector_size(4 * LANES)));
typedef int64_t Longs __attribute__((vector_size(8 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
typedef int8_t Bytes __attribute__((vector_size(LANES)));

INLINE Floats all(float x) { return x - (Floats){0}; }
INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & 0x7fffffff); }
INLINE Floats one_if(Ints mask) { return (Floats)(mask & (Ints)all(1)); }

/* larger and smaller return x when either is NaN. */
#if LANES == 8
INLINE Floats pick(Ints mask, Floats yes, Floats no) { return _mm256_blendv_ps(no, yes, (__m256)mask); }
INLINE Floats larger(Floats x, Floats limit) { return _mm256_max_ps(limit, x); }
INLINE Floats smaller(Floats x, Floats limit) { return _mm256_min_ps(limit, x); }
INLINE int any(Ints mask) { return _mm256_movemask_ps((__m256)mask); }
INLINE int any_nan(Floats x, Floats y) { return any((Ints)_mm256_cmp_ps(x, y, _CMP_UNORD_Q)); }
INLINE Words upper_halves(Words x, Words y) { return (Words)_mm256_blend_epi16((__m256i)(x >> 16), (__m256i)y, 0xaa); }
INLINE Floats from_float16(Halves x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE Halves to_float16(Floats x) { return (Halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE Words extend(Halves x) { return (Words)_mm256_cvtepu16_epi32((__m128i)x); }
INLINE Ints extend_bytes(Bytes x) { return (Ints)_mm256_cvtepi8_epi32(_mm_cvtsi64_si128((int64_t)x)); }
INLINE Halves shorten(Words x) {
    return (Halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
}
INLINE Bytes shorten_to_bytes(Ints x) {
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
    return (Bytes)_mm_cvtsi128_si64(_mm_packs_epi16(halves, halves));
}
INLINE float total(Floats x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}
/* Lane i is total(x[i]), bit for bit. */
INLINE Floats totals(const Floats *x) {
    Floats halves[4], quarters[2];
    UNROLL for (int i = 0; i < 4; i++)
        halves[i] = _mm256_blend_ps(x[i], x[i + 4], 0xf0) + _mm256_permute2f128_ps(x[i], x[i + 4], 0x21);
    UNROLL for (int i = 0; i < 2; i++)
        quarters[i] = _mm256_shuffle_ps(halves[2 * i], halves[2 * i + 1], 0x44) +
                      _mm256_shuffle_ps(halves[2 * i], halves[2 * i + 1], 0xee);
    return _mm256_shuffle_ps(quarters[0], quarters[1], 0x88) + _mm256_shuffle_ps(quarters[0], quarters[1], 0xdd);
}
INLINE Floats swap_middle_pairs(Floats x) { return (Floats)_mm256_permute4x64_pd((__m256d)x, 0xd8); }
INLINE Floats evens(Floats x, Floats y) { return swap_middle_pairs(_mm256_shuffle_ps(x, y, 0x88)); }
INLINE Floats odds(Floats x, Floats y) { return swap_middle_pairs(_mm256_shuffle_ps(x, y, 0xdd)); }
#else
INLINE Floats pick(Ints mask, Floats yes, Floats no) { return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no)); }
INLINE Floats larger(Floats x, Floats limit) { return pick(limit > x, limit, x); }
INLINE Floats smaller(Floats x, Floats limit) { return pick(limit < x, limit, x); }
INLINE int any(Ints mask) { return mask[0] | mask[1] | mask[2] | mask[3]; }
INLINE int any_nan(Floats x, Floats y) { return any((x != x) | (y != y)); }
INLINE Words upper_halves(Words x, Words y) { return x >> 16 | (y & 0xffff0000); }
INLINE Words extend(Halves x) { return __builtin_convertvector(x, Words); }
INLINE Ints extend_bytes(Bytes x) { return __builtin_convertvector(x, Ints); }
INLINE Halves shorten(Words x) { return __builtin_convertvector(x, Halves); }
INLINE Bytes shorten_to_bytes(Ints x) { return __builtin_convertvector(x, Bytes); }
INLINE float total(Floats x) { return (x[0] + x[2]) + (x[1] + x[3]); }
INLINE Floats totals(const Floats *x) { return (Floats){total(x[0]), total(x[1]), total(x[2]), total(x[3])}; }
INLINE Floats evens(Floats x, Floats y) { return (Floats){x[0], x[2], y[0], y[2]}; }
INLINE Floats odds(Floats x, Floats y) { return (Floats){x[1], x[3], y[1], y[3]}; }
INLINE Floats from_float16(Halves x) {
    Words wide = extend(x), size = (wide & 0x7fff) << 13;
    Floats value = pick(size >= 0x0f800000, (Floats)(size | 0x7f800000), (Floats)size * 0x1p112f);
    return (Floats)((Words)value | (wide & 0x8000) << 16);
}
INLINE Halves to_float16(Floats x) {
    Floats size = magnitude(x);
    Words normal = ((Words)size - (112u << 23) + 0xfff + ((Words)size >> 13 & 1)) >> 13;
    Words subnormal = (Words)(size + 0.5f) - (Words)all(0.5f); /* the addition does the rounding */
    Words special = 0x7c00 | ((Words)(x != x) & 0x200);
    Floats finite = pick(size < 0x1p-14f, (Floats)subnormal, (Floats)normal);
    return shorten((Words)pick(size < 65536.0f, finite, (Floats)special) | ((Words)x >> 16 & 0x8000));
}
#endif

/* To the nearest integer, ties to even. Larger values than 2^22 stay large. */
INLINE Floats nearest(Floats x) { return (x + 0x1.8p23f) - 0x1.8p23f; }

INLINE ptrdiff_t size_of(Element element) {
    return element == INT64 ? 8 : element == FLOAT32 || element == INT32 ? 4 : element == INT8 ? 1 : 2;
}

/* Elements i to i + count; the other lanes are zero. */
INLINE Floats load_as(Element element, const void *from, ptrdiff_t i, ptrdiff_t count) {
    const char *start = (const char *)from + i * size_of(element);
    if (element == FLOAT32) {
        Floats floats = {0};
        memcpy(&floats, start, 4 * count);
        return floats;
    }
    if (element == INT8) {
        Bytes bytes = {0};
        memcpy(&bytes, start, count);
        return __builtin_convertvector(extend_bytes(bytes), Floats);
    }
    if (element == INT32) {
        Ints ints = {0};
        memcpy(&ints, start, 4 * count);
        return __builtin_convertvector(ints, Floats);
    }
    if (element == INT64) {
        Floats first = {0}, second = {0};
        memcpy(&first, start, 8 * (count < LANES / 2 ? count : LANES / 2));
        if (count > LANES / 2) memcpy(&second, start + sizeof first, 8 * count - sizeof first);
        Ints low = (Ints)evens(first, second), high = (Ints)odds(first, second);
        if (!any(high != low >> 31)) return __builtin_convertvector(low, Floats); /* only these convert as a vector */
        Longs longs = {0};
        memcpy(&longs, start, 8 * count);
        return __builtin_convertvector(longs, Floats);
    }
    Halves halves = {0};
    memcpy(&halves, start, 2 * count);
    return element == FLOAT16 ? from_float16(halves) : (Floats)(extend(halves) << 16);
}

/* The bfloat16 is the upper half of each word. Rounding could turn any but the plain NaN into a number. */
INLINE Words round_to_bfloat16(Floats x) { return (Words)x + 0x7fff + ((Words)x >> 16 & 1); }
INLINE Floats with_plain_nan(Floats x) { return pick(x == x, x, all(NAN)); }

INLINE void store_as(Element element, void *to, ptrdiff_t i, ptrdiff_t count, Floats x) {
    char *start = (char *)to + i * size_of(element);
    if (element == FLOAT32) {
        memcpy(start, &x, 4 * count);
    } else if (element == INT8) {
        Floats saturated = smaller(larger(pick(x == x, x, all(0)), all(-128)), all(127));
        Bytes bytes = shorten_to_bytes(__builtin_convertvector(nearest(saturated), Ints));
        memcpy(start, &bytes, count);
    } else {
        Halves halves = element == FLOAT16 ? to_float16(x) : shorten(round_to_bfloat16(with_plain_nan(x)) >> 16);
        memcpy(start, &halves, 2 * count);
    }
}

/* 2 * LANES elements from i on. Of bfloat16, the even ones and the odd ones, as those need no shuffles. */
typedef struct { Floats first, second; } Pair;

INLINE Pair load_pair(Element element, const void *from, ptrdiff_t i) {
    if (element != BFLOAT16) return (Pair){load_as(element, from, i, LANES), load_as(element, from, i + LANES, LANES)};
    Words words;
    memcpy(&words, (const char *)from + 2 * i, sizeof words);
    return (Pair){(Floats)(words << 16), (Floats)(words & 0xffff0000)};
}

INLINE void store_pair(Element element, void *to, ptrdiff_t i, Pair x) {
    if (element == BFLOAT16) {
        if (__builtin_expect(any_nan(x.first, x.second), 0))
            x = (Pair){with_plain_nan(x.first), with_plain_nan(x.second)};
        Words words = upper_halves(round_to_bfloat16(x.first), round_to_bfloat16(x.second));
        memcpy((char *)to + 2 * i, &words, sizeof words);
    } else {
        store_as(element, to, i, LANES, x.first);
        store_as(element, to, i + LANES, LANES, x.second);
    }
}

/* Elements of another type, in the order of a pair of `element`. */
INLINE Pair load_pair_like(Element element, Element given, const void *from, ptrdiff_t i) {
    if (given == element) return load_pair(element, from, i);
    Floats x = load_as(given, from, i, LANES), y = load_as(given, from, i + LANES, LANES);
    return element == BFLOAT16 ? (Pair){evens(x, y), odds(x, y)} : (Pair){x, y};
}

/* Flushes results below 3e-38 to zero, as subnormal numbers are slow. */
INLINE Floats exponential(Floats x) {
    Floats bounded = smaller(larger(x, all(-86.5f)), all(89));
    Floats shifted = bounded * 1.44269504f + 0x1.8p23f, power = shifted - 0x1.8p23f;
    Floats r = bounded - power * 0.693359375f + power * 2.12194440e-4f; /* ln 2, in two parts */
    Floats twice = 2 + r * (2 + r * (1 + r * (1.f / 3 + r * (1.f / 12 + r * (1.f / 60 + r * (1.f / 360))))));
    return (Floats)((Ints)(twice * (Floats)(((Words)shifted + 126) << 23)) & ~(x < -86.5f));
}

INLINE Floats times_sigmoid(Floats factor, Floats x) { return factor / (1 + exponential(-x)); }

INLINE Floats hyperbolic_tangent(Floats x) {
    Floats s = x * x, far = 1 - 2 / (1 + exponential(2 * x));
    Floats near = x + x * s * (-1.f / 3 + s * (2.f / 15 + s * (-17.f / 315 + s * (62.f / 2835))));
    return pick(s < 0.09f, near, far);
}

/* The sine, or the cosine. Large angles need a more exact reduction, and go to the C library. */
INLINE Floats sinusoid(Floats x, int is_cosine) {
    Floats shifted = (x * 0.318309886f + 0.5f * is_cosine) + 0x1.8p23f;
    Floats turns = (shifted - 0x1.8p23f) - 0.5f * is_cosine;
    Floats r = x - turns * 3.140625f - turns * 9.67502593994140625e-4f - turns * 1.50995799e-7f; /* pi */
    Floats s = r * r, tail = 1.f / 362880 + s * (-1.f / 39916800 + s * (1.f / 6227020800));
    Floats sine = r * (1 + s * (-1.f / 6 + s * (1.f / 120 + s * (-1.f / 5040 + s * tail))));
    Floats result = (Floats)((Words)sine ^ (Words)shifted << 31);
    if (__builtin_expect(any(magnitude(x) > 8192), 0))
        for (int lane = 0; lane < LANES; lane++)
            if (fabsf(x[lane]) > 8192) result[lane] = is_cosine ? cosf(x[lane]) : sinf(x[lane]);
    return result;
}

INLINE Floats logarithm(Floats x) {
    Ints is_tiny = x < 0x1p-126f, bits = (Ints)pick(is_tiny, x * 0x1p23f, x);
    Ints power = (Ints)((Words)bits - (Words)all(0.70710678f)) >> 23;
    Floats m = (Floats)((Words)bits - ((Words)power << 23)), t = (m - 1) / (m + 1), s = t * t;
    Floats result = t * (2 + s * (2.f / 3 + s * (2.f / 5 + s * (2.f / 7 + s * (2.f / 9))))) +
                    0.693147181f * __builtin_convertvector(power - (is_tiny & 23), Floats);
    return pick(x > 0, pick(x < INFINITY, result, x), pick(x == 0, all(-INFINITY), all(NAN)));
}

/* Abramowitz and Stegun's formula 7.1.26, good to 1e-7. */
INLINE Floats normal_cdf(Floats x) {
    Floats t = 1 / (1 + 0.3275911f * 0.70710678f * magnitude(x));
    Floats series = 0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f)));
    Floats tail = 0.5f * t * series * exponential(-0.5f * x * x);
    return pick(x < 0, tail, 1 - tail);
}
