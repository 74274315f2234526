/* AVX2: the primitives that the shared loops are written in. */
#include "kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,bmi,bmi2,popcnt,sse4.2")))
#include "vector.h"

typedef __m256i M;

INLINE U8 load_halves(const void *low, const void *high) {
    return (U8)_mm256_inserti128_si256(_mm256_castsi128_si256((__m128i)load_half(low)),
                                       (__m128i)load_half(high), 1);
}
INLINE U8 load_table(const void *from) { return (U8)_mm256_broadcastsi128_si256((__m128i)load_half(from)); }
INLINE U8 lookup(U8 table, U8 index) { return (U8)_mm256_shuffle_epi8((M)table, (M)index); }
INLINE Half lookup_half(Half table, Half index) { return (Half)_mm_shuffle_epi8((__m128i)table, (__m128i)index); }
INLINE U8 choose(U8 mask, U8 yes, U8 no) { return (U8)_mm256_blendv_epi8((M)no, (M)yes, (M)mask); }
INLINE U8 min8(U8 a, U8 b) { return (U8)_mm256_min_epu8((M)a, (M)b); }
INLINE U16 min16(U16 a, U16 b) { return (U16)_mm256_min_epu16((M)a, (M)b); }
INLINE U32 min32(U32 a, U32 b) { return (U32)_mm256_min_epu32((M)a, (M)b); }
INLINE U8 subtract_to_zero(U8 a, U8 b) { return (U8)_mm256_subs_epu8((M)a, (M)b); }
INLINE U16 multiply_high(U16 a, U16 b) { return (U16)_mm256_mulhi_epu16((M)a, (M)b); }
INLINE U64 sum_eights(U8 v) { return (U64)_mm256_sad_epu8((M)v, _mm256_setzero_si256()); }
INLINE uint32_t mask_bits(U8 mask) { return (uint32_t)_mm256_movemask_epi8((M)mask); }
INLINE uint32_t crc_word(uint32_t crc, uint64_t word) { return (uint32_t)_mm_crc32_u64(crc, word); }

/* One bit per item, for the first eight items at most. */
INLINE unsigned item_mask_bits(Half mask, int width) {
    __m128i m = (__m128i)mask;
    if (width == 8) return _mm_movemask_pd((__m128d)m);
    if (width == 4) return _mm_movemask_ps((__m128)m);
    return _mm_movemask_epi8(width == 2 ? _mm_packs_epi16(m, m) : m) & 255;
}

INLINE void zip8(U8 even, U8 odd, U8 *a, U8 *b) {
    *a = (U8)_mm256_unpacklo_epi8((M)even, (M)odd);
    *b = (U8)_mm256_unpackhi_epi8((M)even, (M)odd);
}

INLINE void zip16(U8 even, U8 odd, U8 *a, U8 *b) {
    *a = (U8)_mm256_unpacklo_epi16((M)even, (M)odd);
    *b = (U8)_mm256_unpackhi_epi16((M)even, (M)odd);
}

INLINE void unzip_by(const uint8_t *order, U8 a, U8 b, U8 *even, U8 *odd) {
    M x = (M)lookup(a, load_table(order)), y = (M)lookup(b, load_table(order));
    *even = (U8)_mm256_unpacklo_epi64(x, y);
    *odd = (U8)_mm256_unpackhi_epi64(x, y);
}

INLINE void unzip8(U8 a, U8 b, U8 *even, U8 *odd) {
    static const uint8_t order[16] = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
    unzip_by(order, a, b, even, odd);
}

INLINE void unzip16(U8 a, U8 b, U8 *even, U8 *odd) {
    static const uint8_t order[16] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    unzip_by(order, a, b, even, odd);
}

/* Loads `count` vectors so that the low halves hold the first half of the memory, in order. */
INLINE void load_run(const uint8_t *from, int count, U8 *v) {
    UNROLL for (int i = 0; i < count; i++) v[i] = load_halves(from + 16 * i, from + 16 * (count + i));
}

