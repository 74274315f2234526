/* AVX-512 with VBMI2, BITALG and VPCLMULQDQ (Zen 4, Ice Lake and later): the loops that replace AVX2's.
 * avx2.c documents each primitive. A test build defines HANS_AVX512_STAND_IN, a header that emulates them.
 */
#include "kernels.h"

#if (defined(__x86_64__) && !defined(HANS_WITHOUT_AVX512)) || defined(HANS_AVX512_STAND_IN)
#ifdef HANS_AVX512_STAND_IN
#include HANS_AVX512_STAND_IN
#else
#include <immintrin.h>
#define TARGET \
    __attribute__((target("avx512f,avx512bw,avx512vl,avx512vbmi,avx512vbmi2,avx512bitalg,vpclmulqdq,pclmul,bmi,bmi2,popcnt,sse4.2")))
#define HAS(feature) __builtin_cpu_supports(feature)
#define IN_REGISTER(vector) __asm__ volatile("" : "+v"(vector))
#endif

#define VECTOR_BYTES 64
#include "vector.h"

typedef __m512i M;
#define INTRINSIC(name) _mm512_##name

static Kernels narrower; /* for what the loops here leave */

INLINE U8 load_table(const void *from) { return (U8)_mm512_broadcast_i32x4((__m128i)load_half(from)); }
INLINE U8 choose(U8 mask, U8 yes, U8 no) { return (yes & mask) | (no & ~mask); }
INLINE uint64_t mask_bits(U8 mask) { return _mm512_movepi8_mask((M)mask); }
INLINE U8 lane_numbers(void) { return (U8)((U64){0, 1, 2, 3, 4, 5, 6, 7} * 0x0808080808080808 + 0x0706050403020100); }

#include "x86_primitives.h"

INLINE U16 widen_half(U8 v, int half) {
    return (U16)_mm512_cvtepu8_epi16(half ? _mm512_extracti64x4_epi64((M)v, 1) : _mm512_castsi512_si256((M)v));
}

INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return (F32)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)c); }
INLINE float sum_floats(F32 v) { return _mm512_reduce_add_ps((__m512)v); }

INLINE F32 widen_halves(U8 v, int half) {
    return (F32)_mm512_cvtph_ps(half ? _mm512_extracti64x4_epi64((M)v, 1) : _mm512_castsi512_si256((M)v));
}

/* From a table of two vectors, and of four. */
INLINE U8 lookup128(U8 low, U8 high, U8 index) { return (U8)_mm512_permutex2var_epi8((M)low, (M)index, (M)high); }
INLINE U8 lookup256(const U8 *table, U8 index) {
    return (U8)_mm512_mask_blend_epi8(mask_bits(index), (M)lookup128(table[0], table[1], index),
                                      (M)lookup128(table[2], table[3], index));
}

/* Four 16-byte lanes of up to four vectors, numbered through them all. */
INLINE U8 pick_lanes(const U8 *v, int count, const int *lanes) {
    U64 index = {2 * lanes[0], 2 * lanes[0] + 1, 2 * lanes[1], 2 * lanes[1] + 1,
                 2 * lanes[2], 2 * lanes[2] + 1, 2 * lanes[3], 2 * lanes[3] + 1};
    if (count == 1) return v[0];
    M picked = _mm512_permutex2var_epi64((M)v[0], (M)index, (M)v[1]);
    if (count == 2) return (U8)picked;
    int later = 3 * (lanes[0] / 8) | 12 * (lanes[1] / 8) | 48 * (lanes[2] / 8) | 192 * (lanes[3] / 8);
    return (U8)_mm512_mask_blend_epi64(later, picked, _mm512_permutex2var_epi64((M)v[2], (M)index, (M)v[count - 1]));
}

INLINE void to_run(const U8 *memory, int count, U8 *v) {
    UNROLL for (int i = 0; i < count; i++)
        v[i] = pick_lanes(memory, count, (int[]){i, count + i, 2 * count + i, 3 * count + i});
}

INLINE void load_run(const uint8_t *from, int count, U8 *v) {
    U8 memory[8];
    UNROLL for (int i = 0; i < count; i++) memory[i] = load(from + 64 * i);
    to_run(memory, count, v);
}

INLINE void store_run(uint8_t *to, int count, const U8 *v) {
    UNROLL for (int i = 0; i < count; i++) {
        int lanes[4];
        UNROLL for (int k = 0; k < 4; k++) lanes[k] = (4 * i + k) % count * 4 + (4 * i + k) / count;
        store(to + 64 * i, pick_lanes(v, count, lanes));
    }
}

/* Compressing and expanding work on registers: their forms on memory are very slow on Zen 4. */
INLINE U8 replace_equal(U8 a, U8 b, U8 others, uint8_t **cursor) {
    uint64_t bits = _mm512_cmpeq_epi8_mask((M)a, (M)b);
    M next = (M)load(*cursor);
    IN_REGISTER(next);
    *cursor += __builtin_popcountll(bits);
    return (U8)_mm512_mask_expand_epi8((M)others, bits, next);
}

