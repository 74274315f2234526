/* Splits blocks into their fields, and joins them. The loops are plain C, for the compiler to vectorise. */

#include <fenv.h>

#include "layouts.h"
#include "prediction.h"
#include "centring.h"

typedef struct {
    const BlockLayout *layout;
    uint8_t *blocks, *fields[FIELDS];
    size_t count;
    const uint8_t *weights; /* or NULL */
    int weights_type, is_joining;
} Conversion;

/* A copy of the loops for each layout, in which its numbers are constants. */
APART void move_blocks(const BlockLayout *layout, int is_joining, uint8_t *blocks, int count, Tile *tile) {
#define CASE(n) \
    case n: is_joining ? write_blocks(layouts + n, tile, count, blocks) : read_blocks(layouts + n, blocks, count, tile); \
        break;
    switch (layout - layouts) {
        CASE(0) CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11)
    }
#undef CASE
}

INLINE void move_quants(Strip strip, int is_joining, uint8_t *field, int count, uint8_t *quants) {
    is_joining ? read_strip(strip, field, count, 0, quants) : write_strip(strip, quants, count, 0, field);
}

APART void move_fields(const Conversion *job, size_t done, int count, Tile *tile) {
    void *parts[FIELDS] = {tile->d, tile->m, tile->scales, tile->mins, tile->quants};
    int bits = quant_strip(job->layout).bits, values = count * job->layout->values;
    for (int field = 0; field < FIELDS; field++) {
        size_t size = field_size(job->layout, field);
        uint8_t *at = job->fields[field] + done * size;
        if (field == QUANTS && bits == 2) move_quants((Strip){0, 2, 32}, job->is_joining, at, values, tile->quants);
        else if (field == QUANTS && bits == 4) move_quants((Strip){0, 4, 16}, job->is_joining, at, values, tile->quants);
        else if (job->is_joining) memcpy(parts[field], at, count * size);
        else memcpy(at, parts[field], count * size);
    }
}

INLINE void load_weights(const Conversion *job, size_t first, int count, float *x) {
    const BlockLayout *layout = layout_of(job->weights_type);
    const uint8_t *from = job->weights + size_of(job->weights_type, first);
    Tile tile;
    if (layout) {
        move_blocks(layout, 0, (uint8_t *)from, count / layout->values, &tile);
        dequantise(layout, &tile, count / layout->values, x);
    } else
        load_floats(from, job->weights_type, count, x);
}

INLINE void convert_tiles(const Conversion *job) {
    const BlockLayout *layout = job->layout;
    size_t most = TILE / layout->values;
    float x[TILE];
    Tile actual, misses, *stored = job->weights ? &misses : &actual;
    for (size_t done = 0; done < job->count; done += most) {
        int count = job->count - done < most ? job->count - done : most;
        uint8_t *blocks = job->blocks + done * layout->size;
        job->is_joining ? move_fields(job, done, count, stored) : move_blocks(layout, 0, blocks, count, &actual);
        if (job->weights) {
            load_weights(job, done * layout->values, count * layout->values, x);
            relate_tile(layout, x, count, job->is_joining, &actual, &misses);
        } else
            centre_tile(layout, count, job->is_joining, &actual);
        job->is_joining ? move_blocks(layout, 1, blocks, count, &actual) : move_fields(job, done, count, stored);
    }
}

APART void convert_anywhere(const Conversion *job) { convert_tiles(job); }

#ifdef __x86_64__
APART __attribute__((target("avx2"))) void convert_avx2(const Conversion *job) { convert_tiles(job); }
#else
#define convert_avx2 convert_anywhere
#endif

static void convert_blocks(const Conversion *job, int has_vectors) {
    fenv_t callers; /* which may round another way, or trap */
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    has_vectors ? convert_avx2(job) : convert_anywhere(job);
    fesetenv(&callers);
}

/* About how many blocks begin their quants as one shortly before them does. */
static size_t count_repeats(const BlockLayout *layout, const uint8_t *blocks, size_t count) {
    enum { BITS = 13 };
    uint32_t seen[1 << BITS] = {0};
    size_t repeats = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t hash;
        memcpy(&hash, blocks + i * layout->size + layout->low.at, 8);
        hash *= 0x9E3779B97F4A7C15ULL;
        repeats += seen[hash >> (64 - BITS)] == (uint32_t)(hash >> 19);
        seen[hash >> (64 - BITS)] = hash >> 19;
    }
    return repeats;
}
