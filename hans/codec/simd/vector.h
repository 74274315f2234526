/* Vector types and helpers for the loops that every instruction set shares.
 *
 * The including file defines VECTOR_BYTES, TARGET and IN_REGISTER, which hides where a vector came from, so
 * that the compiler can neither load it again nor fold it away. Shuffles work within 16 bytes, so a
 * wider vector is treated as independent 16-byte halves.
 */
#include <string.h>

#define INLINE static inline __attribute__((always_inline)) TARGET
#define KERNEL static TARGET
#ifdef HANS_ROLLED /* for the sanitized build, which unrolled loops take minutes to compile */
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
/* For a loop around unrolled ones, which GCC may otherwise unroll too, past the instruction cache. */
#define ROLLED _Pragma("GCC unroll 1")
/* Makes the compiler read indexes back from memory, which is cheaper than extracting lanes. */
#define THROUGH_MEMORY(array) __asm__("" : "+m"(array))

typedef uint8_t U8 __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t I8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t U16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t U32 __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t I32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t U64 __attribute__((vector_size(VECTOR_BYTES)));
typedef float F32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t Half __attribute__((vector_size(16)));

enum { VECTOR_WORDS = VECTOR_BYTES / 4 };

INLINE U8 load(const void *from) {
    U8 v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE Half load_half(const void *from) {
    Half v;
    memcpy(&v, from, sizeof v);
    return v;
}

INLINE uint64_t load64(const void *from) {
    uint64_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

INLINE void store(void *to, U8 v) { memcpy(to, &v, sizeof v); }
INLINE void store_half(void *to, Half v) { memcpy(to, &v, sizeof v); }
INLINE U8 splat8(uint8_t value) { return (U8){0} + value; }
INLINE U16 splat16(uint16_t value) { return (U16){0} + value; }
INLINE U32 splat32(uint32_t value) { return (U32){0} + value; }
INLINE U8 shift_left8(U8 v, int bits) { return (U8)((U16)v << bits) & (uint8_t)(255 << bits); }
INLINE U8 shift_right8(U8 v, int bits) { return (U8)((U16)v >> bits) & (uint8_t)(255 >> bits); }
INLINE U8 rotate8(U8 v, int bits) {
    if (__builtin_constant_p(bits) && bits == 1) return v + v - (U8)((I8)v < 0);
    return shift_left8(v, bits) | shift_right8(v, 8 - bits);
}
INLINE U8 rotate16(U8 v, int bits) {
#if VECTOR_BYTES == 64
    return (U8)_mm512_shldv_epi16((__m512i)v, (__m512i)v, (__m512i)splat16(bits));
#else
    return (U8)((U16)v << bits | (U16)v >> (16 - bits));
#endif
}

/* Byte shuffles by lane mask, for items of 1, 2, 4 and 8 bytes. An index of 128 gives zero. */
static struct {
    uint8_t to_front[256][16]; /* moves the masked items to the front */
    uint8_t from_front[256][16]; /* the inverse */
} item_shuffles[4] __attribute__((aligned(64)));

static void build_item_shuffles(void) {
    memset(item_shuffles, 128, sizeof item_shuffles);
    for (int log_width = 0; log_width < 4; log_width++) {
        int width = 1 << log_width;
        for (int mask = 0; mask < 256; mask++)
            for (int byte = 0, front = 0; byte < 16; byte++)
                if (mask >> (byte / width) & 1) {
                    item_shuffles[log_width].to_front[mask][front] = byte;
                    item_shuffles[log_width].from_front[mask][byte] = front++;
                }
    }
}
