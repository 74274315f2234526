/* Where the fields of each type's block lie, and the loops that take blocks apart and put them together. */

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 16")
#define ROLLED _Pragma("GCC unroll 1") /* or the compiler unrolls a short loop before it can vectorise it */

enum { TILE = 2048, MAX_BLOCKS = TILE / 32, MAX_GROUPS = TILE / 16 }; /* a tile's values stay in L1 */
enum { D, M, SCALES, MINS, QUANTS, FIELDS };

/* Numbers of `bits` bits from byte `at` on. Each `run` of them takes the same bits of `run` bytes. */
typedef struct { int at, bits, run; } Strip;

typedef struct {
    int type;
    const char *name;
    int size, values, group; /* bytes and values in a block, and values that share a scale */
    int d_at, m_at;          /* m_at is 0 if there are no minimums */
    Strip low, high;
    int least, zero;         /* the least quant, and how the quant 0 is stored */
    float reach;             /* a group's peak, or its range, in steps */
    int scale_bits, least_scale, zero_scale;
    Strip low_scales, high_scales; /* the minimums follow the scales; Q4_K and Q5_K fit no strip */
} BlockLayout;

enum { F32 = 0, F16 = 1, Q8_0 = 8, IQ4_NL = 20, IQ4_XS = 23, BF16 = 30 }; /* GGUF's numbers */
enum { LAYOUTS = 12 };
static const BlockLayout layouts[LAYOUTS] = {
    {2, "Q4_0", 18, 32, 32, 0, 0, {2, 4, 16}, {0}, -8, 8, -8},
    {3, "Q4_1", 20, 32, 32, 0, 2, {4, 4, 16}, {0}, 0, 0, 15},
    {6, "Q5_0", 22, 32, 32, 0, 0, {6, 4, 16}, {2, 1, 1}, -16, 16, -16},
    {7, "Q5_1", 24, 32, 32, 0, 2, {8, 4, 16}, {4, 1, 1}, 0, 0, 31},
    {Q8_0, "Q8_0", 34, 32, 32, 0, 0, {2, 8, 32}, {0}, -128, 0, 127},
    {10, "Q2_K", 84, 256, 16, 80, 82, {16, 2, 32}, {0}, 0, 0, 3, 4, 0, 0, {0, 4, 16}},
    {11, "Q3_K", 110, 256, 16, 108, 0, {32, 2, 32}, {0, 1, 32}, -4, 4, -4, 6, -32, 32, {96, 4, 8}, {104, 2, 4}},
    {12, "Q4_K", 144, 256, 32, 0, 2, {16, 4, 32}, {0}, 0, 0, 15, 6},
    {13, "Q5_K", 176, 256, 32, 0, 2, {48, 4, 32}, {16, 1, 32}, 0, 0, 31, 6},
    {14, "Q6_K", 210, 256, 16, 208, 0, {0, 4, 64}, {128, 2, 32}, -32, 32, -32, 8, -128, 0, {192, 8, 16}},
    {IQ4_NL, "IQ4_NL", 18, 32, 32, 0, 0, {2, 4, 16}, {0}, 0, 0, -127},
    {IQ4_XS, "IQ4_XS", 136, 256, 32, 0, 0, {8, 4, 16}, {0}, 0, 0, -127, 6, -32, 32, {4, 4, 1}, {2, 2, 1}},
};

static const BlockLayout *layout_of(int type) {
    for (int i = 0; i < LAYOUTS; i++)
        if (layouts[i].type == type) return layouts + i;
    return NULL;
}

/* Bytes that so many values take; 0 if the type is unknown, or they are not whole blocks of it. */
static size_t size_of(int type, size_t values) {
    const BlockLayout *layout = layout_of(type);
    if (layout) return values % layout->values ? 0 : values / layout->values * layout->size;
    return values * (type == F32 ? 4 : type == F16 || type == BF16 ? 2 : 0);
}

/* The fields of some blocks, a number to an element. */
typedef struct {
    uint16_t d[MAX_BLOCKS], m[MAX_BLOCKS];
    uint8_t scales[MAX_GROUPS], mins[MAX_GROUPS], quants[TILE];
} Tile;

INLINE int quant_bits(const BlockLayout *layout) { return layout->low.bits + layout->high.bits; }

/* Narrow quants share a byte of their field, which leaves the entropy coder fewer symbols. */
INLINE Strip quant_strip(const BlockLayout *layout) {
    int bits = quant_bits(layout);
    return bits == 2 ? (Strip){0, 2, 32} : bits <= 4 ? (Strip){0, 4, 16} : (Strip){0, 8, 32};
}

/* Bytes of a field for each block. */
INLINE int field_size(const BlockLayout *layout, int field) {
    if (field == QUANTS) return layout->values * quant_strip(layout).bits / 8;
    if ((field == M || field == MINS) && !layout->m_at) return 0;
    return field <= M ? 2 : layout->scale_bits ? layout->values / layout->group : 0;
}

#define EACH_BYTE 0x0101010101010101ULL
#define EACH_BIT 0x8040201008040201ULL

typedef uint8_t Bytes __attribute__((vector_size(16), aligned(1)));
typedef uint64_t Words __attribute__((vector_size(16), aligned(1))); /* x86 shifts no single bytes */

