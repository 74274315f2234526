/* The narrow rANS coder. Symbol i belongs to lane i % lanes, and lanes take input in ascending order.
 * Encoding takes the last symbol first, and writes downwards. Decoding stops where a step could read past
 * `readable_end`.
 */

/* The narrow coder keeps its 16-bit states as two vectors of bytes, so that all but the multiply
 * works on twice as many lanes. Frequencies stay below 128, which keeps a remainder of up to twice
 * the frequency within a byte. */
INLINE size_t narrow_encode_with(int lanes, Coder *coder, const uint8_t *bytes, size_t n) {
    enum { MOST = MAX_NARROW_LANES / VECTOR_BYTES };
    const int vectors = lanes / VECTOR_BYTES;
    uint8_t inverses[2][16], *cursor = coder->cursor;
    for (int symbol = 0; symbol < 16; symbol++) {
        unsigned inverse = coder->frequency[symbol] ? 65535u / coder->frequency[symbol] : 0;
        inverses[0][symbol] = inverse;
        inverses[1][symbol] = inverse >> 8;
    }
    const U8 frequencies = load_table(coder->frequency), starts = load_table(coder->start);
    const U8 inverses_low = load_table(inverses[0]), inverses_high = load_table(inverses[1]);
    const U8 first = splat8(coder->first), escape = splat8(coder->count);
    U8 low[MOST], high[MOST];
    UNROLL for (int v = 0; v < vectors; v++) {
        low[v] = load(coder->low + v * VECTOR_BYTES);
        high[v] = load(coder->high + v * VECTOR_BYTES);
    }
    Upcoming upcoming = coder->upcoming;
    ROLLED for (size_t i = n; i; i -= lanes) {
        fetch_upcoming(&upcoming, 2 * lanes);
        UNROLL for (int v = vectors - 1; v >= 0; v--) {
            U8 symbol = min8(load(bytes + i - lanes + v * VECTOR_BYTES) - first, escape);
            U8 frequency = lookup(frequencies, symbol), state[2], inverse[2], factor[2], quotient, product;
            U8 full = (U8)(min8(high[v], frequency) == frequency);
            spill_bytes(full, low[v], &cursor);
            U8 kept = choose(full, high[v], low[v]);
            zip8(kept, high[v] & ~full, &state[0], &state[1]);
            zip8(lookup(inverses_low, symbol), lookup(inverses_high, symbol), &inverse[0], &inverse[1]);
            /* Times 1 + 256 * frequency: the quotient in one byte, its product in the other. */
            zip8(splat8(1), frequency, &factor[0], &factor[1]);
            unzip8((U8)(multiply_high((U16)state[0], (U16)inverse[0]) * (U16)factor[0]),
                   (U8)(multiply_high((U16)state[1], (U16)inverse[1]) * (U16)factor[1]), &quotient, &product);
            /* The quotient may be one short. */
            U8 remainder = kept - product, reduced = remainder - frequency;
            remainder = min8(remainder, reduced);
            high[v] = quotient - (U8)(remainder == reduced);
            low[v] = remainder + lookup(starts, symbol);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        store(coder->low + v * VECTOR_BYTES, low[v]);
        store(coder->high + v * VECTOR_BYTES, high[v]);
    }
    coder->cursor = cursor;
    return n;
}

/* A binary search, on signed bytes because only they compare in one instruction. */
INLINE U8 search_symbol(U8 low, const U8 *bounds) {
    I8 slot = (I8)(low ^ 128);
    U8 found = (U8)(slot > (I8)bounds[3]) & 8;
    found |= (U8)(slot > (I8)lookup(bounds[2], found)) & 4;
    found |= (U8)(slot > (I8)lookup(bounds[1], found)) & 2;
    return found - (U8)(slot > (I8)lookup(bounds[0], found));
}

#if VECTOR_BYTES == 64
/* Four of these vectors hold every slot's symbol. */
INLINE void prepare_search(U8 *bounds) {
    U8 symbols[4];
    UNROLL for (int k = 0; k < 4; k++) symbols[k] = search_symbol(lane_numbers() + (uint8_t)(64 * k), bounds);
    UNROLL for (int k = 0; k < 4; k++) bounds[k] = symbols[k];
}
INLINE U8 find_symbol(U8 low, const U8 *symbols) { return lookup256(symbols, low); }
#else
INLINE void prepare_search(U8 *bounds) {}
INLINE U8 find_symbol(U8 low, const U8 *bounds) { return search_symbol(low, bounds); }
#endif

INLINE size_t narrow_decode_with(int lanes, int width, int is_top, Coder *coder, uint8_t *to, Joining *joining, size_t n) {
    enum { MOST = MAX_NARROW_LANES / VECTOR_BYTES };
    const int vectors = lanes / VECTOR_BYTES, lead = vectors / 2;
    const size_t chunk = chunk_symbols(width, lanes);
    const uint8_t *last = coder->last_slot_before;
    U8 bounds[4] = {load_table(last + 1) ^ 128, load_table(last + 2) ^ 128, load_table(last + 4) ^ 128,
                    splat8(last[8] ^ 128)};
    prepare_search(bounds);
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
        int is_summing = width > 1 && begin_chunk(&sink.sum, joining, to + i * width);
        ROLLED for (size_t end = i + chunk; i < end; i += lanes)
            UNROLL for (int v = 0; v < vectors; v++) {
                if (!lead) symbol[v] = find_symbol(low[v], bounds);
                multiply_add8(high[v], lookup(frequencies, symbol[v]), low[v] - lookup(starts, symbol[v]), &low[v], &high[v]);
                put_symbols(width, is_top, &sink, i, v * VECTOR_BYTES, symbol[v] + first, 0);
                if (lead) symbol[(v + lead) % vectors] = find_symbol(low[(v + lead) % vectors], bounds);
                U8 refilled = replace_equal(high[v], splat8(0), low[v], &cursor);
                high[v] |= low[v] & (U8)(high[v] == 0);
                low[v] = refilled;
            }
        if (is_summing) end_chunk(&sink.sum, joining);
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        store(coder->low + v * VECTOR_BYTES, low[v]);
        store(coder->high + v * VECTOR_BYTES, high[v]);
    }
    coder->cursor = cursor;
    return i;
}
