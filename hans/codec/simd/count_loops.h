/* Counting bytes, and finding the rare ones. */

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

INLINE U8 load_tops(int width, const uint8_t *words) {
    U8 v[4];
    if (width == 1) return load(words);
    UNROLL for (int k = 0; k < width; k++) v[k] = load(words + k * VECTOR_BYTES);
    read_ahead(words + 2048, 0, width);
    to_planes(width, 0, v);
    return rotate8(v[width - 1], 1);
}

/* A lookup gives each byte four counters of two bits. Every three vectors those move to nibbles, and every 15 to bytes. */
INLINE size_t count_window_of(int width, const uint8_t *words, size_t n, uint8_t first, uint32_t *counts, uint8_t *tops) {
    static const uint8_t ones[32] = {[12] = 1, 4, 16, 64};
    U8 tallies[16] = {{0}}, seen = {0};
    ROLLED for (size_t i = 0; i < n;) {
        U8 nibbles[4][2] = {{{0}}};
        ROLLED for (int round = 0; round < 5; round++) {
            U8 offsets[3];
            UNROLL for (int k = 0; k < 3; k++, i += VECTOR_BYTES) {
                U8 top = load_tops(width, words + i * width);
                store(tops + i, top);
                seen |= top - first;
                offsets[k] = (top - first) & 15;
            }
            UNROLL for (int four = 0; four < 4; four++) {
                U8 table = load_table(ones + 12 - 4 * four);
                U8 sum = lookup(table, offsets[0]) + lookup(table, offsets[1]) + lookup(table, offsets[2]);
                nibbles[four][0] += sum & 0x33, nibbles[four][1] += (U8)((U16)sum >> 2) & 0x33;
            }
        }
        UNROLL for (int k = 0; k < 16; k++) tallies[k] += (U8)((U16)nibbles[k / 4][k % 2] >> k % 4 / 2 * 4) & 15;
    }
    UNROLL for (int k = 0; k < 16; k++) {
        U64 sums = sum_eights(tallies[k]);
        UNROLL for (int j = 0; j < VECTOR_BYTES / 8; j++) counts[k] += sums[j];
    }
    return mask_bits((U8)((seen & 0xf0) != 0)) != 0;
}

KERNEL size_t count_window(const uint8_t *words, size_t n, int width, uint8_t first, uint32_t *counts, uint8_t *tops) {
    return BY_FLOAT_WIDTH(count_window_of, width, words, n, first, counts, tops);
}
