/* CRC-32C. The instruction takes three cycles, so four stripes run at once and are then joined. */
enum { CRC_STRIPE = 256, CRC_CHUNK = 4 * CRC_STRIPE };

static uint32_t crc_shift[4][256]; /* each byte of a CRC, carried past one stripe of zeros */

KERNEL void build_crc_shift(void) {
    for (int byte = 0; byte < 4; byte++)
        for (uint32_t value = 0; value < 256; value++) {
            uint32_t crc = value << 8 * byte;
            for (int i = 0; i < CRC_STRIPE; i += 8) crc = crc_word(crc, 0);
            crc_shift[byte][value] = crc;
        }
}

INLINE uint32_t join_stripes(uint32_t crc, const uint32_t *stripes) {
    UNROLL for (int k = 0; k < 4; k++)
        crc = crc_shift[0][crc & 255] ^ crc_shift[1][crc >> 8 & 255] ^ crc_shift[2][crc >> 16 & 255] ^
              crc_shift[3][crc >> 24] ^ stripes[k];
    return crc;
}

typedef struct {
    const uint8_t *at;
    uint32_t sums[4];
} Stripes;

/* Sums `size` more bytes of a chunk, a quarter from each stripe. */
INLINE void sum_stripes(Stripes *stripes, int size) {
    UNROLL for (int k = 0; k < size / 8; k++)
        stripes->sums[k % 4] = crc_word(stripes->sums[k % 4], load64(stripes->at + k % 4 * CRC_STRIPE + k / 4 * 8));
    stripes->at += size / 4;
}

/* A loop that makes a chunk of words sums an earlier one meanwhile; if there is none, any memory. */
INLINE int begin_chunk(Stripes *stripes, const Joining *joining, const uint8_t *made) {
    int has_earlier = made - joining->unsummed >= CRC_CHUNK;
    *stripes = (Stripes){has_earlier ? joining->unsummed : (const uint8_t *)crc_shift};
    return has_earlier;
}

INLINE void end_chunk(const Stripes *stripes, Joining *joining) {
    joining->crc = ~join_stripes(~joining->crc, stripes->sums);
    joining->unsummed += CRC_CHUNK;
}

KERNEL size_t crc32c(uint32_t *state, const uint8_t *data, size_t size) {
    uint32_t crc = *state;
    size_t done = 0;
    for (; done + CRC_CHUNK <= size; done += CRC_CHUNK) {
        Stripes stripes = {data + done};
        for (int i = 0; i < CRC_STRIPE; i += 16) {
            __builtin_prefetch(data + done + 3072 + 4 * i);
            sum_stripes(&stripes, 64);
        }
        crc = join_stripes(crc, stripes.sums);
    }
    for (; done + 8 <= size; done += 8) crc = crc_word(crc, load64(data + done));
    *state = crc;
    return done;
}
