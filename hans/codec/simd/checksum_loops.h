/* CRC-32C. The instruction takes three cycles, so four stripes run at once and are then joined. */
enum { CRC_STRIPE = 256 };

static uint32_t crc_shift[4][256]; /* each byte of a CRC, carried past one stripe of zeros */

KERNEL void build_crc_shift(void) {
    for (int byte = 0; byte < 4; byte++)
        for (uint32_t value = 0; value < 256; value++) {
            uint32_t crc = value << 8 * byte;
            for (int i = 0; i < CRC_STRIPE; i += 8) crc = crc_word(crc, 0);
            crc_shift[byte][value] = crc;
        }
}

INLINE uint32_t past_stripe(uint32_t crc) {
    return crc_shift[0][crc & 255] ^ crc_shift[1][crc >> 8 & 255] ^ crc_shift[2][crc >> 16 & 255] ^
           crc_shift[3][crc >> 24];
}

KERNEL size_t crc32c(uint32_t *state, const uint8_t *data, size_t size) {
    uint32_t crc = *state;
    size_t done = 0;
    for (; done + 4 * CRC_STRIPE <= size; done += 4 * CRC_STRIPE) {
        uint32_t stripes[4] = {0};
        for (int i = 0; i < CRC_STRIPE; i += 16) {
            __builtin_prefetch(data + done + 3072 + 4 * i);
            UNROLL for (int k = 0; k < 8; k++)
                stripes[k % 4] = crc_word(stripes[k % 4], load64(data + done + k % 4 * CRC_STRIPE + i + k / 4 * 8));
        }
        UNROLL for (int k = 0; k < 4; k++) crc = past_stripe(crc) ^ stripes[k];
    }
    for (; done + 8 <= size; done += 8) crc = crc_word(crc, load64(data + done));
    *state = crc;
    return done;
}