INLINE void store_run(uint8_t *to, int count, const U8 *v) {
    UNROLL for (int i = 0; i < count; i++) {
        int a = 2 * i, b = a + 1;
        M x = (M)v[a % count], y = (M)v[b % count];
        store(to + 32 * i, (U8)(b < count    ? _mm256_permute2x128_si256(x, y, 0x20)
                                : a >= count ? _mm256_permute2x128_si256(x, y, 0x31)
                                             : _mm256_blend_epi32(x, y, 0xf0)));
    }
}

INLINE U32 widen_bytes(const void *from) { return (U32)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from)); }
INLINE U32 widen_shorts(const void *from) { return (U32)_mm256_cvtepu16_epi32((__m128i)load_half(from)); }
INLINE U16 widen_half(U8 v, int half) {
    return (U16)_mm256_cvtepu8_epi16(half ? _mm256_extracti128_si256((M)v, 1) : _mm256_castsi256_si128((M)v));
}

/* The inverse of zip8, for values below 256. */
INLINE U8 narrow_shorts(U16 a, U16 b) { return (U8)_mm256_packus_epi16((M)a, (M)b); }

/* Four vectors of values below 256, as one of bytes. */
INLINE U8 narrow_words(const U32 *v) {
    M bytes = _mm256_packus_epi16(_mm256_packus_epi32((M)v[0], (M)v[1]), _mm256_packus_epi32((M)v[2], (M)v[3]));
    return (U8)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

/* Plain loads: the gather instruction is slower on Zen, and on Intel since its Downfall microcode. */
#define GATHER(table, index)                                                                             \
    (U32) _mm256_blend_epi32(                                                                            \
        _mm256_blend_epi32(GATHER_PAIR(table, index, 0), GATHER_PAIR(table, index, 2), 0x0c),            \
        _mm256_blend_epi32(GATHER_PAIR(table, index, 4), GATHER_PAIR(table, index, 6), 0xc0), 0xf0)
#define GATHER_PAIR(table, index, i)                                                                     \
    _mm256_blend_epi32(_mm256_set1_epi32((table)[(index)[i]]), _mm256_set1_epi32((table)[(index)[i + 1]]), 0xaa)

/* high * frequency + offset, as two bytes. The instruction reads the frequency as signed. */
INLINE void multiply_add8(U8 high, U8 frequency, U8 offset, U8 *low_out, U8 *high_out) {
    U8 a, b, x, y;
    zip8(high, offset, &a, &b);
    zip8(frequency, splat8(1), &x, &y);
    unzip8((U8)_mm256_maddubs_epi16((M)a, (M)x), (U8)_mm256_maddubs_epi16((M)b, (M)y), low_out, high_out);
}

/* Indexed by lane mask. The first two, added, serve sixteen byte lanes. */
#define TABLE static __attribute__((aligned(64)))
TABLE uint8_t byte_refills_low[256][16], byte_refills_high[256][16];
TABLE uint64_t byte_spills[256];
TABLE uint8_t word_refills[256][32], word_spills[256][16];

static void build_shuffles(void) {
    memset(word_refills, 128, sizeof word_refills);
    for (int mask = 0; mask < 256; mask++) {
        int total = __builtin_popcount(mask), rank = 0;
        for (int lane = 0; lane < 8; lane++) {
            uint8_t *fresh = word_refills[mask] + 4 * lane;
            int set = mask >> lane & 1, spilled = 8 - total + rank;
            byte_refills_low[mask][lane] = byte_refills_high[mask][8 + lane] = rank;
            byte_refills_low[mask][8 + lane] = total;
            if (!set) continue;
            byte_spills[mask] |= (uint64_t)lane << 8 * spilled;
            for (int byte = 0; byte < 2; byte++) {
                fresh[byte] = 2 * rank + byte;
                word_spills[mask][2 * spilled + byte] = 4 * (lane % 4) + 2 * (lane / 4) + byte;
            }
            rank++;
        }
    }
}

/* Deals the next bytes to the masked lanes, in order; the other lanes get anything. */
INLINE U8 refill_bytes(U8 mask, uint8_t **cursor) {
    size_t bits = mask_bits(mask);
    U8 index = load_halves(byte_refills_low[bits & 255], byte_refills_low[bits >> 16 & 255]) +
               load_halves(byte_refills_high[bits >> 8 & 255], byte_refills_high[bits >> 24]);
    U8 bytes = load_halves(*cursor, *cursor + __builtin_popcountll(bits & 0xffff));
    *cursor += __builtin_popcountll(bits);
    return lookup(bytes, index);
}

/* Writes the masked lanes below the cursor, in order. */
INLINE void spill_bytes(U8 mask, U8 bytes, uint8_t **cursor) {
    size_t bits = mask_bits(mask);
    M quarters[4];
    UNROLL for (int i = 0; i < 4; i++) quarters[i] = _mm256_set1_epi64x(byte_spills[bits >> 8 * i & 255]);
    U64 index = (U64)_mm256_blend_epi32(_mm256_blend_epi32(quarters[0], quarters[1], 0x0c),
                                        _mm256_blend_epi32(quarters[2], quarters[3], 0xc0), 0xf0);
    M packed = (M)lookup(bytes, (U8)(index | (U64){0, 0x0808080808080808, 0, 0x0808080808080808}));
    __m128i low = _mm256_castsi256_si128(packed), high = _mm256_extracti128_si256(packed, 1);
    uint8_t *to = *cursor - 8;
    _mm_storeh_pi((__m64 *)to, (__m128)high);
    _mm_storel_pi((__m64 *)(to - __builtin_popcountll(bits >> 24)), (__m128)high);
    _mm_storeh_pi((__m64 *)(to - __builtin_popcountll(bits >> 16)), (__m128)low);
    _mm_storel_pi((__m64 *)(to - __builtin_popcountll(bits >> 8)), (__m128)low);
    *cursor -= __builtin_popcountll(bits);
}

/* Shifts the next 16-bit words into the masked states. */
INLINE U32 refill_words(I32 mask, U32 state, uint8_t **cursor) {
    size_t bits = (unsigned)_mm256_movemask_ps((__m256)mask);
    U8 fresh = lookup(load_table(*cursor), load(word_refills[bits]));
    *cursor += 2 * __builtin_popcountll(bits);
    return state << ((U32)mask & 16) | (U32)fresh;
}

/* Writes the low 16 bits of the masked states below the cursor, in order. */
INLINE void spill_words(I32 mask, U32 state, uint8_t **cursor) {
    size_t bits = (unsigned)_mm256_movemask_ps((__m256)mask);
    __m128i upper = _mm_slli_epi32(_mm256_extracti128_si256((M)state, 1), 16);
    Half words = (Half)_mm_blend_epi16(_mm256_castsi256_si128((M)state), upper, 0xaa);
    store_half(*cursor - 16, lookup_half(words, load_half(word_spills[bits])));
    *cursor -= 2 * __builtin_popcountll(bits);
}

/* `to` is aligned to 64 bytes. These stores skip reading the old contents, which halves the traffic. */
KERNEL size_t copy_past_cache(uint8_t *to, const uint8_t *from, size_t size) {
    size -= size % 64;
    for (size_t i = 0; i < size; i += 32) _mm256_stream_si256((M *)(to + i), (M)load(from + i));
    _mm_sfence();
    return size;
}

#include "loops.h"

int hans_install_avx2(Kernels *kernels) {
    /* The builtin also checks that the operating system saves the wide registers. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return 0;
    build_shuffles();
    install_shared(kernels);
    return 1;
}
#else
int hans_install_avx2(Kernels *kernels) { return 0; }
#endif
