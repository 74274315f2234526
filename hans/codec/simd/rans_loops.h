/* Chooses the rANS loop for a stream's coder and lanes. */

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
    if (coder->lanes != (coder->narrow ? MAX_NARROW_LANES : MAX_WIDE_LANES)) return 0;
    return BY_JOINING(decode_words_of, joining, coder, words, joining, n);
}
