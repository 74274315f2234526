/* Both rANS encoders. They take the last symbol first, and write downwards. */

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
    ROLLED for (size_t i = n; i; i -= lanes) {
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

INLINE U32 push_wide(U32 state, U32 entry) {
    U32 frequency = entry & 0xffff;
    /* Six ulps too large a divisor: under any rounding, the 19-bit quotient is exact or one short. */
    F32 divisor = (F32)((U32)__builtin_convertvector((I32)frequency, F32) + 6);
    U32 quotient = (U32)__builtin_convertvector(__builtin_convertvector((I32)state, F32) / divisor, I32);
    U32 remainder = state - quotient * frequency, reduced = remainder - frequency;
    remainder = min32(remainder, reduced);
    return ((quotient - (U32)(remainder == reduced)) << WIDE_BITS) + remainder + (entry >> 16);
}

INLINE U32 wide_entries(const uint32_t *table, const uint8_t *bytes, const uint8_t *contexts, size_t i) {
    if (!contexts) return GATHER(table, bytes + i);
    uint32_t index[VECTOR_WORDS];
    store(index, (U8)(widen_bytes(bytes + i) | widen_bytes(contexts + i) << 8));
    THROUGH_MEMORY(index);
    return GATHER(table, index);
}

/* Entries are fetched a whole step before they are needed. */
INLINE size_t wide_encode_with(int lanes, Coder *coder, const uint8_t *bytes, const uint8_t *contexts, size_t n) {
    const int vectors = lanes / VECTOR_WORDS;
    const uint32_t *table = coder->table;
    uint8_t *cursor = coder->cursor;
    U32 state[MAX_WIDE_LANES / VECTOR_WORDS], entries[MAX_WIDE_LANES / VECTOR_WORDS];
    if (!n) return 0;
    UNROLL for (int v = 0; v < vectors; v++) {
        state[v] = (U32)load(coder->state + v * VECTOR_WORDS);
        entries[v] = wide_entries(table, bytes, contexts, n - lanes + v * VECTOR_WORDS);
    }
    ROLLED for (size_t i = n; i; i -= lanes) {
        size_t next = i > (size_t)lanes ? i - 2 * lanes : 0;
        UNROLL for (int v = vectors - 1; v >= 0; v--) {
            I32 full = (I32)state[v] > (I32)((entries[v] << (31 - WIDE_BITS)) - 1);
            spill_words(full, state[v], &cursor);
            state[v] = push_wide(state[v] >> ((U32)full & 16), entries[v]);
            entries[v] = wide_entries(table, bytes, contexts, next + v * VECTOR_WORDS);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) store(coder->state + v * VECTOR_WORDS, (U8)state[v]);
    coder->cursor = cursor;
    return n;
}

KERNEL size_t encode_bytes(Coder *coder, const uint8_t *bytes, const uint8_t *contexts, size_t n) {
    if (coder->narrow) {
        if (coder->lanes == 128) return narrow_encode_with(128, coder, bytes, n);
        if (coder->lanes == 64) return narrow_encode_with(64, coder, bytes, n);
        return coder->lanes == 32 ? narrow_encode_with(32, coder, bytes, n) : 0;
    }
    if (coder->lanes == 64 && !contexts) return wide_encode_with(64, coder, bytes, NULL, n);
    if (coder->lanes == 64) return wide_encode_with(64, coder, bytes, contexts, n);
    return coder->lanes == 32 ? wide_encode_with(32, coder, bytes, contexts, n) : 0;
}
