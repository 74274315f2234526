/* The vector loops of one instruction set.
 *
 * A loop handles as much of its input as suits its vectors, and returns how much that was. Its
 * caller, in Cython, does the rest with portable code, which defines the result. Some loops fuse
 * several portable steps, and have no twin of the same name. Encoders of rANS take all or nothing.
 * Pointers need no alignment, except where a loop says so.
 */
#ifndef HANS_KERNELS_H
#define HANS_KERNELS_H

#include <stddef.h>
#include <stdint.h>

enum { MAX_NARROW_LANES = 128, MAX_WIDE_LANES = 64, WIDE_BITS = 12, WIDE_FLOOR = 1 << 15, COUNT_STEP = 15 * 64 };

/* A wide table of at most MAX_RANKS symbols that have slots, by their rank among those. For each 16 slots:
 * a bitmap of where runs start, in two bytes, and the rank of the slot before. */
enum { MAX_RANKS = 128 };
typedef struct {
    uint8_t run_starts[2][256], before[256], byte[MAX_RANKS];
    uint16_t frequency[MAX_RANKS], start[MAX_RANKS];
} Ranks;

/* Input that will be coded next. Encoders leave memory idle, so they ask for it meanwhile. They never read it. */
typedef struct {
    uintptr_t next, end;
} Upcoming;

/* One interleaved rANS stream. Encoders move the cursor down and may scribble 16 bytes below it. */
typedef struct {
    int narrow, lanes;
    /* Byte `first + i` is symbol i. Symbol `count` is the escape, for which `escapes` has the byte. */
    int first, count;
    const uint8_t *escapes;
    size_t escape_count, escapes_used;
    uint8_t *cursor;
    const uint8_t *readable_end;
    /* Narrow: a state is high * 256 + low. */
    uint8_t low[MAX_NARROW_LANES], high[MAX_NARROW_LANES];
    uint8_t frequency[16], start[16];
    uint8_t last_slot_before[32];
    /* Wide: encoding maps context * 256 + byte to start << 16 | frequency; decoding maps
     * context * 4096 + slot to byte << 24 | frequency << 12 | slot - start. */
    uint32_t state[MAX_WIDE_LANES];
    uint32_t *table;
    /* Made from the table by a loop that wants them. The count starts at zero. */
    int rank_count;
    Ranks ranks;
    Upcoming upcoming;
} Coder;

/* A decoder looks at `rest_end` only now and then, so it may read TIER_OVERRUN bytes past it. */
enum { TIER_GROUP = 256, TIER_OVERRUN = 1024 };

/* One tier, with a cursor each for its fields, its values' low bits, and the values that it sends on.
 * Decoding, `table` maps a field to a value; encoding, it maps min(value - first, 15) to a field. */
typedef struct {
    int bits, low_bits, first;
    uint8_t table[16];
    uint8_t *fields, *low_fields, *rest;
    const uint8_t *rest_end;
    Upcoming upcoming;
} Tier;

/* Where words go: to planes, or with `is_top` to one run of whole remainders and a plane of top bytes.
 * `crc` is continued over them. */
typedef struct {
    int width, rotation, is_top;
    uint8_t *planes[8];
    uint32_t crc;
} Splitting;

/* The lower bytes that decoded symbols are joined with: planes, or with `is_top` one run of whole
 * remainders. `crc` is the checksum of the words before `unsummed`. */
typedef struct {
    int width, rotation, is_top;
    const uint8_t *planes[8];
    const uint8_t *unsummed;
    uint32_t crc;
} Joining;

/* A matrix with rows of `length` floats, times 1 or MAX_DOT_VECTORS vectors, as arrange_factors lays them out. */
enum { MAX_DOT_VECTORS = 4 };
typedef struct {
    int width, is_half, vectors;
    size_t length;
    const float *factors;
} Dot;

/* A float's top 16 bits become a symbol, level * 2 + sign, and `shift` raw bits. */
typedef struct {
    int shift, step, origin;
} Scaling;

/* Floats, less `drop` trailing zeros, counted in steps no finer than those at exponent `floor`. */
typedef struct {
    int width, mantissa_bits, drop, floor;
} Binning;

/* Bits on their way to `next`, low ones first. Fewer than eight are pending. */
typedef struct {
    uint8_t *next;
    uint64_t pending, filled;
} Bits;

