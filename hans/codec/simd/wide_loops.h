/* The wide rANS coder, on tables in memory. Its order and its stopping are as the narrow one's. */
#include "wide_step.h"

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
        fetch_upcoming(&coder->upcoming, 2 * lanes);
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
        int is_summing = width > 1 && begin_chunk(&sink.sum, joining, to + i * width);
        ROLLED for (size_t end = i + chunk; i < end; i += lanes)
            UNROLL for (int v = 0; v < vectors; v++) {
                U32 entry = next_entry;
                next_entry = GATHER(table, index[(v + 1) % vectors]);
                state[v] = (state[v] >> WIDE_BITS) * (entry >> WIDE_BITS & SLOT_MASK) + (entry & SLOT_MASK);
                symbols[v % 4] = entry >> 24;
                state[v] = refill_words((I32)(state[v] >> 15) == 0, state[v], &cursor);
                store_slots(index[v], state[v], contexts, i + lanes + v * VECTOR_WORDS);
                if (v % 4 == 3) put_symbols(width, is_top, &sink, i, (v - 3) * VECTOR_WORDS, narrow_words(symbols), 1);
            }
        if (is_summing) end_chunk(&sink.sum, joining);
    }
    UNROLL for (int v = 0; v < vectors; v++) store(coder->state + v * VECTOR_WORDS, (U8)state[v]);
    coder->cursor = cursor;
    return i;
}
