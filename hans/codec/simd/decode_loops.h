/* Both rANS decoders. Symbol i belongs to lane i % lanes, and lanes take input in ascending order.
 *
 * A step has a latency of some fifty cycles, which leaves the processor half idle. So the lanes' vectors
 * run staggered, and for the common layouts the same loop also joins the planes and sums the words before:
 * that work, and the waiting for memory, then come almost free. Decoding stops where a step could read
 * past `readable_end`.
 */

/* Where symbols go. The functions on it take a constant width: 1 stores them, 2 or 4 joins them. */
typedef struct {
    uint8_t *to;
    const uint8_t *planes[3];
    Stripes stripes;
    U8 marker, has_marker;
    Coder *coder;
} Sink;

INLINE void put_symbols(int width, int is_top, Sink *sink, size_t i, U8 symbols, int check_marker) {
    U8 escaped = (U8)(symbols == sink->marker), v[4];
    uint32_t mask = mask_bits(check_marker ? escaped & sink->has_marker : escaped);
    if (__builtin_expect(mask, 0)) {
        uint8_t bytes[VECTOR_BYTES];
        store(bytes, symbols);
        Coder *coder = sink->coder;
        for (; mask; mask &= mask - 1, coder->escapes_used++)
            if (coder->escapes_used < coder->escape_count) bytes[__builtin_ctz(mask)] = coder->escapes[coder->escapes_used];
        symbols = load(bytes);
    }
    if (width == 1) {
        store(sink->to + i, symbols);
        return;
    }
    if (is_top) {
        words_from_top(width, symbols, sink->planes[0] + i * (width - 1), v);
    } else {
        UNROLL for (int k = 0; k < width - 1; k++) v[k] = load(sink->planes[k] + i);
        v[width - 1] = symbols;
        from_planes(width, 1, v);
    }
    store_run(sink->to + i * width, width, v);
    sum_stripes(&sink->stripes, width * VECTOR_BYTES);
}

INLINE Sink new_sink(int width, Coder *coder, uint8_t *to, const Joining *joining) {
    Sink sink = {to, .marker = splat8(coder->first + coder->count),
                 .has_marker = splat8(coder->count < 256 ? 255 : 0), .coder = coder};
    UNROLL for (int k = 0; k < width - 1; k++) sink.planes[k] = joining->planes[k];
    return sink;
}

/* Words are made in chunks of four stripes, while an earlier chunk is summed. */
INLINE size_t chunk_symbols(int width, int lanes) { return width == 1 ? lanes : CRC_CHUNK / width; }

/* A binary search, on signed bytes because only they compare in one instruction. */
INLINE U8 find_symbol(U8 low, const U8 *bounds) {
    I8 slot = (I8)(low ^ 128);
    U8 found = (U8)(slot > (I8)bounds[3]) & 8;
    found |= (U8)(slot > (I8)lookup(bounds[2], found)) & 4;
    found |= (U8)(slot > (I8)lookup(bounds[1], found)) & 2;
    return found - (U8)(slot > (I8)lookup(bounds[0], found));
}

INLINE size_t narrow_decode_with(int lanes, int width, int is_top, Coder *coder, uint8_t *to, Joining *joining, size_t n) {
    enum { MOST = MAX_NARROW_LANES / VECTOR_BYTES };
    const int vectors = lanes / VECTOR_BYTES, lead = vectors / 2;
    const size_t chunk = chunk_symbols(width, lanes);
    const uint8_t *last = coder->last_slot_before;
    const U8 bounds[4] = {load_table(last + 1) ^ 128, load_table(last + 2) ^ 128, load_table(last + 4) ^ 128,
                          splat8(last[8] ^ 128)};
    const U8 frequencies = load_table(coder->frequency), starts = load_table(coder->start);
    const U8 first = splat8(coder->first);
    Sink sink = new_sink(width, coder, to, joining);
    uint8_t *cursor = coder->cursor;
    U8 low[MOST], high[MOST], symbol[MOST];
    UNROLL for (int v = 0; v < vectors; v++) {
        low[v] = load(coder->low + v * VECTOR_BYTES);
        high[v] = load(coder->high + v * VECTOR_BYTES);
        if (v < lead) symbol[v] = find_symbol(low[v], bounds);
    }
    size_t i = 0;
    while (i + chunk <= n && (size_t)(coder->readable_end - cursor) >= chunk) {
        int is_summing = width > 1 && begin_chunk(&sink.stripes, joining, to + i * width);
        ROLLED for (size_t end = i + chunk; i < end; i += lanes)
            UNROLL for (int v = 0; v < vectors; v++) {
                if (!lead) symbol[v] = find_symbol(low[v], bounds);
                multiply_add8(high[v], lookup(frequencies, symbol[v]), low[v] - lookup(starts, symbol[v]), &low[v], &high[v]);
                put_symbols(width, is_top, &sink, i + v * VECTOR_BYTES, symbol[v] + first, 0);
                if (lead) symbol[(v + lead) % vectors] = find_symbol(low[(v + lead) % vectors], bounds);
                U8 empty = (U8)(high[v] == 0);
                high[v] |= low[v] & empty;
                low[v] = choose(empty, refill_bytes(empty, &cursor), low[v]);
            }
        if (is_summing) end_chunk(&sink.stripes, joining);
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        store(coder->low + v * VECTOR_BYTES, low[v]);
        store(coder->high + v * VECTOR_BYTES, high[v]);
    }
    coder->cursor = cursor;
    return i;
}

