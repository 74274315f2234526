/* Moving bytes between words and planes. */

/* Calls `function` with the width as a constant, so that its inner loops unroll. */
#define BY_WIDTH(function, width, ...)         \
    ((width) == 1   ? function(1, __VA_ARGS__) \
     : (width) == 2 ? function(2, __VA_ARGS__) \
     : (width) == 4 ? function(4, __VA_ARGS__) \
                    : function(8, __VA_ARGS__))

#define BY_FLOAT_WIDTH(function, width, ...) \
    ((width) == 1 ? function(1, __VA_ARGS__) : (width) == 2 ? function(2, __VA_ARGS__) : function(4, __VA_ARGS__))

enum { READ_AHEAD = 1024, WRITE_AHEAD = 2048 };

/* For loops that walk through memory: `at` is a constant, so each cache line is asked for once. */
INLINE void read_ahead(const uint8_t *from, int at, int count) {
    UNROLL for (int k = at; k < at + count * VECTOR_BYTES; k += VECTOR_BYTES)
        if (k % 64 == 0) __builtin_prefetch(from + k + READ_AHEAD);
}

INLINE void fetch_upcoming(Upcoming *upcoming, int size) {
    if (upcoming->next >= upcoming->end) return;
    UNROLL for (int k = 0; k < size; k += 64) __builtin_prefetch((const void *)(upcoming->next + k), 0, 2);
    upcoming->next += size;
}

INLINE U8 load_ahead(const uint8_t *from, int at) {
    read_ahead(from, at, 1);
    return load(from + at);
}

INLINE void store_ahead(uint8_t *to, int at, int count, const U8 *v) {
    UNROLL for (int k = 0; k < count * VECTOR_BYTES; k += VECTOR_BYTES)
        if ((at + k) % 64 == 0) __builtin_prefetch(to + at + k + WRITE_AHEAD, 1);
    store_run(to + at, count, v);
}

/* From `width` vectors of words to one vector per byte position. */
INLINE void to_planes(int width, int rotation, U8 *v) {
    UNROLL for (int round = 0; round < width / 4; round++) {
        U8 sorted[8];
        UNROLL for (int i = 0; i < width / 2; i++) unzip16(v[2 * i], v[2 * i + 1], &sorted[i], &sorted[width / 2 + i]);
        UNROLL for (int i = 0; i < width; i++) v[i] = sorted[i];
    }
    if (rotation) UNROLL for (int i = width - 2; i < width; i++) v[i] = rotate16(v[i], rotation);
    UNROLL for (int i = 0; i < width; i += 2) unzip8(v[i], v[i + 1], &v[i], &v[i + 1]);
}

INLINE void from_planes(int width, int rotation, U8 *v) {
    UNROLL for (int i = 0; i < width; i += 2) zip8(v[i], v[i + 1], &v[i], &v[i + 1]);
    if (rotation) UNROLL for (int i = width - 2; i < width; i++) v[i] = rotate16(v[i], 16 - rotation);
    UNROLL for (int round = 0; round < width / 4; round++) {
        U8 mixed[8];
        UNROLL for (int i = 0; i < width / 2; i++) zip16(v[i], v[width / 2 + i], &mixed[2 * i], &mixed[2 * i + 1]);
        UNROLL for (int i = 0; i < width; i++) v[i] = mixed[i];
    }
}

INLINE size_t split_planes_of(int width, const uint8_t *words, size_t n, int rotation, uint8_t **planes) {
    uint8_t *to[8];
    memcpy(to, planes, width * sizeof *to);
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U8 v[8];
        load_run(words + i * width, width, v);
        if (width == 1) v[0] = rotate8(v[0], rotation);
        else to_planes(width, rotation, v);
        UNROLL for (int k = 0; k < width; k++) store(to[k] + i, v[k]);
    }
    return i;
}

INLINE size_t join_planes_of(int width, const uint8_t **planes, size_t n, int rotation, uint8_t *words) {
    const uint8_t *from[8];
    memcpy(from, planes, width * sizeof *from);
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U8 v[8];
        UNROLL for (int k = 0; k < width; k++) v[k] = load(from[k] + i);
        if (width == 1) v[0] = rotate8(v[0], 8 - rotation);
        else from_planes(width, rotation, v);
        store_run(words + i * width, width, v);
    }
    return i;
}

/* Rotation by one is the common case, and a constant shift is the cheaper instruction. */
KERNEL size_t split_planes(const uint8_t *words, size_t n, int width, int rotation, uint8_t **planes) {
    if (rotation == 1) return BY_WIDTH(split_planes_of, width, words, n, 1, planes);
    return BY_WIDTH(split_planes_of, width, words, n, rotation, planes);
}

KERNEL size_t join_planes(const uint8_t **planes, size_t n, int width, int rotation, uint8_t *words) {
    if (rotation == 1) return BY_WIDTH(join_planes_of, width, planes, n, 1, words);
    return BY_WIDTH(join_planes_of, width, planes, n, rotation, words);
}

/* Sixteen four-byte words and their three-byte remainders: [to][from] shuffles one half into another. */
static uint8_t triples_from_words[3][4][16], words_from_triples[4][3][16];

