/* Listing the positions of some words. Both kernels write up to eight positions past the list's end. */

INLINE void list_masked(uint32_t mask, U32 *first, uint32_t **to) {
    UNROLL for (int byte = 0; byte < VECTOR_BYTES / 8; byte++, *first += 8) {
        size_t bits = mask >> 8 * byte & 255;
        UNROLL for (int k = 0; k < 8; k += VECTOR_WORDS)
            store(*to + k, (U8)(widen_bytes(item_shuffles[0].to_front[bits] + k) + *first));
        *to += __builtin_popcountll(bits);
    }
}

INLINE size_t list_changed_of(int width, const uint8_t *words, const uint8_t *base, size_t n, uint32_t **list) {
    uint32_t *to = *list;
    U32 first = splat32(0);
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U8 plain[4], v[4], even, odd;
        UNROLL for (int k = 0; k < width; k++)
            plain[k] = load(words + i * width + k * VECTOR_BYTES) ^ load(base + i * width + k * VECTOR_BYTES);
        to_run(plain, width, v);
        UNROLL for (int count = width; count > 1; count /= 2)
            UNROLL for (int k = 0; k < count / 2; k++) unzip8(v[2 * k], v[2 * k + 1], &even, &odd), v[k] = even | odd;
        list_masked(mask_bits((U8)(v[0] != 0)), &first, &to);
    }
    *list = to;
    return i;
}

INLINE size_t list_small_of(int width, const uint8_t *words, size_t n, uint8_t limit, uint32_t **list) {
    uint32_t *to = *list;
    U32 first = splat32(0);
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U8 v[4], low;
        __builtin_prefetch(words + i * width + 2048);
        load_run(words + i * width, width, v);
        if (width == 4) unzip16(v[0], v[1], &low, v), unzip16(v[2], v[3], &low, v + 1);
        U8 keys = width == 1 ? v[0] + v[0] : narrow_shorts((U16)v[0] << 1 >> 8, (U16)v[1] << 1 >> 8);
        list_masked(mask_bits((U8)(min8(keys, splat8(limit - 1)) == keys)), &first, &to);
    }
    *list = to;
    return i;
}

KERNEL size_t list_changed(const uint8_t *words, const uint8_t *base, size_t n, int width, uint32_t **list) {
    if (width == 1) return list_changed_of(1, words, base, n, list);
    return width == 2 ? list_changed_of(2, words, base, n, list) : list_changed_of(4, words, base, n, list);
}

KERNEL size_t list_small(const uint8_t *words, size_t n, int width, uint8_t limit, uint32_t **list) {
    if (width == 1) return list_small_of(1, words, n, limit, list);
    return width == 2 ? list_small_of(2, words, n, limit, list) : list_small_of(4, words, n, limit, list);
}
