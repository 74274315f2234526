/* A chunk's CRC-32C by the scalar instruction. That takes three cycles, so four stripes run at once. */
enum { CRC_STRIPE = 256, CRC_CHUNK = 4 * CRC_STRIPE };
#include "crc_shift.h"

typedef struct {
    const uint8_t *at;
    uint64_t sums[4];
} ChunkSum;

/* Sums `size` more bytes of a chunk, a quarter from each stripe. */
INLINE void sum_more(ChunkSum *sum, int size) {
    UNROLL for (int k = 0; k < size / 8; k++) {
        sum->sums[k % 4] = crc_word(sum->sums[k % 4], load64(sum->at + k % 4 * CRC_STRIPE + k / 4 * 8));
        __asm__ volatile("" : "+r"(sum->sums[k % 4])); /* or the compiler may gather these after the other work */
    }
    sum->at += size / 4;
}

INLINE uint32_t continue_crc(uint32_t crc, const ChunkSum *sum) {
    UNROLL for (int k = 0; k < 4; k++) crc = past_stripe(crc) ^ sum->sums[k];
    return crc;
}
