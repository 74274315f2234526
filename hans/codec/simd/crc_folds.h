/* A chunk's CRC-32C by carry-less multiplication: 64 bytes are folded onto the next 64, whose CRC is then the same. */
enum { CRC_CHUNK = 1024, CRC_STRIPE = CRC_CHUNK };
#include "crc_shift.h"

typedef struct {
    const uint8_t *at;
    U8 folded;
} ChunkSum;

/* `size` is a multiple of 64. */
INLINE void sum_more(ChunkSum *sum, int size) {
    /* x^543 and x^479 modulo the polynomial, reflected: 64 bytes on from each half of a lane, less the 33 bits
     * by which a reflected product is displaced. */
    const M powers = (M)(U64){0x740eef02, 0x9e4addf8, 0x740eef02, 0x9e4addf8, 0x740eef02, 0x9e4addf8, 0x740eef02, 0x9e4addf8};
    UNROLL for (int k = 0; k < size; k += 64, sum->at += 64) {
        sum->folded = (U8)_mm512_clmulepi64_epi128((M)sum->folded, powers, 0x00) ^
                      (U8)_mm512_clmulepi64_epi128((M)sum->folded, powers, 0x11) ^ load(sum->at);
        IN_REGISTER(sum->folded); /* or the compiler may gather these after the other work */
    }
}

INLINE uint32_t continue_crc(uint32_t crc, const ChunkSum *sum) {
    uint64_t words[8], own = 0;
    store(words, sum->folded);
    THROUGH_MEMORY(words);
    UNROLL for (int k = 0; k < 8; k++) own = crc_word(own, words[k]);
    return past_stripe(crc) ^ own;
}
