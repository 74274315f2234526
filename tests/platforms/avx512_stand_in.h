/* AVX-512 for any processor: SIMDe, and the instructions that Debian's release of it lacks, lane by lane. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <simde/x86/clmul.h>
#include <string.h>

#define TARGET
#define HAS(feature) 1
#define IN_REGISTER(vector) (void)(vector)
#define __mmask16 uint16_t

typedef union {
    simde__m512i whole;
    uint8_t bytes[64];
    uint16_t shorts[32];
} Lanes;

#define EMULATED static __attribute__((noinline))

EMULATED simde__m512i compress_lanes(int width, simde__m512i others, uint64_t mask, simde__m512i source) {
    Lanes from = {source}, to = {others};
    for (int lane = 0, next = 0; lane < 64 / width; lane++)
        if (mask >> lane & 1) memcpy(to.bytes + width * next++, from.bytes + width * lane, width);
    return to.whole;
}

EMULATED simde__m512i expand_lanes(int width, simde__m512i others, uint64_t mask, simde__m512i source) {
    Lanes from = {source}, to = {others};
    for (int lane = 0, next = 0; lane < 64 / width; lane++)
        if (mask >> lane & 1) memcpy(to.bytes + width * lane, from.bytes + width * next++, width);
    return to.whole;
}

EMULATED void store_masked(void *to, uint64_t mask, simde__m512i source) {
    Lanes from = {source};
    for (int lane = 0; lane < 64; lane++)
        if (mask >> lane & 1) ((uint8_t *)to)[lane] = from.bytes[lane];
}

EMULATED simde__m512i load_masked(uint64_t mask, const void *from) {
    Lanes to;
    for (int lane = 0; lane < 64; lane++) to.bytes[lane] = mask >> lane & 1 ? ((const uint8_t *)from)[lane] : 0;
    return to.whole;
}

EMULATED simde__m512i bytes_to_words(simde__m128i source) {
    union { simde__m512i whole; uint32_t words[16]; } to;
    for (int lane = 0; lane < 16; lane++) to.words[lane] = ((const uint8_t *)&source)[lane];
    return to.whole;
}

EMULATED uint32_t equal_shorts(simde__m512i a, simde__m512i b) {
    Lanes x = {a}, y = {b};
    uint32_t mask = 0;
    for (int lane = 0; lane < 32; lane++) mask |= (uint32_t)(x.shorts[lane] == y.shorts[lane]) << lane;
    return mask;
}

EMULATED simde__m512i high_products(simde__m512i a, simde__m512i b) {
    Lanes x = {a}, y = {b};
    for (int lane = 0; lane < 32; lane++) x.shorts[lane] = (uint32_t)x.shorts[lane] * y.shorts[lane] >> 16;
    return x.whole;
}

EMULATED simde__m512i shift_pairs_left(simde__m512i high, simde__m512i low, simde__m512i counts) {
    Lanes x = {high}, y = {low}, by = {counts};
    for (int lane = 0; lane < 32; lane++) x.shorts[lane] = ((uint32_t)x.shorts[lane] << 16 | y.shorts[lane]) << by.shorts[lane] % 16 >> 16;
    return x.whole;
}

EMULATED simde__m512i bytes_to_shorts(simde__m256i source) {
    Lanes to;
    for (int lane = 0; lane < 32; lane++) to.shorts[lane] = ((const uint8_t *)&source)[lane];
    return to.whole;
}

EMULATED simde__m512 halves_to_floats(simde__m256i source) {
    union { simde__m512 whole; float floats[16]; } to;
    for (int lane = 0; lane < 16; lane++) to.floats[lane] = ((const _Float16 *)&source)[lane];
    return to.whole;
}

EMULATED float add_lanes(simde__m512 source) {
    float sum = 0;
    for (int lane = 0; lane < 16; lane++) sum += ((const float *)&source)[lane];
    return sum;
}

#define _mm512_cvtph_ps(...) halves_to_floats(__VA_ARGS__)
#define _mm512_reduce_add_ps(...) add_lanes(__VA_ARGS__)
#define _mm512_mask_compress_epi8(...) compress_lanes(1, __VA_ARGS__)
#define _mm512_mask_compress_epi16(...) compress_lanes(2, __VA_ARGS__)
#undef _mm512_mask_compress_epi32
#undef _mm512_mask_compress_epi64
#define _mm512_mask_compress_epi32(...) compress_lanes(4, __VA_ARGS__)
#define _mm512_mask_compress_epi64(...) compress_lanes(8, __VA_ARGS__)
#define _mm512_mask_expand_epi8(...) expand_lanes(1, __VA_ARGS__)
#define _mm512_mask_expand_epi16(...) expand_lanes(2, __VA_ARGS__)
#define _mm512_mask_expand_epi32(...) expand_lanes(4, __VA_ARGS__)
#define _mm512_mask_expand_epi64(...) expand_lanes(8, __VA_ARGS__)
#define _mm512_maskz_loadu_epi8(...) load_masked(__VA_ARGS__)
#define _mm512_cvtepu8_epi32(...) bytes_to_words(__VA_ARGS__)
#define _mm512_mask_storeu_epi8(...) store_masked(__VA_ARGS__)
#define _mm512_cmpeq_epi16_mask(...) equal_shorts(__VA_ARGS__)
#define _mm512_mulhi_epu16(...) high_products(__VA_ARGS__)
#define _mm512_shldv_epi16(...) shift_pairs_left(__VA_ARGS__)
#define _mm512_cvtepu8_epi16(...) bytes_to_shorts(__VA_ARGS__)
#define _bzhi_u64(word, bits) ((bits) > 63 ? (word) : (word) & ((1ULL << (bits)) - 1))