INLINE void store_slots(uint32_t *index, U32 state, const uint8_t *contexts, size_t i) {
    U32 slot = state & ((1 << WIDE_BITS) - 1);
    store(index, (U8)(contexts ? slot | widen_bytes(contexts + i) << WIDE_BITS : slot));
    THROUGH_MEMORY(*(uint32_t(*)[VECTOR_WORDS])index);
}

/* Reads one step's contexts past the last. */
INLINE size_t wide_decode_with(int lanes, int width, int is_top, Coder *coder, uint8_t *to, Joining *joining,
                               const uint8_t *contexts, size_t n) {
    enum { MOST = MAX_WIDE_LANES / VECTOR_WORDS, SLOT_MASK = (1 << WIDE_BITS) - 1 };
    const int vectors = lanes / VECTOR_WORDS;
    const size_t chunk = chunk_symbols(width, lanes);
    const uint32_t *table = coder->table;
    Sink sink = new_sink(width, coder, to, joining);
    uint8_t *cursor = coder->cursor;
    U32 state[MOST], symbols[4];
    uint32_t index[MOST][VECTOR_WORDS] __attribute__((aligned(VECTOR_BYTES)));
    if (n < chunk) return 0;
    UNROLL for (int v = 0; v < vectors; v++) {
        state[v] = (U32)load(coder->state + v * VECTOR_WORDS);
        store_slots(index[v], state[v], contexts, v * VECTOR_WORDS);
    }
    U32 next_entry = GATHER(table, index[0]);
    size_t i = 0;
    while (i + chunk <= n && (size_t)(coder->readable_end - cursor) >= 2 * chunk + 16) {
        int is_summing = width > 1 && begin_chunk(&sink.stripes, joining, to + i * width);
        ROLLED for (size_t end = i + chunk; i < end; i += lanes)
            UNROLL for (int v = 0; v < vectors; v++) {
                U32 entry = next_entry;
                next_entry = GATHER(table, index[(v + 1) % vectors]);
                state[v] = (state[v] >> WIDE_BITS) * (entry >> WIDE_BITS & SLOT_MASK) + (entry & SLOT_MASK);
                symbols[v % 4] = entry >> 24;
                state[v] = refill_words((I32)(state[v] >> 15) == 0, state[v], &cursor);
                store_slots(index[v], state[v], contexts, i + lanes + v * VECTOR_WORDS);
                if (v % 4 == 3) put_symbols(width, is_top, &sink, i + (v - 3) * VECTOR_WORDS, narrow_words(symbols), 1);
            }
        if (is_summing) end_chunk(&sink.stripes, joining);
    }
    UNROLL for (int v = 0; v < vectors; v++) store(coder->state + v * VECTOR_WORDS, (U8)state[v]);
    coder->cursor = cursor;
    return i;
}

KERNEL size_t decode_bytes(Coder *coder, uint8_t *bytes, const uint8_t *contexts, size_t n) {
    if (coder->narrow) {
        if (coder->lanes == 128) return narrow_decode_with(128, 1, 0, coder, bytes, NULL, n);
        if (coder->lanes == 64) return narrow_decode_with(64, 1, 0, coder, bytes, NULL, n);
        return coder->lanes == 32 ? narrow_decode_with(32, 1, 0, coder, bytes, NULL, n) : 0;
    }
    if (coder->lanes == 64 && !contexts) return wide_decode_with(64, 1, 0, coder, bytes, NULL, NULL, n);
    if (coder->lanes == 64) return wide_decode_with(64, 1, 0, coder, bytes, NULL, contexts, n);
    return coder->lanes == 32 ? wide_decode_with(32, 1, 0, coder, bytes, NULL, contexts, n) : 0;
}

INLINE size_t decode_words_of(int width, int is_top, Coder *coder, uint8_t *words, Joining *joining, size_t n) {
    if (coder->narrow) return narrow_decode_with(MAX_NARROW_LANES, width, is_top, coder, words, joining, n);
    return wide_decode_with(MAX_WIDE_LANES, width, is_top, coder, words, joining, NULL, n);
}

KERNEL size_t decode_words(Coder *coder, uint8_t *words, Joining *joining, size_t n) {
    int width = joining->width;
    if (coder->lanes != (coder->narrow ? MAX_NARROW_LANES : MAX_WIDE_LANES) || joining->rotation != 1) return 0;
    if (width == 2 && joining->is_top) return decode_words_of(2, 1, coder, words, joining, n);
    if (width == 4 && joining->is_top) return decode_words_of(4, 1, coder, words, joining, n);
    if (width == 2) return decode_words_of(2, 0, coder, words, joining, n);
    return width == 4 ? decode_words_of(4, 0, coder, words, joining, n) : 0;
}
