/* The wide rANS coder for AVX-512: 64 lanes and one table, looked up by permutes instead of gathers. */
#include "wide_step.h"

KERNEL size_t encode_from_registers(Coder *coder, const uint8_t *bytes, size_t n) {
    /* Zips stay within 16 bytes, so the symbols are transposed first, four at a time. */
    const M transposed = (M)(U32){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const M even_words = (M)(widen_half(lane_numbers(), 0) * 2);
    uint8_t *cursor = coder->cursor;
    U8 tables[4][4]; /* for each byte of an entry */
    U32 state[4];
    UNROLL for (int k = 0; k < 4; k++) {
        U8 planes[4];
        load_run((const uint8_t *)(coder->table + 64 * k), 4, planes);
        to_planes(4, 0, planes);
        UNROLL for (int byte = 0; byte < 4; byte++) tables[byte][k] = planes[byte];
        state[k] = (U32)load(coder->state + 16 * k);
    }
    ROLLED for (size_t i = n; i; i -= 64) {
        fetch_upcoming(&coder->upcoming, 128);
        U8 entries[4], symbols = (U8)_mm512_permutexvar_epi32(transposed, (M)load(bytes + i - 64));
        UNROLL for (int byte = 0; byte < 4; byte++) entries[byte] = lookup256(tables[byte], symbols);
        from_planes(4, 0, entries);
        UNROLL for (int pair = 2; pair >= 0; pair -= 2) {
            M words = _mm512_permutex2var_epi16((M)state[pair], even_words, (M)state[pair + 1]);
            uint32_t spilled = 0;
            UNROLL for (int v = pair; v < pair + 2; v++) {
                __mmask16 full = _mm512_cmpgt_epi32_mask((M)state[v], (M)(((U32)entries[v] << (31 - WIDE_BITS)) - 1));
                spilled |= (uint32_t)full << 16 * (v - pair);
                state[v] = push_wide((U32)_mm512_mask_blend_epi32(full, (M)state[v], (M)(state[v] >> 16)), (U32)entries[v]);
            }
            spill(_mm512_mask_compress_epi16(words, spilled, words), 2 * __builtin_popcount(spilled), &cursor);
        }
    }
    UNROLL for (int v = 0; v < 4; v++) store(coder->state + 16 * v, (U8)state[v]);
    coder->cursor = cursor;
    return n;
}

/* Whether the decoder below suits the stream. The first call makes its tables. */
KERNEL int has_ranks(Coder *coder) {
    Ranks *ranks = &coder->ranks;
    if (coder->narrow || coder->lanes != 64) return 0;
    if (coder->rank_count) return coder->rank_count <= MAX_RANKS;
    memset(ranks, 0, sizeof *ranks);
    for (unsigned slot = 0; slot < 1 << WIDE_BITS;) {
        unsigned rank = coder->rank_count++, frequency = coder->table[slot] >> WIDE_BITS & ((1 << WIDE_BITS) - 1);
        if (rank == MAX_RANKS) return 0;
        ranks->byte[rank] = coder->table[slot] >> 24, ranks->frequency[rank] = frequency, ranks->start[rank] = slot;
        ranks->run_starts[slot / 8 % 2][slot / 16] |= 1 << slot % 8;
        slot += frequency;
    }
    for (int i = 0, rank = -1; i < 256; i++) {
        ranks->before[i] = rank;
        rank += __builtin_popcount(ranks->run_starts[0][i] | ranks->run_starts[1][i] << 8);
    }
    return 1;
}

INLINE U8 look_in(const uint8_t *table, U8 index) {
    return lookup256((U8[]){load(table), load(table + 64), load(table + 128), load(table + 192)}, index);
}

INLINE U16 look_in_shorts(const uint16_t *table, U16 index, uint32_t is_high) {
    return (U16)_mm512_mask_blend_epi16(is_high, _mm512_permutex2var_epi16((M)load(table), (M)index, (M)load(table + 32)),
                                        _mm512_permutex2var_epi16((M)load(table + 64), (M)index, (M)load(table + 96)));
}

/* A slot's symbol is its rank: how many runs start at or before it, less one. */
INLINE U8 rank_of(const Ranks *ranks, const U16 *low) {
    static const uint8_t reached[2][16] = {{1, 3, 7, 15, 31, 63, 127, 255, 255, 255, 255, 255, 255, 255, 255, 255},
                                           {0, 0, 0, 0, 0, 0, 0, 0, 1, 3, 7, 15, 31, 63, 127, 255}};
    const U8 even = lane_numbers() + lane_numbers();
    U8 sixteen = lookup128((U8)(low[0] >> 4), (U8)(low[1] >> 4), even);
    U8 within = lookup128((U8)low[0], (U8)low[1], even) & 15, rank = look_in(ranks->before, sixteen);
    UNROLL for (int k = 0; k < 2; k++)
        rank += (U8)_mm512_popcnt_epi8((M)(look_in(ranks->run_starts[k], sixteen) & lookup(load_table(reached[k]), within)));
    return rank;
}

/* A state is held as two 16-bit halves, so that every step works on 32 lanes at once. */
INLINE size_t ranked_decode_with(int width, int is_top, Coder *coder, uint8_t *to, Joining *joining, size_t n) {
    const size_t chunk = chunk_symbols(width, 64);
    const Ranks *ranks = &coder->ranks;
    const U16 numbers = widen_half(lane_numbers(), 0), even = numbers * 2, paired = numbers / 2 + numbers % 2 * 32;
    Sink sink = new_sink(width, coder, to, joining);
    uint8_t *cursor = coder->cursor;
    U16 low[2], high[2];
    UNROLL for (int v = 0; v < 2; v++) {
        M first = (M)load(coder->state + 32 * v), second = (M)load(coder->state + 32 * v + 16);
        low[v] = (U16)_mm512_permutex2var_epi16(first, (M)even, second);
        high[v] = (U16)_mm512_permutex2var_epi16(first, (M)(even + 1), second);
    }
    size_t i = 0;
    while (i + chunk <= n && (size_t)(coder->readable_end - cursor) >= 2 * chunk) {
        int is_summing = width > 1 && begin_chunk(&sink.sum, joining, to + i * width);
        ROLLED for (size_t end = i + chunk; i < end; i += 64) {
            U8 rank = rank_of(ranks, low);
            uint64_t is_high = mask_bits(rank + rank);
            UNROLL for (int v = 0; v < 2; v++) {
                U16 index = widen_half(rank, v), frequency = look_in_shorts(ranks->frequency, index, is_high >> 32 * v);
                U16 offset = (low[v] & ((1 << WIDE_BITS) - 1)) - look_in_shorts(ranks->start, index, is_high >> 32 * v);
                U16 quotient = high[v] << (16 - WIDE_BITS) | low[v] >> WIDE_BITS;
                low[v] = quotient * frequency + offset;
                high[v] = multiply_high(quotient, frequency) + (high[v] >> WIDE_BITS) * frequency - (U16)(low[v] < offset);
                uint32_t empty = _mm512_cmpeq_epi16_mask((M)(high[v] | low[v] >> 15), (M)splat8(0));
                M next = (M)load(cursor);
                IN_REGISTER(next);
                cursor += 2 * __builtin_popcount(empty);
                high[v] = (U16)_mm512_mask_blend_epi16(empty, (M)high[v], (M)low[v]);
                low[v] = (U16)_mm512_mask_expand_epi16((M)low[v], empty, next);
            }
            put_symbols(width, is_top, &sink, i, 0, lookup128(load(ranks->byte), load(ranks->byte + 64), rank), 1);
        }
        if (is_summing) end_chunk(&sink.sum, joining);
    }
    UNROLL for (int k = 0; k < 4; k++)
        store(coder->state + 16 * k,
              (U8)_mm512_permutex2var_epi16((M)low[k / 2], (M)(paired + (uint16_t)(k % 2 * 16)), (M)high[k / 2]));
    coder->cursor = cursor;
    return i;
}
