/* AVX2: the primitives that the shared loops are written in. */
#include "kernels.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,fma,f16c,bmi,bmi2,popcnt,sse4.2")))
#define IN_REGISTER(vector) __asm__("" : "+x"(vector))
#include "vector.h"

typedef __m256i M;
#define INTRINSIC(name) _mm256_##name

INLINE U8 load_halves(const void *low, const void *high) {
    return (U8)_mm256_inserti128_si256(_mm256_castsi128_si256((__m128i)load_half(low)),
                                       (__m128i)load_half(high), 1);
}
INLINE U8 load_table(const void *from) { return (U8)_mm256_broadcastsi128_si256((__m128i)load_half(from)); }
INLINE Half lookup_half(Half table, Half index) { return (Half)_mm_shuffle_epi8((__m128i)table, (__m128i)index); }
INLINE U8 choose(U8 mask, U8 yes, U8 no) { return (U8)_mm256_blendv_epi8((M)no, (M)yes, (M)mask); }
INLINE uint32_t mask_bits(U8 mask) { return (uint32_t)_mm256_movemask_epi8((M)mask); }

#include "x86_primitives.h"

/* One bit per item, for the first eight items at most. */
INLINE unsigned item_mask_bits(Half mask, int width) {
    __m128i m = (__m128i)mask;
    if (width == 8) return _mm_movemask_pd((__m128d)m);
    if (width == 4) return _mm_movemask_ps((__m128)m);
    return _mm_movemask_epi8(width == 2 ? _mm_packs_epi16(m, m) : m) & 255;
}

/* Loads `count` vectors so that the low halves hold the first half of the memory, in order. */
INLINE void load_run(const uint8_t *from, int count, U8 *v) {
    UNROLL for (int i = 0; i < count; i++) v[i] = load_halves(from + 16 * i, from + 16 * (count + i));
}

/* The same, for vectors that were loaded plainly. */
INLINE void to_run(const U8 *memory, int count, U8 *v) {
    v[0] = memory[0];
    UNROLL for (int i = 0; i < count / 2; i++) {
        v[2 * i] = (U8)_mm256_permute2x128_si256((M)memory[i], (M)memory[count / 2 + i], 0x20);
        v[2 * i + 1] = (U8)_mm256_permute2x128_si256((M)memory[i], (M)memory[count / 2 + i], 0x31);
    }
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

/* Four vectors of values below 256, as one of bytes. */
INLINE U8 narrow_words(const U32 *v) {
    M bytes = _mm256_packus_epi16(_mm256_packus_epi32((M)v[0], (M)v[1]), _mm256_packus_epi32((M)v[2], (M)v[3]));
    return (U8)_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}

INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }

/* Half of a vector of float16. */
INLINE F32 widen_halves(U8 v, int half) {
    return _mm256_cvtph_ps(half ? _mm256_extracti128_si256((M)v, 1) : _mm256_castsi256_si128((M)v));
}

INLINE float sum_floats(F32 v) {
    __m128 four = _mm256_castps256_ps128(v) + _mm256_extractf128_ps(v, 1), two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
}

/* Plain loads: the gather instruction is slower on Zen, and on Intel since its Downfall microcode. */
#define GATHER(table, index)                                                                             \
    (U32) _mm256_blend_epi32(                                                                            \
        _mm256_blend_epi32(GATHER_PAIR(table, index, 0), GATHER_PAIR(table, index, 2), 0x0c),            \
        _mm256_blend_epi32(GATHER_PAIR(table, index, 4), GATHER_PAIR(table, index, 6), 0xc0), 0xf0)
#define GATHER_PAIR(table, index, i)                                                                     \
    _mm256_blend_epi32(_mm256_set1_epi32((table)[(index)[i]]), _mm256_set1_epi32((table)[(index)[i + 1]]), 0xaa)

/* Indexed by lane mask. */
#define TABLE static __attribute__((aligned(64)))
TABLE uint64_t byte_spills[256], byte_keeps[2][256];
TABLE uint8_t word_refills[256][32], word_spills[256][16];

static void build_shuffles(void) {
    memset(word_refills, 128, sizeof word_refills);
    for (int mask = 0; mask < 256; mask++) {
        int total = __builtin_popcount(mask), rank = 0;
        for (int lane = 0; lane < 8; lane++) {
            uint8_t *fresh = word_refills[mask] + 4 * lane;
            int set = mask >> lane & 1, spilled = 8 - total + rank;
            if (!set) continue;
            for (int half = 0; half < 2; half++) byte_keeps[half][mask] |= (uint64_t)(8 * half + lane) << 8 * rank;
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
    /* A running count: within four bytes by a multiply, and then within eight and within sixteen. */
    static const uint8_t carries[2][16] = {{128, 128, 128, 128, 3, 3, 3, 3, 128, 128, 128, 128, 11, 11, 11, 11},
                                           {128, 128, 128, 128, 128, 128, 128, 128, 7, 7, 7, 7, 7, 7, 7, 7}};
    U32 ones = splat32(0x01010101);
    IN_REGISTER(ones); /* or the compiler would spell the multiply out */
    U8 count = (U8)(((U32)mask & ones) * ones);
    UNROLL for (int k = 0; k < 2; k++) count += lookup(count, load_table(carries[k]));
    U8 bytes = load_halves(*cursor, *cursor + __builtin_popcountll(bits & 0xffff));
    *cursor += __builtin_popcountll(bits);
    return lookup(bytes, count + mask);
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

/* Where `a` equals `b`, takes the next byte instead of that of `others`. */
INLINE U8 replace_equal(U8 a, U8 b, U8 others, uint8_t **cursor) {
    return choose((U8)(a == b), refill_bytes((U8)(a == b), cursor), others);
}

/* Writes the bytes where `a` equals `b` upwards from the cursor, and may scribble on a vector's length. */
INLINE void keep_equal(U8 a, U8 b, U8 bytes, uint8_t **cursor) {
    size_t bits = mask_bits((U8)(a == b));
    size_t masks[4] = {bits & 255, bits >> 8 & 255, bits >> 16 & 255, bits >> 24};
    M quarters[4];
    UNROLL for (int i = 0; i < 4; i++) quarters[i] = _mm256_set1_epi64x(byte_keeps[i % 2][masks[i]]);
    M kept = (M)lookup(bytes, (U8)_mm256_blend_epi32(_mm256_blend_epi32(quarters[0], quarters[1], 0x0c),
                                                     _mm256_blend_epi32(quarters[2], quarters[3], 0xc0), 0xf0));
    __m128 halves[2] = {(__m128)_mm256_castsi256_si128(kept), (__m128)_mm256_extracti128_si256(kept, 1)};
    UNROLL for (int i = 0; i < 4; i++) {
        if (i % 2) _mm_storeh_pi((__m64 *)*cursor, halves[i / 2]);
        else _mm_storel_pi((__m64 *)*cursor, halves[i / 2]);
        *cursor += __builtin_popcountll(masks[i]);
    }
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
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2") || !__builtin_cpu_supports("fma")) return 0;
    build_shuffles();
    install_shared(kernels);
    return 1;
}
#else
int hans_install_avx2(Kernels *kernels) { return 0; }
#endif
