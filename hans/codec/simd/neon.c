/* NEON: the primitives that the shared loops are written in. avx2.c documents each. */
#include "kernels.h"

#if defined(__aarch64__) && !defined(__AARCH64EB__)
#include <arm_neon.h>
#if defined(__linux__)
#include <sys/auxv.h>
#endif

#define VECTOR_BYTES 16
#if defined(__clang__)
#define TARGET __attribute__((target("crc")))
#define CRC_WORD __builtin_arm_crc32cd
#else
#define TARGET __attribute__((target("+crc")))
#define CRC_WORD __builtin_aarch64_crc32cx
#endif
#define IN_REGISTER(vector) __asm__("" : "+w"(vector))
#include "vector.h"

typedef uint8x16_t B;
typedef uint16x8_t H;
typedef uint32x4_t W;

INLINE U8 load_halves(const void *low, const void *high) { return load(low); }
INLINE U8 load_table(const void *from) { return load(from); }
INLINE U8 lookup(U8 table, U8 index) { return (U8)vqtbl1q_u8((B)table, (B)index); }
INLINE Half lookup_half(Half table, Half index) { return lookup(table, index); }
INLINE U8 choose(U8 mask, U8 yes, U8 no) { return (U8)vbslq_u8((B)mask, (B)yes, (B)no); }
INLINE U8 min8(U8 a, U8 b) { return (U8)vminq_u8((B)a, (B)b); }
INLINE U16 min16(U16 a, U16 b) { return (U16)vminq_u16((H)a, (H)b); }
INLINE U32 min32(U32 a, U32 b) { return (U32)vminq_u32((W)a, (W)b); }
INLINE U8 subtract_to_zero(U8 a, U8 b) { return (U8)vqsubq_u8((B)a, (B)b); }
INLINE U64 sum_eights(U8 v) { return (U64)vpaddlq_u32(vpaddlq_u16(vpaddlq_u8((B)v))); }
INLINE uint32_t crc_word(uint32_t crc, uint64_t word) { return CRC_WORD(crc, word); }

INLINE U16 multiply_high(U16 a, U16 b) {
    return (U16)vuzp2q_u16((H)vmull_u16(vget_low_u16((H)a), vget_low_u16((H)b)), (H)vmull_high_u16((H)a, (H)b));
}

INLINE uint32_t mask_bits(U8 mask) {
    B bits = (B)(mask & (U8){1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128});
    return vaddvq_u16((H)vzip1q_u8(bits, vextq_u8(bits, bits, 8)));
}

INLINE unsigned item_mask_bits(Half mask, int width) {
    if (width == 8) return vaddvq_u32((W)((U32)mask & (U32){1, 0, 2, 0}));
    if (width == 4) return vaddvq_u32((W)((U32)mask & (U32){1, 2, 4, 8}));
    if (width == 2) return vaddvq_u16((H)((U16)mask & (U16){1, 2, 4, 8, 16, 32, 64, 128}));
    return mask_bits(mask) & 255;
}

INLINE void zip8(U8 even, U8 odd, U8 *a, U8 *b) {
    *a = (U8)vzip1q_u8((B)even, (B)odd);
    *b = (U8)vzip2q_u8((B)even, (B)odd);
}

INLINE void zip16(U8 even, U8 odd, U8 *a, U8 *b) {
    *a = (U8)vzip1q_u16((H)even, (H)odd);
    *b = (U8)vzip2q_u16((H)even, (H)odd);
}

INLINE void unzip8(U8 a, U8 b, U8 *even, U8 *odd) {
    *even = (U8)vuzp1q_u8((B)a, (B)b);
    *odd = (U8)vuzp2q_u8((B)a, (B)b);
}

INLINE void unzip16(U8 a, U8 b, U8 *even, U8 *odd) {
    *even = (U8)vuzp1q_u16((H)a, (H)b);
    *odd = (U8)vuzp2q_u16((H)a, (H)b);
}

INLINE void load_run(const uint8_t *from, int count, U8 *v) {
    UNROLL for (int i = 0; i < count; i++) v[i] = load(from + 16 * i);
}

INLINE void to_run(const U8 *memory, int count, U8 *v) {
    UNROLL for (int i = 0; i < count; i++) v[i] = memory[i];
}

INLINE void store_run(uint8_t *to, int count, const U8 *v) {
    UNROLL for (int i = 0; i < count; i++) store(to + 16 * i, v[i]);
}

INLINE U32 widen_bytes(const void *from) {
    uint32_t four;
    memcpy(&four, from, 4);
    return (U32)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(four))));
}
INLINE U32 widen_shorts(const void *from) { return (U32)vmovl_u16(vcreate_u16(load64(from))); }
INLINE U16 widen_half(U8 v, int half) { return (U16)(half ? vmovl_high_u8((B)v) : vmovl_u8(vget_low_u8((B)v))); }

INLINE U8 narrow_shorts(U16 a, U16 b) { return (U8)vuzp1q_u8((B)a, (B)b); }

INLINE U8 narrow_words(const U32 *v) {
    return (U8)vuzp1q_u8((B)vuzp1q_u16((H)v[0], (H)v[1]), (B)vuzp1q_u16((H)v[2], (H)v[3]));
}

