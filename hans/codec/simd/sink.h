/* The end of both rANS decoders' loops.
 *
 * A step has a latency of some fifty cycles, which leaves the processor half idle. So the lanes' vectors
 * run staggered, and for the common layouts the same loop also joins the planes and sums the words before:
 * that work, and the waiting for memory, then come almost free.
 */

/* Where symbols go. The functions on it take a constant width: 1 stores them, 2 or 4 joins them. */
typedef struct {
    uint8_t *to;
    const uint8_t *planes[3];
    ChunkSum sum;
    U8 marker, has_marker;
    Coder *coder;
} Sink;

INLINE void put_symbols(int width, int is_top, Sink *sink, size_t i, int at, U8 symbols, int check_marker) {
    U8 escaped = (U8)(symbols == sink->marker), v[4];
    uint64_t mask = mask_bits(check_marker ? escaped & sink->has_marker : escaped);
    if (__builtin_expect(mask, 0)) {
        uint8_t bytes[VECTOR_BYTES];
        store(bytes, symbols);
        Coder *coder = sink->coder;
        for (; mask; mask &= mask - 1, coder->escapes_used++)
            if (coder->escapes_used < coder->escape_count) bytes[__builtin_ctzll(mask)] = coder->escapes[coder->escapes_used];
        symbols = load(bytes);
    }
    if (width == 1) {
        store(sink->to + i + at, symbols);
        return;
    }
    if (is_top) {
        read_ahead(sink->planes[0] + i * (width - 1), at * (width - 1), width - 1);
        words_from_top(width, symbols, sink->planes[0] + (i + at) * (width - 1), v);
    } else {
        UNROLL for (int k = 0; k < width - 1; k++) v[k] = load_ahead(sink->planes[k] + i, at);
        v[width - 1] = symbols;
        from_planes(width, 1, v);
    }
    store_ahead(sink->to + i * width, at * width, width, v);
    sum_more(&sink->sum, width * VECTOR_BYTES);
}

/* Calls `function` with the width and `is_top` as constants, if a sink can join such words. */
#define BY_JOINING(function, joining, ...)                                                                  \
    ((joining)->rotation != 1 ? 0                                                                           \
     : (joining)->width == 2  ? (joining)->is_top ? function(2, 1, __VA_ARGS__) : function(2, 0, __VA_ARGS__) \
     : (joining)->width == 4  ? (joining)->is_top ? function(4, 1, __VA_ARGS__) : function(4, 0, __VA_ARGS__) \
                              : 0)

INLINE Sink new_sink(int width, Coder *coder, uint8_t *to, const Joining *joining) {
    Sink sink = {to, .marker = splat8(coder->first + coder->count),
                 .has_marker = splat8(coder->count < 256 ? 255 : 0), .coder = coder};
    UNROLL for (int k = 0; k < width - 1; k++) sink.planes[k] = joining->planes[k];
    return sink;
}

/* Words are made in chunks, while an earlier chunk is summed. */
INLINE size_t chunk_symbols(int width, int lanes) { return width == 1 ? lanes : CRC_CHUNK / width; }
