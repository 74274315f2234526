/* Moving bytes and bits between words and planes. */

/* Calls `function` with the width as a constant, so that its inner loops unroll. */
#define BY_WIDTH(function, width, ...)         \
    ((width) == 1   ? function(1, __VA_ARGS__) \
     : (width) == 2 ? function(2, __VA_ARGS__) \
     : (width) == 4 ? function(4, __VA_ARGS__) \
                    : function(8, __VA_ARGS__))

#define BY_FLOAT_WIDTH(function, width, ...) \
    ((width) == 1 ? function(1, __VA_ARGS__) : (width) == 2 ? function(2, __VA_ARGS__) : function(4, __VA_ARGS__))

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

INLINE void split_top_vector(int width, const uint8_t *words, uint8_t *top, uint8_t *rest) {
    U8 v[4], triples[3];
    load_run(words, width, v);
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
        if (width == 2) split_top_vector(2, words + 2 * i, top + i, rest + i);
        else split_top_vector(4, words + 4 * i, top + i, rest + 3 * i);
    }
    return i;
}

/* The words are read once, a chunk ahead, into a copy from which both the planes and the checksum are made.
 * The checksum runs on the scalar units while the vector units shuffle, or wait for memory. */
INLINE size_t split_and_sum_of(int width, int rotation, int is_top, const uint8_t *words, size_t n, Splitting *splitting) {
    uint8_t copies[2][CRC_CHUNK] __attribute__((aligned(64))), *to[4];
    const size_t chunks = n * width / CRC_CHUNK;
    if (!chunks) return 0;
    UNROLL for (int k = 0; k < width; k++) to[k] = splitting->planes[k];
    memcpy(copies[0], words, CRC_CHUNK);
    size_t i = 0;
    for (size_t chunk = 0; chunk < chunks; chunk++) {
        const uint8_t *copy = copies[chunk % 2], *next = words + (chunk + (chunk + 1 < chunks)) * CRC_CHUNK;
        uint8_t *next_copy = copies[1 - chunk % 2];
        Stripes stripes = {copy};
        ROLLED for (int at = 0; at < CRC_CHUNK; at += width * VECTOR_BYTES, i += VECTOR_BYTES) {
            U8 v[4];
            UNROLL for (int k = 0; k < width * VECTOR_BYTES; k += 64) __builtin_prefetch(next + at + 2048 + k);
            UNROLL for (int k = 0; k < width * VECTOR_BYTES; k += VECTOR_BYTES) store(next_copy + at + k, load(next + at + k));
            if (width * VECTOR_BYTES >= 32) sum_stripes(&stripes, width * VECTOR_BYTES);
            else if (at % 32) sum_stripes(&stripes, 32);
            if (is_top) {
                split_top_vector(width, copy + at, to[1] + i, to[0] + i * (width - 1));
                continue;
            }
            load_run(copy + at, width, v);
            if (width > 1) to_planes(width, rotation, v);
            else if (rotation) v[0] = rotate8(v[0], rotation);
            UNROLL for (int k = 0; k < width; k++) store(to[k] + i, v[k]);
        }
        splitting->crc = ~join_stripes(~splitting->crc, stripes.sums);
    }
    return i;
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

#define BY_BITS(function, bits, ...)          \
    ((bits) == 1   ? function(1, __VA_ARGS__) \
     : (bits) == 2 ? function(2, __VA_ARGS__) \
     : (bits) == 3 ? function(3, __VA_ARGS__) \
     : (bits) == 4 ? function(4, __VA_ARGS__) \
     : (bits) == 5 ? function(5, __VA_ARGS__) \
     : (bits) == 6 ? function(6, __VA_ARGS__) \
                   : function(7, __VA_ARGS__))

/* 256 values are 8 rows of 32 lanes. Each lane's eight fields are joined into `bits` bytes. */
INLINE size_t pack_bits_of(int bits, const uint8_t *bytes, size_t n, int shift, uint8_t *packed) {
    size_t i = 0;
    ROLLED for (; i + 256 <= n; i += 256, packed += 32 * bits)
        for (int lane = 0; lane < 32; lane += VECTOR_BYTES) {
            U8 rows[8] = {{0}};
            UNROLL for (int k = 0; k < 8; k++) {
                U8 field = (U8)((U16)load(bytes + i + 32 * k + lane) >> shift) & (uint8_t)((1 << bits) - 1);
                int row = k * bits / 8, at = k * bits % 8;
                rows[row] |= shift_left8(field, at);
                if (at + bits > 8) rows[row + 1] |= shift_right8(field, 8 - at);
            }
            UNROLL for (int row = 0; row < bits; row++) store(packed + 32 * row + lane, rows[row]);
        }
    return i;
}

INLINE size_t unpack_bits_of(int bits, const uint8_t *packed, size_t n, int shift, uint8_t constant, uint8_t *bytes) {
    size_t i = 0;
    ROLLED for (; i + 256 <= n; i += 256, packed += 32 * bits)
        for (int lane = 0; lane < 32; lane += VECTOR_BYTES)
            UNROLL for (int k = 0; k < 8; k++) {
                int row = k * bits / 8, at = k * bits % 8;
                U8 field = shift_right8(load(packed + 32 * row + lane), at);
                if (at + bits > 8) field |= shift_left8(load(packed + 32 * (row + 1) + lane), 8 - at);
                field &= (uint8_t)((1 << bits) - 1);
                store(bytes + i + 32 * k + lane, (U8)((U16)field << shift) | constant);
            }
    return i;
}

KERNEL size_t pack_bits(const uint8_t *bytes, size_t n, int shift, int bits, uint8_t *packed) {
    return BY_BITS(pack_bits_of, bits, bytes, n, shift, packed);
}

KERNEL size_t unpack_bits(const uint8_t *packed, size_t n, int shift, int bits, uint8_t constant, uint8_t *bytes) {
    return BY_BITS(unpack_bits_of, bits, packed, n, shift, constant, bytes);
}

/* Hits are rare and unpredictable, so a first pass notes without branching where they are. n <= 4096. */
KERNEL size_t find_outside(const uint8_t *bytes, size_t n, uint8_t first, uint8_t span, uint16_t *positions,
                           size_t *found) {
    uint64_t masks[64], busy = 0;
    size_t groups = n / 64, count = 0;
    I8 limit = (I8)splat8(span ^ 128);
    for (size_t group = groups; group--;) {
        uint64_t mask = 0;
        UNROLL for (int k = 0; k < 64; k += VECTOR_BYTES)
            mask |= (uint64_t)mask_bits((U8)((I8)(load(bytes + 64 * group + k) - (uint8_t)(first ^ 128)) > limit)) << k;
        masks[group] = mask;
        busy = 2 * busy + (mask != 0);
    }
    while (busy) {
        int group = __builtin_ctzll(busy);
        uint64_t mask = masks[group];
        positions[count++] = 64 * group + __builtin_ctzll(mask);
        masks[group] = mask &= mask - 1;
        busy &= busy - (mask == 0);
    }
    *found = count;
    return 64 * groups;
}

/* Adds how often each of first..first + 15 occurs. Sixteen compares beat thirty-two increments. n <= 2048. */
KERNEL size_t count_window(const uint8_t *bytes, size_t n, uint8_t first, uint32_t *counts) {
    n -= n % 64;
    for (int group = 0; group < 16; group += 8) {
        U8 tallies[8] = {{0}};
        ROLLED for (size_t i = 0; i < n; i += VECTOR_BYTES) {
            U8 offset = load(bytes + i) - (uint8_t)(first + group);
            UNROLL for (uint8_t k = 0; k < 8; k++) tallies[k] -= (U8)(offset == k);
        }
        UNROLL for (int k = 0; k < 8; k++) {
            U64 sums = sum_eights(tallies[k]);
            UNROLL for (int j = 0; j < VECTOR_BYTES / 8; j++) counts[(first + group + k) & 255] += sums[j];
        }
    }
    return n;
}

INLINE Half repeat_item(uint64_t item, int width) {
    uint64_t pair[2];
    for (int bits = 8 * width; bits < 64; bits *= 2) item |= item << bits;
    pair[0] = pair[1] = item;
    return load_half(pair);
}

INLINE Half items_differ(Half a, Half b, int width) {
    typedef uint16_t Shorts __attribute__((vector_size(16)));
    typedef uint32_t Words __attribute__((vector_size(16)));
    typedef uint64_t Longs __attribute__((vector_size(16)));
    if (width == 1) return (Half)(a != b);
    if (width == 2) return (Half)((Shorts)a != (Shorts)b);
    return width == 4 ? (Half)((Words)a != (Words)b) : (Half)((Longs)a != (Longs)b);
}

/* Both touch up to 16 bytes past the kept items, and stop 16 items short of the words' end. */
INLINE size_t compact_of(int width, const uint8_t *words, size_t n, uint64_t fill, uint8_t *bitmap, uint8_t **kept) {
    const int items = width == 1 ? 8 : 16 / width;
    Half filler = repeat_item(fill, width);
    uint8_t *to = *kept;
    size_t i = 0;
    ROLLED for (; i + 16 <= n; i += 8) {
        unsigned bits = 0;
        UNROLL for (int k = 0; k < 8; k += items) {
            Half v = load_half(words + (i + k) * width);
            unsigned mask = item_mask_bits(items_differ(v, filler, width), width);
            store_half(to, lookup_half(v, load_half(item_shuffles[__builtin_ctz(width)].to_front[mask])));
            to += width * __builtin_popcount(mask);
            bits |= mask << k;
        }
        bitmap[i / 8] = bits;
    }
    *kept = to;
    return i;
}

INLINE size_t expand_of(int width, const uint8_t **kept, const uint8_t *bitmap, size_t n, uint64_t fill, uint8_t *words) {
    const int items = width == 1 ? 8 : 16 / width;
    Half filler = repeat_item(fill, width);
    const uint8_t *from = *kept;
    size_t i = 0;
    ROLLED for (; i + 16 <= n; i += 8) {
        unsigned bits = bitmap[i / 8];
        UNROLL for (int k = 0; k < 8; k += items) {
            unsigned mask = bits >> k & ((1 << items) - 1);
            Half order = load_half(item_shuffles[__builtin_ctz(width)].from_front[mask]);
            store_half(words + (i + k) * width, lookup_half(load_half(from) ^ filler, order) ^ filler);
            from += width * __builtin_popcount(mask);
        }
    }
    *kept = from;
    return i;
}

KERNEL size_t compact(const uint8_t *words, size_t n, int width, uint64_t fill, uint8_t *bitmap, uint8_t **kept) {
    return BY_WIDTH(compact_of, width, words, n, fill, bitmap, kept);
}

KERNEL size_t expand(const uint8_t **kept, const uint8_t *bitmap, size_t n, int width, uint64_t fill, uint8_t *words) {
    return BY_WIDTH(expand_of, width, kept, bitmap, n, fill, words);
}
