/* Carries a CRC-32C past CRC_STRIPE zeros, so that it can be joined with that of the next stripe. */
static uint32_t crc_shift[4][256];

KERNEL void build_crc_shift(void) {
    for (int bit = 0; bit < 32; bit++) {
        uint32_t crc = 1u << bit, *row = crc_shift[bit / 8];
        for (int i = 0; i < CRC_STRIPE; i += 8) crc = crc_word(crc, 0);
        for (int below = 0; below < 1 << bit % 8; below++) row[1 << bit % 8 | below] = crc ^ row[below];
    }
}

INLINE uint32_t past_stripe(uint32_t crc) {
    return crc_shift[0][crc & 255] ^ crc_shift[1][crc >> 8 & 255] ^ crc_shift[2][crc >> 16 & 255] ^
           crc_shift[3][crc >> 24];
}
