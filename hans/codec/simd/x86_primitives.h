/* The primitives that AVX2 and AVX-512 spell alike. */

INLINE U8 lookup(U8 table, U8 index) { return (U8)INTRINSIC(shuffle_epi8)((M)table, (M)index); }
INLINE U8 min8(U8 a, U8 b) { return (U8)INTRINSIC(min_epu8)((M)a, (M)b); }
INLINE U16 min16(U16 a, U16 b) { return (U16)INTRINSIC(min_epu16)((M)a, (M)b); }
INLINE U32 min32(U32 a, U32 b) { return (U32)INTRINSIC(min_epu32)((M)a, (M)b); }
INLINE U8 subtract_to_zero(U8 a, U8 b) { return (U8)INTRINSIC(subs_epu8)((M)a, (M)b); }
INLINE U16 multiply_high(U16 a, U16 b) { return (U16)INTRINSIC(mulhi_epu16)((M)a, (M)b); }
INLINE U64 sum_eights(U8 v) { return (U64)INTRINSIC(sad_epu8)((M)v, (M)splat8(0)); }
/* A CRC stays in 64 bits, or the compiler would widen it anew at every step. */
INLINE uint64_t crc_word(uint64_t crc, uint64_t word) { return _mm_crc32_u64(crc, word); }

INLINE void zip8(U8 even, U8 odd, U8 *a, U8 *b) {
    *a = (U8)INTRINSIC(unpacklo_epi8)((M)even, (M)odd);
    *b = (U8)INTRINSIC(unpackhi_epi8)((M)even, (M)odd);
}

INLINE void zip16(U8 even, U8 odd, U8 *a, U8 *b) {
    *a = (U8)INTRINSIC(unpacklo_epi16)((M)even, (M)odd);
    *b = (U8)INTRINSIC(unpackhi_epi16)((M)even, (M)odd);
}

INLINE void unzip_by(const uint8_t *order, U8 a, U8 b, U8 *even, U8 *odd) {
    M x = (M)lookup(a, load_table(order)), y = (M)lookup(b, load_table(order));
    *even = (U8)INTRINSIC(unpacklo_epi64)(x, y);
    *odd = (U8)INTRINSIC(unpackhi_epi64)(x, y);
}

INLINE void unzip8(U8 a, U8 b, U8 *even, U8 *odd) {
    static const uint8_t order[16] = {0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15};
    unzip_by(order, a, b, even, odd);
}

INLINE void unzip16(U8 a, U8 b, U8 *even, U8 *odd) {
    static const uint8_t order[16] = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    unzip_by(order, a, b, even, odd);
}

/* The inverse of zip8, for values below 256. */
INLINE U8 narrow_shorts(U16 a, U16 b) { return (U8)INTRINSIC(packus_epi16)((M)a, (M)b); }

/* high * frequency + offset, as two bytes. The instruction reads the frequency as signed. */
INLINE void multiply_add8(U8 high, U8 frequency, U8 offset, U8 *low_out, U8 *high_out) {
    U8 a, b, x, y;
    zip8(high, offset, &a, &b);
    zip8(frequency, splat8(1), &x, &y);
    unzip8((U8)INTRINSIC(maddubs_epi16)((M)a, (M)x), (U8)INTRINSIC(maddubs_epi16)((M)b, (M)y), low_out, high_out);
}
