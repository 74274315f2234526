/* Both rANS coders. Symbol i belongs to lane i % lanes, and lanes take input in ascending order.
 *
 * A step has a latency of some fifty cycles, so each stage runs over all of the lanes' vectors before
 * the next begins. Decoders stop where a step could read past `readable_end`.
 */

INLINE void fetch_ahead(Lookahead *ahead, size_t symbols) {
    UNROLL for (int k = 0; k < 2; k++) {
        const uint8_t *end = ahead[k].next + symbols * ahead[k].bytes_per_symbol;
        for (; ahead[k].next < end; ahead[k].next += 64) __builtin_prefetch(ahead[k].next, 0, 2);
        ahead[k].next = end;
    }
}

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
    Lookahead ahead[2] = {coder->ahead[0], coder->ahead[1]};
    U8 low[MOST], high[MOST];
    UNROLL for (int v = 0; v < vectors; v++) {
        low[v] = load(coder->low + v * VECTOR_BYTES);
        high[v] = load(coder->high + v * VECTOR_BYTES);
    }
    for (size_t i = n; i; i -= lanes) {
        fetch_ahead(ahead, lanes);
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

INLINE size_t narrow_decode_with(int lanes, Coder *coder, uint8_t *bytes, size_t n) {
    enum { MOST = MAX_NARROW_LANES / VECTOR_BYTES };
    const int vectors = lanes / VECTOR_BYTES;
    const uint8_t *bounds = coder->last_slot_before, *readable_end = coder->readable_end;
    const I8 bound8 = (I8)splat8(bounds[8] ^ 128);
    const U8 bounds4 = load_table(bounds + 4) ^ 128, bounds2 = load_table(bounds + 2) ^ 128,
             bounds1 = load_table(bounds + 1) ^ 128;
    const U8 frequencies = load_table(coder->frequency), starts = load_table(coder->start) ^ 128;
    const U8 first = splat8(coder->first);
    uint8_t *cursor = coder->cursor;
    Lookahead ahead[2] = {coder->ahead[0], coder->ahead[1]};
    U8 low[MOST], high[MOST], symbol[MOST];
    UNROLL for (int v = 0; v < vectors; v++) {
        low[v] = load(coder->low + v * VECTOR_BYTES);
        high[v] = load(coder->high + v * VECTOR_BYTES);
    }
    size_t i = 0;
    for (; i + lanes <= n && readable_end - cursor >= lanes; i += lanes) {
        fetch_ahead(ahead, lanes);
        /* A binary search, on signed bytes because only they compare in one instruction. */
        UNROLL for (int v = 0; v < vectors; v++) {
            I8 slot = (I8)(low[v] ^= 128);
            U8 found = (U8)(slot > bound8) & 8;
            found |= (U8)(slot > (I8)lookup(bounds4, found)) & 4;
            found |= (U8)(slot > (I8)lookup(bounds2, found)) & 2;
            symbol[v] = found - (U8)(slot > (I8)lookup(bounds1, found));
        }
        UNROLL for (int v = 0; v < vectors; v++) {
            store(bytes + i + v * VECTOR_BYTES, symbol[v] + first);
            multiply_add8(high[v], lookup(frequencies, symbol[v]), low[v] - lookup(starts, symbol[v]), &low[v], &high[v]);
        }
        UNROLL for (int v = 0; v < vectors; v++) {
            U8 empty = (U8)(high[v] == 0);
            high[v] |= low[v] & empty;
            low[v] = choose(empty, refill_bytes(empty, &cursor), low[v]);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) {
        store(coder->low + v * VECTOR_BYTES, low[v]);
        store(coder->high + v * VECTOR_BYTES, high[v]);
    }
    coder->cursor = cursor;
    return i;
}

KERNEL size_t narrow_encode(Coder *coder, const uint8_t *bytes, size_t n) {
    if (coder->lanes == 128) return narrow_encode_with(128, coder, bytes, n);
    if (coder->lanes == 64) return narrow_encode_with(64, coder, bytes, n);
    return coder->lanes == 32 ? narrow_encode_with(32, coder, bytes, n) : 0;
}

KERNEL size_t narrow_decode(Coder *coder, uint8_t *bytes, size_t n) {
    if (coder->lanes == 128) return narrow_decode_with(128, coder, bytes, n);
    if (coder->lanes == 64) return narrow_decode_with(64, coder, bytes, n);
    return coder->lanes == 32 ? narrow_decode_with(32, coder, bytes, n) : 0;
}

/* Makes the compiler read indexes back from memory, which is cheaper than extracting lanes. */
#define THROUGH_MEMORY(array) __asm__("" : "+m"(array))

INLINE size_t wide_encode_with(int lanes, Coder *coder, const uint8_t *bytes, const uint8_t *contexts, size_t n) {
    const int vectors = lanes / VECTOR_WORDS;
    const uint32_t *table = coder->table;
    uint8_t *cursor = coder->cursor;
    Lookahead ahead[2] = {coder->ahead[0], coder->ahead[1]};
    U32 state[MAX_WIDE_LANES / VECTOR_WORDS], entries[MAX_WIDE_LANES / VECTOR_WORDS];
    memcpy(state, coder->state, 4 * lanes);
    for (size_t i = n; i;) {
        i -= lanes;
        fetch_ahead(ahead, lanes);
        if (contexts) {
            uint16_t index[MAX_WIDE_LANES];
            UNROLL for (int k = 0; k < lanes; k += VECTOR_BYTES) {
                U8 pair[2] = {load(bytes + i + k), load(contexts + i + k)};
                from_planes(2, 0, pair);
                store_run((uint8_t *)(index + k), 2, pair);
            }
            THROUGH_MEMORY(index);
            UNROLL for (int v = vectors - 1; v >= 0; v--) entries[v] = GATHER(table, index + v * VECTOR_WORDS);
        } else {
            UNROLL for (int v = vectors - 1; v >= 0; v--) entries[v] = GATHER(table, bytes + i + v * VECTOR_WORDS);
        }
        UNROLL for (int v = vectors - 1; v >= 0; v--) {
            I32 full = (I32)state[v] > (I32)((entries[v] << (31 - WIDE_BITS)) - 1);
            spill_words(full, state[v], &cursor);
            state[v] >>= (U32)full & 16;
        }
        UNROLL for (int v = vectors - 1; v >= 0; v--) {
            U32 frequency = entries[v] & 0xffff;
            /* Six ulps too large a divisor: under any rounding, the 19-bit quotient is exact or one short. */
            F32 divisor = (F32)((U32)__builtin_convertvector((I32)frequency, F32) + 6);
            U32 quotient = (U32)__builtin_convertvector(__builtin_convertvector((I32)state[v], F32) / divisor, I32);
            U32 remainder = state[v] - quotient * frequency, reduced = remainder - frequency;
            remainder = min32(remainder, reduced);
            state[v] = ((quotient - (U32)(remainder == reduced)) << WIDE_BITS) + remainder + (entries[v] >> 16);
        }
    }
    memcpy(coder->state, state, 4 * lanes);
    coder->cursor = cursor;
    return n;
}

INLINE size_t wide_decode_with(int lanes, Coder *coder, uint8_t *bytes, const uint8_t *contexts, size_t n) {
    const int vectors = lanes / VECTOR_WORDS;
    const uint32_t *table = coder->table, slot_mask = (1 << WIDE_BITS) - 1;
    const uint8_t *readable_end = coder->readable_end;
    uint8_t *cursor = coder->cursor;
    Lookahead ahead[2] = {coder->ahead[0], coder->ahead[1]};
    U32 state[MAX_WIDE_LANES / VECTOR_WORDS], entries[MAX_WIDE_LANES / VECTOR_WORDS];
    uint32_t index[MAX_WIDE_LANES];
    memcpy(state, coder->state, 4 * lanes);
    size_t i = 0;
    for (; i + lanes <= n && readable_end - cursor >= 2 * lanes + 16; i += lanes) {
        fetch_ahead(ahead, lanes);
        UNROLL for (int v = 0; v < vectors; v++) {
            U32 slot = state[v] & slot_mask;
            if (contexts) slot |= widen_bytes(contexts + i + v * VECTOR_WORDS) << WIDE_BITS;
            store(index + v * VECTOR_WORDS, (U8)slot);
        }
        THROUGH_MEMORY(index);
        UNROLL for (int v = 0; v < vectors; v++) {
            U32 entry = GATHER(table, index + v * VECTOR_WORDS);
            state[v] = (state[v] >> WIDE_BITS) * (entry >> WIDE_BITS & slot_mask) + (entry & slot_mask);
            entries[v] = entry >> 24;
        }
        UNROLL for (int v = 0; v < vectors; v++)
            state[v] = refill_words((I32)(state[v] >> 15) == 0, state[v], &cursor);
        UNROLL for (int v = 0; v < vectors; v += 4) store(bytes + i + v * VECTOR_WORDS, narrow_words(entries + v));
    }
    memcpy(coder->state, state, 4 * lanes);
    coder->cursor = cursor;
    return i;
}

KERNEL size_t wide_encode(Coder *coder, const uint8_t *bytes, const uint8_t *contexts, size_t n) {
    if (coder->lanes == 64) return wide_encode_with(64, coder, bytes, contexts, n);
    return coder->lanes == 32 ? wide_encode_with(32, coder, bytes, contexts, n) : 0;
}

KERNEL size_t wide_decode(Coder *coder, uint8_t *bytes, const uint8_t *contexts, size_t n) {
    if (coder->lanes == 64 && !contexts) return wide_decode_with(64, coder, bytes, NULL, n);
    if (coder->lanes == 64) return wide_decode_with(64, coder, bytes, contexts, n);
    return coder->lanes == 32 ? wide_decode_with(32, coder, bytes, contexts, n) : 0;
}
