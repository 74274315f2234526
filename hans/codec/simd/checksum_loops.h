/* CRC-32C, by itself and within other loops, on top of crc_stripes.h or crc_folds.h. */

/* For a loop that is `at` bytes into a chunk, and takes steps of `size`, which may be too few to share out. */
INLINE void sum_along(ChunkSum *sum, int at, int size) {
    if (size >= 32) sum_more(sum, size);
    else if (at % 32) sum_more(sum, 32);
}

/* A loop that makes a chunk of words sums an earlier one meanwhile; if there is none, any memory. */
INLINE int begin_chunk(ChunkSum *sum, const Joining *joining, const uint8_t *made) {
    int has_earlier = made - joining->unsummed >= CRC_CHUNK;
    *sum = (ChunkSum){has_earlier ? joining->unsummed : (const uint8_t *)crc_shift};
    return has_earlier;
}

INLINE void end_chunk(const ChunkSum *sum, Joining *joining) {
    joining->crc = ~continue_crc(~joining->crc, sum);
    joining->unsummed += CRC_CHUNK;
}

KERNEL size_t crc32c(uint32_t *state, const uint8_t *data, size_t size) {
    uint32_t crc = *state;
    size_t done = 0;
    for (; done + CRC_CHUNK <= size; done += CRC_CHUNK) {
        ChunkSum sum = {data + done};
        for (int i = 0; i < CRC_CHUNK; i += 64) {
            __builtin_prefetch(data + done + 3072 + i);
            sum_more(&sum, 64);
        }
        crc = continue_crc(crc, &sum);
    }
    for (; done + 8 <= size; done += 8) crc = crc_word(crc, load64(data + done));
    *state = crc;
    return done;
}