static void build_triple_shuffles(void) {
    memset(triples_from_words, 128, sizeof triples_from_words);
    memset(words_from_triples, 128, sizeof words_from_triples);
    for (int packed = 0; packed < 48; packed++) {
        int spread = packed / 3 * 4 + packed % 3;
        triples_from_words[packed / 16][spread / 16][packed % 16] = spread % 16;
        words_from_triples[spread / 16][packed / 16][spread % 16] = packed % 16;
    }
}

INLINE void split_top_vector(int width, U8 *v, uint8_t *top, uint8_t *rest) {
    U8 triples[3];
    if (width == 4) {
        UNROLL for (int k = 0; k < 3; k++)
            triples[k] = lookup(v[k], load_table(triples_from_words[k][k])) |
                         lookup(v[k + 1], load_table(triples_from_words[k][k + 1]));
        store_run(rest, 3, triples);
    }
    to_planes(width, 0, v);
    if (width == 2) store(rest, v[0]);
    store(top, rotate8(v[width - 1], 1));
}

KERNEL size_t split_top(const uint8_t *words, size_t n, int width, uint8_t *top, uint8_t *rest) {
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U8 v[4];
        if (width == 2) load_run(words + 2 * i, 2, v), split_top_vector(2, v, top + i, rest + i);
        else load_run(words + 4 * i, 4, v), split_top_vector(4, v, top + i, rest + 3 * i);
    }
    return i;
}

/* Each word is read once, and goes from its register to the planes and to a copy, which is summed a chunk later.
 * The checksum runs on other units while the vector units shuffle, or wait for memory. */
INLINE size_t split_and_sum_of(int width, int rotation, int is_top, const uint8_t *words, size_t n, Splitting *splitting) {
    enum { STEP = 256 };
    uint8_t copies[2][CRC_CHUNK] __attribute__((aligned(64))), *to[4];
    const size_t chunks = n * width / CRC_CHUNK;
    if (!chunks) return 0;
    UNROLL for (int k = 0; k < width; k++) to[k] = splitting->planes[k];
    for (size_t chunk = 0; chunk < chunks; chunk++) {
        ChunkSum sum = {copies[1 - chunk % 2]};
        ROLLED for (uint8_t *copy = copies[chunk % 2], *end = copy + CRC_CHUNK; copy < end; copy += STEP, words += STEP) {
            UNROLL for (int i = 0; i < STEP / width; i += VECTOR_BYTES) {
                U8 taken[4], v[4];
                read_ahead(words + 7168, i * width, width);
                UNROLL for (int k = 0; k < width; k++) {
                    taken[k] = load(words + i * width + k * VECTOR_BYTES);
                    IN_REGISTER(taken[k]);
                    store(copy + i * width + k * VECTOR_BYTES, taken[k]);
                }
                sum_along(&sum, i * width, width * VECTOR_BYTES);
                to_run(taken, width, v);
                if (is_top) {
                    split_top_vector(width, v, to[1] + i, to[0] + i * (width - 1));
                    continue;
                }
                if (width > 1) to_planes(width, rotation, v);
                else if (rotation) v[0] = rotate8(v[0], rotation);
                UNROLL for (int k = 0; k < width; k++) store(to[k] + i, v[k]);
            }
            UNROLL for (int k = 0; k < width; k++) to[k] += STEP / width * (is_top && !k ? width - 1 : 1);
        }
        if (chunk) splitting->crc = ~continue_crc(~splitting->crc, &sum);
    }
    uint32_t crc = ~splitting->crc;
    crc32c(&crc, copies[1 - chunks % 2], CRC_CHUNK);
    splitting->crc = ~crc;
    return chunks * CRC_CHUNK / width;
}

KERNEL size_t split_and_sum(const uint8_t *words, size_t n, Splitting *splitting) {
    const int width = splitting->width, rotation = splitting->rotation;
    if (splitting->is_top)
        return width == 2 ? split_and_sum_of(2, 0, 1, words, n, splitting) : split_and_sum_of(4, 0, 1, words, n, splitting);
    if (rotation > 1 || width > 4) return 0;
    if (rotation) return BY_FLOAT_WIDTH(split_and_sum_of, width, 1, 0, words, n, splitting);
    return BY_FLOAT_WIDTH(split_and_sum_of, width, 0, 0, words, n, splitting);
}

INLINE void words_from_top(int width, U8 top, const uint8_t *rest, U8 *v) {
    U8 triples[3];
    v[0] = width == 2 ? load(rest) : splat8(0);
    v[1] = v[2] = splat8(0);
    v[width - 1] = rotate8(top, 7);
    from_planes(width, 0, v);
    if (width == 2) return;
    load_run(rest, 3, triples);
    UNROLL for (int k = 0; k < 3; k++) {
        v[k] |= lookup(triples[k], load_table(words_from_triples[k][k]));
        v[k + 1] |= lookup(triples[k], load_table(words_from_triples[k + 1][k]));
    }
}

INLINE size_t join_top_of(int width, const uint8_t *top, const uint8_t *rest, size_t n, uint8_t *words) {
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U8 v[4];
        words_from_top(width, load(top + i), rest + i * (width - 1), v);
        store_run(words + i * width, width, v);
    }
    return i;
}

KERNEL size_t join_top(const uint8_t *top, const uint8_t *rest, size_t n, int width, uint8_t *words) {
    return width == 2 ? join_top_of(2, top, rest, n, words) : join_top_of(4, top, rest, n, words);
}
