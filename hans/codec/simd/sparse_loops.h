/* Taking a frequent word out, and putting it back. */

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

/* Masks mostly come in long runs. Of 64 bytes: 0 if all are the fill, 1 if none is, and otherwise -1. */
INLINE int kind_of_run(const uint8_t *bytes, uint8_t fill) {
    uint64_t fills = 0;
    UNROLL for (int k = 0; k < 64; k += VECTOR_BYTES) fills |= (uint64_t)mask_bits((U8)(load(bytes + k) == fill)) << k;
    return fills == UINT64_MAX ? 0 : fills ? -1 : 1;
}

/* Both touch up to 16 bytes past the kept items, and stop 16 items short of the words' end. */
INLINE size_t compact_of(int width, const uint8_t *words, size_t n, uint64_t fill, uint8_t *bitmap, uint8_t **kept) {
    const int items = width == 1 ? 8 : 16 / width;
    Half filler = repeat_item(fill, width);
    uint8_t *to = *kept;
    size_t i = 0;
    ROLLED for (; i + 16 <= n; i += 8) {
        if (width == 1 && i % 64 == 0)
            for (int kind; i + 80 <= n && (kind = kind_of_run(words + i, fill)) >= 0; i += 64) {
                memset(bitmap + i / 8, -kind, 8);
                memcpy(to, words + i, 64);
                to += 64 * kind;
            }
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
        if (width == 1 && i % 64 == 0)
            for (uint64_t run; i + 80 <= n && (run = load64(bitmap + i / 8)) + 1 <= 1; i += 64) {
                if (run) memcpy(words + i, from, 64), from += 64;
                else memset(words + i, fill, 64);
            }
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
