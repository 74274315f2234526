/* What sparse_loops.h and list_loops.h do by tables, for AVX-512, which has instructions for it. */

INLINE M repeat_item(uint64_t item, int width) {
    for (int bits = 8 * width; bits < 64; bits *= 2) item |= item << bits;
    return (M)((U64){0} + item);
}

INLINE uint64_t items_differ(M a, M b, int width) {
    if (width == 1) return ~_mm512_cmpeq_epi8_mask(a, b);
    if (width == 2) return (uint32_t)~_mm512_cmpeq_epi16_mask(a, b);
    return width == 4 ? (uint16_t)~_mm512_cmpeq_epi32_mask(a, b) : (uint8_t)~_mm512_cmpeq_epi64_mask(a, b);
}

INLINE M compress_items(M v, uint64_t bits, int width) {
    v = width == 1   ? _mm512_mask_compress_epi8(v, bits, v)
        : width == 2 ? _mm512_mask_compress_epi16(v, bits, v)
        : width == 4 ? _mm512_mask_compress_epi32(v, bits, v)
                     : _mm512_mask_compress_epi64(v, bits, v);
    IN_REGISTER(v);
    return v;
}

INLINE M expand_items(M others, uint64_t bits, M v, int width) {
    IN_REGISTER(v);
    return width == 1   ? _mm512_mask_expand_epi8(others, bits, v)
           : width == 2 ? _mm512_mask_expand_epi16(others, bits, v)
           : width == 4 ? _mm512_mask_expand_epi32(others, bits, v)
                        : _mm512_mask_expand_epi64(others, bits, v);
}

/* Writes no further past the kept items than the words reach. */
INLINE size_t compact_of(int width, const uint8_t *words, size_t n, uint64_t fill, uint8_t *bitmap, uint8_t **kept) {
    const M filler = repeat_item(fill, width);
    uint8_t *to = *kept;
    size_t i = 0;
    ROLLED for (; i + 64 / width <= n; i += 64 / width) {
        M v = (M)load(words + i * width);
        uint64_t bits = items_differ(v, filler, width);
        memcpy(bitmap + i / 8, &bits, 8 / width);
        store(to, (U8)compress_items(v, bits, width));
        to += width * __builtin_popcountll(bits);
    }
    *kept = to;
    return i;
}

/* Reads only the kept items. */
INLINE size_t expand_of(int width, const uint8_t **kept, const uint8_t *bitmap, size_t n, uint64_t fill, uint8_t *words) {
    const M filler = repeat_item(fill, width);
    const uint8_t *from = *kept;
    size_t i = 0;
    ROLLED for (; i + 64 / width <= n; i += 64 / width) {
        uint64_t bits = 0;
        memcpy(&bits, bitmap + i / 8, 8 / width);
        size_t size = width * __builtin_popcountll(bits);
        M next = _mm512_maskz_loadu_epi8(_bzhi_u64(UINT64_MAX, size), from);
        __builtin_prefetch(words + i * width + WRITE_AHEAD, 1);
        store(words + i * width, (U8)expand_items(filler, bits, next, width));
        from += size;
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

/* Lists from 64 words, the first of which is number `first`. It writes no further than their own places. */
INLINE void list_masked(uint64_t bits, uint32_t first, uint32_t **to) {
    uint8_t offsets[64];
    const M listed = compress_items((M)lane_numbers(), bits, 1);
    const int count = __builtin_popcountll(bits);
    store(*to, (U8)((U32)_mm512_cvtepu8_epi32(_mm512_castsi512_si128(listed)) + first));
    if (__builtin_expect(count > 16, 0)) {
        store(offsets, (U8)listed);
        UNROLL for (int k = 16; k < 64; k += 16)
            store(*to + k, (U8)((U32)_mm512_cvtepu8_epi32((__m128i)load_half(offsets + k)) + first));
    }
    *to += count;
}

INLINE size_t list_changed_of(int width, const uint8_t *words, const uint8_t *base, size_t n, uint32_t **list) {
    uint32_t *to = *list;
    size_t i = 0;
    ROLLED for (; i + 64 <= n; i += 64) {
        uint64_t bits = 0;
        UNROLL for (int k = 0; k < width; k++)
            bits |= items_differ((M)load(words + i * width + 64 * k), (M)load(base + i * width + 64 * k), width) << 64 / width * k;
        list_masked(bits, i, &to);
    }
    *list = to;
    return i;
}

INLINE size_t list_small_of(int width, const uint8_t *words, size_t n, uint8_t limit, uint32_t **list) {
    const U8 tops = (U8)lane_numbers() * (uint8_t)width + (uint8_t)(width - 1);
    uint32_t *to = *list;
    size_t i = 0;
    ROLLED for (; i + 64 <= n; i += 64) {
        U8 v[4];
        UNROLL for (int k = 0; k < width; k++) {
            __builtin_prefetch(words + i * width + 64 * k + 4096);
            v[k] = load(words + i * width + 64 * k);
            v[k] = width == 1 ? v[k] + v[k] : (U8)((U16)v[k] << 1);
        }
        U8 keys = width == 1 ? v[0] : width == 2 ? lookup128(v[0], v[1], tops) : lookup256(v, tops);
        list_masked(_mm512_cmpeq_epi8_mask((M)min8(keys, splat8(limit - 1)), (M)keys), i, &to);
    }
    *list = to;
    return i;
}

KERNEL size_t list_changed(const uint8_t *words, const uint8_t *base, size_t n, int width, uint32_t **list) {
    return BY_FLOAT_WIDTH(list_changed_of, width, words, base, n, list);
}

KERNEL size_t list_small(const uint8_t *words, size_t n, int width, uint8_t limit, uint32_t **list) {
    return BY_FLOAT_WIDTH(list_small_of, width, words, n, limit, list);
}