INLINE F32 multiply_add(F32 a, F32 b, F32 c) { return (F32)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
INLINE float sum_floats(F32 v) { return vaddvq_f32((float32x4_t)v); }

INLINE F32 widen_halves(U8 v, int half) {
    return (F32)vcvt_f32_f16(vreinterpret_f16_u8(half ? vget_high_u8((B)v) : vget_low_u8((B)v)));
}

#define GATHER(table, index) \
    ((U32){(table)[(index)[0]], (table)[(index)[1]], (table)[(index)[2]], (table)[(index)[3]]})

INLINE void multiply_add8(U8 high, U8 frequency, U8 offset, U8 *low_out, U8 *high_out) {
    H a = vmlal_u8((H)widen_half(offset, 0), vget_low_u8((B)high), vget_low_u8((B)frequency));
    H b = vmlal_high_u8((H)widen_half(offset, 1), (B)high, (B)frequency);
    unzip8((U8)a, (U8)b, low_out, high_out);
}

/* Indexed by lane mask. Counts come from a table, as general registers have no population count. */
static struct {
    uint8_t count[256];
    uint8_t spill_bytes[256][8];
    uint8_t refill_words[16][16]; /* indexes the states, then the stream */
    uint8_t spill_words[16][8];
} shuffles;

static void build_shuffles(void) {
    for (int mask = 0; mask < 256; mask++) {
        int total = shuffles.count[mask] = __builtin_popcount(mask), rank = 0;
        for (int lane = 0; lane < 8; lane++) {
            int set = mask >> lane & 1;
            if (set) shuffles.spill_bytes[mask][8 - total + rank] = lane;
            for (int byte = 0; mask < 16 && lane < 4 && byte < 4; byte++) {
                int is_fresh = set && byte < 2;
                shuffles.refill_words[mask][4 * lane + byte] =
                    is_fresh ? 16 + 2 * rank + byte : 4 * lane + byte - 2 * set;
                if (is_fresh) shuffles.spill_words[mask][2 * (4 - total + rank) + byte] = 4 * lane + byte;
            }
            rank += set;
        }
    }
}

INLINE U8 refill_bytes(U8 mask, uint8_t **cursor) {
    B zero = vdupq_n_u8(0), taken = vshrq_n_u8((B)mask, 7);
    taken = vaddq_u8(taken, vextq_u8(zero, taken, 15));
    taken = vaddq_u8(taken, vextq_u8(zero, taken, 14));
    taken = vaddq_u8(taken, vextq_u8(zero, taken, 12));
    taken = vaddq_u8(taken, vextq_u8(zero, taken, 8));
    U8 bytes = lookup(load(*cursor), (U8)taken + mask);
    *cursor += vgetq_lane_u8(taken, 15);
    return bytes;
}

INLINE void spill_bytes(U8 mask, U8 bytes, uint8_t **cursor) {
    unsigned bits = mask_bits(mask), low = bits & 255, high = bits >> 8;
    vst1_u8(*cursor - 8, vtbl1_u8(vget_high_u8((B)bytes), vld1_u8(shuffles.spill_bytes[high])));
    *cursor -= shuffles.count[high];
    vst1_u8(*cursor - 8, vtbl1_u8(vget_low_u8((B)bytes), vld1_u8(shuffles.spill_bytes[low])));
    *cursor -= shuffles.count[low];
}

INLINE U8 replace_equal(U8 a, U8 b, U8 others, uint8_t **cursor) {
    return choose((U8)(a == b), refill_bytes((U8)(a == b), cursor), others);
}

INLINE void keep_equal(U8 a, U8 b, U8 bytes, uint8_t **cursor) {
    unsigned bits = mask_bits((U8)(a == b)), low = bits & 255, high = bits >> 8;
    vst1_u8(*cursor, vtbl1_u8(vget_low_u8((B)bytes), vld1_u8(item_shuffles[0].to_front[low])));
    *cursor += shuffles.count[low];
    vst1_u8(*cursor, vtbl1_u8(vget_high_u8((B)bytes), vld1_u8(item_shuffles[0].to_front[high])));
    *cursor += shuffles.count[high];
}

INLINE U32 refill_words(I32 mask, U32 state, uint8_t **cursor) {
    unsigned bits = item_mask_bits((Half)mask, 4);
    uint8x16x2_t sources = {{(B)state, (B)load(*cursor)}};
    *cursor += 2 * shuffles.count[bits];
    return (U32)vqtbl2q_u8(sources, (B)load(shuffles.refill_words[bits]));
}

INLINE void spill_words(I32 mask, U32 state, uint8_t **cursor) {
    unsigned bits = item_mask_bits((Half)mask, 4);
    vst1_u8(*cursor - 8, vqtbl1_u8((B)state, vld1_u8(shuffles.spill_words[bits])));
    *cursor -= 2 * shuffles.count[bits];
}

/* Arm cores notice a long run of stores by themselves, so memcpy does it all. */
KERNEL size_t copy_past_cache(uint8_t *to, const uint8_t *from, size_t size) { return 0; }

#include "loops.h"

int hans_install_neon(Kernels *kernels) {
#if defined(__linux__)
    if (!(getauxval(AT_HWCAP) & HWCAP_CRC32)) return 0;
#endif
    build_shuffles();
    install_shared(kernels);
    return 1;
}
#else
int hans_install_neon(Kernels *kernels) { return 0; }
#endif