typedef struct {
    size_t (*crc32c)(uint32_t *crc, const uint8_t *data, size_t size);
    size_t (*split_planes)(const uint8_t *words, size_t n, int width, int rotation, uint8_t **planes);
    size_t (*split_and_sum)(const uint8_t *words, size_t n, Splitting *splitting);
    size_t (*join_planes)(const uint8_t **planes, size_t n, int width, int rotation, uint8_t *words);
    size_t (*split_top)(const uint8_t *words, size_t n, int width, uint8_t *top, uint8_t *rest);
    size_t (*join_top)(const uint8_t *top, const uint8_t *rest, size_t n, int width, uint8_t *words);
    size_t (*pack_bits)(const uint8_t *bytes, size_t n, int shift, int bits, uint8_t *packed);
    size_t (*unpack_bits)(const uint8_t *packed, size_t n, int shift, int bits, uint8_t constant,
                          uint8_t *bytes);
    size_t (*find_outside)(const uint8_t *bytes, size_t n, uint8_t first, uint8_t span,
                           uint16_t *positions, size_t *found);
    /* Counts all the bytes, or a wider word's top ones as split_top gives them, by (byte - first) % 16. They go to
     * `tops`, in any order. n is a multiple of COUNT_STEP, up to four times it. Returns whether any lay outside those 16. */
    size_t (*count_window)(const uint8_t *words, size_t n, int width, uint8_t first, uint32_t *counts, uint8_t *tops);
    size_t (*copy_past_cache)(uint8_t *to, const uint8_t *from, size_t size);
    size_t (*encode_bytes)(Coder *coder, const uint8_t *bytes, const uint8_t *contexts, size_t n);
    size_t (*decode_bytes)(Coder *coder, uint8_t *bytes, const uint8_t *contexts, size_t n);
    size_t (*decode_words)(Coder *coder, uint8_t *words, Joining *joining, size_t n);
    size_t (*encode_tier)(Tier *tier, const uint8_t *bytes, size_t n);
    size_t (*decode_tier)(Tier *tier, uint8_t *bytes, size_t n);
    size_t (*tier_words)(Tier *tier, uint8_t *words, Joining *joining, size_t n);
    /* These two have no portable twin. The second takes all or nothing, from `column` of a row on, and writes
     * a sum for each vector at the end of each row, and once more for what is left. */
    size_t (*arrange_factors)(const Dot *dot, const float *x, int given, float *factors);
    size_t (*dot_tier)(const Tier *tier, const Joining *joining, size_t n, const Dot *dot, size_t column, float *to);
    size_t (*split_scaled)(const uint8_t *high, const uint8_t *low, const uint8_t *adjust, size_t n,
                           const Scaling *scaling, uint8_t *symbols, uint8_t *rest);
    size_t (*join_scaled)(const uint8_t *symbols, const uint8_t *rest, const uint8_t *adjust, size_t n,
                          const Scaling *scaling, uint8_t *high, uint8_t *low);
    size_t (*scaled_words)(const uint8_t *symbols, const uint8_t *adjust, size_t n, const Scaling *scaling,
                           Joining *joining, uint8_t *words);
    size_t (*tally_row)(const uint8_t *symbols, const uint8_t *column_levels, size_t n, uint8_t row_level,
                        const uint8_t *weights, uint32_t *row_sum, uint16_t *column_sums,
                        uint8_t *negatives);
    size_t (*fingerprint)(const uint8_t *data, size_t chunks, size_t chunk_size, int stride, int gram,
                          uint32_t *prints);
    size_t (*split_delta)(const uint8_t *words, const uint8_t *base, size_t n, const Binning *binning,
                          uint8_t *symbols, uint8_t *raw_bits);
    size_t (*join_delta)(const uint8_t *symbols, const uint8_t *base, size_t n, const Binning *binning,
                         uint32_t *words, uint8_t *raw_bits);
    size_t (*add_raw_bits)(const uint32_t *partial, const uint8_t *raw_bits, size_t n, const Binning *binning,
                           const uint8_t *raw, size_t *position, uint8_t *words);
    size_t (*encode_short_delta)(const uint8_t *words, const uint8_t *base, size_t n, const Binning *binning,
                                 uint8_t *symbols, Bits *raw);
    size_t (*decode_short_delta)(const uint8_t *symbols, const uint8_t *base, size_t n, const Binning *binning,
                                 const uint8_t *raw, size_t readable, size_t *position, uint8_t *words);
    size_t (*compact)(const uint8_t *words, size_t n, int width, uint64_t fill, uint8_t *bitmap,
                      uint8_t **kept);
    size_t (*expand)(const uint8_t **kept, const uint8_t *bitmap, size_t n, int width, uint64_t fill,
                     uint8_t *words);
    /* For widths up to 4. A word is small if the eight bits below its sign are less than `limit`, which is positive. */
    size_t (*list_changed)(const uint8_t *words, const uint8_t *base, size_t n, int width, uint32_t **positions);
    size_t (*list_small)(const uint8_t *words, size_t n, int width, uint8_t limit, uint32_t **positions);
} Kernels;

int hans_install_neon(Kernels *kernels);
int hans_install_avx2(Kernels *kernels);
int hans_install_avx512(Kernels *kernels);

#endif