INLINE void keep_equal(U8 a, U8 b, U8 bytes, uint8_t **cursor) {
    uint64_t bits = _mm512_cmpeq_epi8_mask((M)a, (M)b);
    M kept = _mm512_mask_compress_epi8((M)bytes, bits, (M)bytes);
    IN_REGISTER(kept);
    store(*cursor, (U8)kept);
    *cursor += __builtin_popcountll(bits);
}

/* Writes the first `size` bytes below the cursor. */
INLINE void spill(M bytes, int size, uint8_t **cursor) {
    IN_REGISTER(bytes);
    *cursor -= size;
    _mm512_mask_storeu_epi8(*cursor, _bzhi_u64(UINT64_MAX, size), bytes);
}

INLINE void spill_bytes(U8 mask, U8 bytes, uint8_t **cursor) {
    uint64_t bits = mask_bits(mask);
    spill(_mm512_mask_compress_epi8((M)bytes, bits, (M)bytes), __builtin_popcountll(bits), cursor);
}

#include "crc_folds.h"
#include "any_width.h"
#include "masked_loops.h"
#include "ranked_loops.h"

/* Words of eight bytes would take more vectors than pick_lanes does. */
KERNEL size_t split_most_planes(const uint8_t *words, size_t n, int width, int rotation, uint8_t **planes) {
    if (width == 8) return narrower.split_planes(words, n, width, rotation, planes);
    return BY_FLOAT_WIDTH(split_planes_of, width, words, n, rotation, planes);
}

KERNEL size_t join_most_planes(const uint8_t **planes, size_t n, int width, int rotation, uint8_t *words) {
    if (width == 8) return narrower.join_planes(planes, n, width, rotation, words);
    return BY_FLOAT_WIDTH(join_planes_of, width, planes, n, rotation, words);
}

KERNEL size_t encode_bytes(Coder *coder, const uint8_t *bytes, const uint8_t *contexts, size_t n) {
    if (coder->narrow && coder->lanes == 128) return narrow_encode_with(128, coder, bytes, n);
    if (!coder->narrow && coder->lanes == 64 && !contexts) return encode_from_registers(coder, bytes, n);
    return narrower.encode_bytes(coder, bytes, contexts, n);
}

KERNEL size_t decode_bytes(Coder *coder, uint8_t *bytes, const uint8_t *contexts, size_t n) {
    if (coder->narrow && coder->lanes == 128) return narrow_decode_with(128, 1, 0, coder, bytes, NULL, n);
    if (!contexts && has_ranks(coder)) return ranked_decode_with(1, 0, coder, bytes, NULL, n);
    return narrower.decode_bytes(coder, bytes, contexts, n);
}

INLINE size_t decode_words_of(int width, int is_top, Coder *coder, uint8_t *words, Joining *joining, size_t n) {
    if (coder->narrow) return narrow_decode_with(128, width, is_top, coder, words, joining, n);
    return ranked_decode_with(width, is_top, coder, words, joining, n);
}

KERNEL size_t decode_words(Coder *coder, uint8_t *words, Joining *joining, size_t n) {
    if (coder->narrow ? coder->lanes != 128 : !has_ranks(coder)) return narrower.decode_words(coder, words, joining, n);
    return BY_JOINING(decode_words_of, joining, coder, words, joining, n);
}

KERNEL size_t arrange_any_factors(const Dot *dot, const float *x, int given, float *factors) {
    return (dot->length % 64 ? narrower.arrange_factors : arrange_factors)(dot, x, given, factors);
}

KERNEL size_t dot_any_tier(const Tier *tier, const Joining *joining, size_t n, const Dot *dot, size_t column, float *to) {
    return (dot->length % 64 ? narrower.dot_tier : dot_tier)(tier, joining, n, dot, column, to);
}

int hans_install_avx512(Kernels *kernels) {
    if (!(kernels->crc32c && HAS("avx512f") && HAS("avx512bw") && HAS("avx512vl") && HAS("avx512vbmi") &&
          HAS("avx512vbmi2") && HAS("avx512bitalg") && HAS("vpclmulqdq")))
        return 0;
    narrower = *kernels;
    build_triple_shuffles();
    build_crc_shift();
    kernels->crc32c = crc32c;
    kernels->split_planes = split_most_planes;
    kernels->join_planes = join_most_planes;
    kernels->split_and_sum = split_and_sum;
    kernels->split_top = split_top;
    kernels->join_top = join_top;
    kernels->find_outside = find_outside;
    kernels->count_window = count_window;
    kernels->encode_bytes = encode_bytes;
    kernels->decode_bytes = decode_bytes;
    kernels->decode_words = decode_words;
    kernels->encode_tier = encode_tier;
    kernels->decode_tier = decode_tier;
    kernels->tier_words = tier_words;
    kernels->arrange_factors = arrange_any_factors;
    kernels->dot_tier = dot_any_tier;
    kernels->split_scaled = split_scaled;
    kernels->scaled_words = scaled_words;
    kernels->encode_short_delta = encode_short_delta;
    kernels->decode_short_delta = decode_short_delta;
    kernels->compact = compact;
    kernels->expand = expand;
    kernels->list_changed = list_changed;
    kernels->list_small = list_small;
    return 1;
}
#else
int hans_install_avx512(Kernels *kernels) { return 0; }
#endif