/* Sets the low bits of `count` numbers, or adds the bits from `shift` up. */
INLINE void read_strip(Strip strip, const uint8_t *restrict from, int count, int shift, uint8_t *restrict to) {
    uint8_t mask = (1 << strip.bits) - 1;
    if (!strip.bits) return;
    from += strip.at;
    if (strip.bits == 1 && strip.run == 1) {
        for (int i = 0; i < count; i += 16, from += 2) {
            Bytes spread = (Bytes)(Words){from[0] * EACH_BYTE, from[1] * EACH_BYTE};
            *(Bytes *)(to + i) |= (Bytes)((spread & (Bytes)(Words){EACH_BIT, EACH_BIT}) != 0) & (uint8_t)(1 << shift);
        }
        return;
    }
    for (int done = 0; done < count; from += strip.run)
        UNROLLED for (int bit = 0; bit < 8; bit += strip.bits, done += strip.run)
            for (int i = 0; i < strip.run; i += strip.run < 16 ? 1 : 16) {
                uint8_t *at = to + done + i;
                if (strip.run < 16) *at = (shift ? *at : 0) | (from[i] >> bit & mask) << shift;
                else if (shift) *(Bytes *)at |= (Bytes)((Words)(Bytes)(*(Bytes *)(from + i) >> bit & mask) << shift);
                else *(Bytes *)at = *(Bytes *)(from + i) >> bit & mask;
            }
}

INLINE void write_strip(Strip strip, const uint8_t *restrict from, int count, int shift, uint8_t *restrict to) {
    uint8_t mask = (1 << strip.bits) - 1;
    if (!strip.bits) return;
    to += strip.at;
    if (strip.bits == 1 && strip.run == 1) {
        for (int i = 0; i < count / 8; i++) {
            uint64_t word;
            memcpy(&word, from + 8 * i, 8);
            to[i] = (word >> shift & EACH_BYTE) * 0x0102040810204080ULL >> 56;
        }
        return;
    }
    for (int done = 0; done < count; to += strip.run, done += 8 / strip.bits * strip.run)
        for (int i = 0; i < strip.run; i += strip.run < 16 ? 1 : 16) {
            Words many = {0};
            uint8_t one = 0;
            UNROLLED for (int k = 0; k < 8 / strip.bits; k++) {
                const uint8_t *at = from + done + k * strip.run + i;
                if (strip.run < 16) one |= (*at >> shift & mask) << k * strip.bits;
                else many |= (Words)((Bytes)(*(Words *)at >> shift) & mask) << k * strip.bits;
            }
            if (strip.run < 16) to[i] = one;
            else *(Words *)(to + i) = many;
        }
}

/* Eight scales and eight minimums of six bits, in three words. */
INLINE void read_sixes(const uint8_t *from, uint8_t *to) {
    uint32_t in[3], out[4];
    memcpy(in, from, sizeof in);
    for (int k = 0; k < 2; k++) {
        out[2 * k] = in[k] & 0x3F3F3F3F;
        out[2 * k + 1] = (in[2] >> 4 * k & 0x0F0F0F0F) | (in[k] >> 2 & 0x30303030);
    }
    memcpy(to, out, sizeof out);
}

INLINE void write_sixes(const uint8_t *from, uint8_t *to) {
    uint32_t in[4], out[3];
    memcpy(in, from, sizeof in);
    for (int k = 0; k < 2; k++) out[k] = (in[2 * k] & 0x3F3F3F3F) | (in[2 * k + 1] & 0x30303030) << 2;
    out[2] = (in[1] & 0x0F0F0F0F) | (in[3] & 0x0F0F0F0F) << 4;
    memcpy(to, out, sizeof out);
}

INLINE void read_blocks(const BlockLayout *layout, const uint8_t *restrict block, int count, Tile *restrict tile) {
    int scales = field_size(layout, SCALES), mins = field_size(layout, MINS);
    for (int i = 0; i < count; i++, block += layout->size) {
        uint8_t both[32], *quants = tile->quants + i * layout->values;
        memcpy(tile->d + i, block + layout->d_at, 2);
        memcpy(tile->m + i, block + layout->m_at, field_size(layout, M));
        read_strip(layout->low, block, layout->values, 0, quants);
        read_strip(layout->high, block, layout->values, layout->low.bits, quants);
        if (scales && !layout->low_scales.bits) read_sixes(block + 4, both);
        read_strip(layout->low_scales, block, scales + mins, 0, both);
        read_strip(layout->high_scales, block, scales + mins, layout->low_scales.bits, both);
        memcpy(tile->scales + i * scales, both, scales);
        memcpy(tile->mins + i * mins, both + scales, mins);
    }
}

INLINE void write_blocks(const BlockLayout *layout, const Tile *restrict tile, int count, uint8_t *restrict block) {
    int scales = field_size(layout, SCALES), mins = field_size(layout, MINS);
    for (int i = 0; i < count; i++, block += layout->size) {
        uint8_t both[32];
        const uint8_t *quants = tile->quants + i * layout->values;
        memcpy(block + layout->d_at, tile->d + i, 2);
        memcpy(block + layout->m_at, tile->m + i, field_size(layout, M));
        write_strip(layout->low, quants, layout->values, 0, block);
        write_strip(layout->high, quants, layout->values, layout->low.bits, block);
        memcpy(both, tile->scales + i * scales, scales);
        memcpy(both + scales, tile->mins + i * mins, mins);
        if (scales && !layout->low_scales.bits) write_sixes(both, block + 4);
        write_strip(layout->low_scales, both, scales + mins, 0, block);
        write_strip(layout->high_scales, both, scales + mins, layout->low_scales.bits, block);
    }
}
