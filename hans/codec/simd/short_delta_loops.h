/* The delta model for 16-bit floats, whole, in 16-bit lanes. Raw bits travel four values at a time, in a quad. */
typedef int16_t I16 __attribute__((vector_size(VECTOR_BYTES)));
enum { QUADS = VECTOR_BYTES / 4 }; /* in a step, which is two vectors of floats */

/* Gives bfloat16 its own loop, with constant shifts. With fewer mantissa bits than it, a bin could overflow its lane. */
#define BY_BINNING(function, b, ...)                                                            \
    ((b)->width != 2 || (b)->mantissa_bits + (b)->drop < 7 ? 0                                  \
     : (b)->mantissa_bits == 7 && !(b)->drop ? function((Binning){2, 7, 0, (b)->floor}, __VA_ARGS__) \
                                             : function(*(b), __VA_ARGS__))

/* Where load_run leaves a step's quad, when its two vectors are stored end to end. */
INLINE int quad_place(int quad) { return quad / 2 % 2 * (QUADS / 2) + quad / 4 * 2 + quad % 2; }

INLINE U16 choose16(I16 mask, U16 yes, U16 no) { return (U16)choose((U8)mask, (U8)yes, (U8)no); }

/* For exponents below 16. A multiply then stands in for a shift by lane, which AVX2 lacks. */
INLINE U16 two_to_the(U16 exponent) {
    static const uint8_t bits[16] = {1, 2, 4, 8, 16, 32, 64, 128};
    return (U16)lookup(load_table(bits), (U8)((exponent | exponent << 8) ^ 0x0800));
}

/* Exact up to `most` bits, and at least that many for longer values. */
INLINE U16 short_bit_length(U16 value, int most) {
    static const uint8_t lengths[16] = {0, 1, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4};
    U16 length = splat16(0);
    UNROLL for (int shift = 0; shift < 12; shift += 4)
        if (shift < most) length += (U16)lookup(load_table(lengths), (U8)min16(value >> shift, splat16(15)));
    return length;
}

INLINE U16 short_bin(U16 word, Binning binning, U16 *raw_bits) {
    U16 magnitude = (word & 0x7fff) >> binning.drop, floor = splat16(binning.floor);
    U16 exponent = min16(magnitude >> binning.mantissa_bits, floor), below = min16(floor - exponent, splat16(15));
    U16 linear = magnitude - ((exponent - 1) << binning.mantissa_bits), is_zero = (U16)(magnitude == 0);
    U16 steps = multiply_high(linear + linear, two_to_the(below ^ 15));
    *raw_bits = choose16(steps == 0, splat16(15 - binning.drop), below) & ~is_zero;
    return ((steps + 1) & ~is_zero) ^ (U16)((I16)word >> 15);
}

/* The low `count` bits, of up to 16. */
INLINE U16 low_bits_of(U16 value, U16 count) { return value & ((two_to_the(count) - 1) | (U16)(count == 16)); }

/* At most 56. */
INLINE void put_bits(Bits *bits, uint64_t value, unsigned count) {
    bits->pending |= value << bits->filled;
    memcpy(bits->next, &bits->pending, 8);
    bits->filled += count;
    bits->next += bits->filled / 8;
    bits->pending >>= bits->filled & 56;
    bits->filled &= 7;
}

INLINE void put_long_bits(Bits *bits, uint64_t value, unsigned count) {
    if (count > 56) put_bits(bits, value & 255, 8), value >>= 8, count -= 8;
    put_bits(bits, value, count);
}

/* The 64 bits from bit `at` on. */
INLINE uint64_t long_bits_at(const uint8_t *raw, size_t at) {
    return load64(raw + at / 8) >> at % 8 | (uint64_t)raw[at / 8 + 8] << 56 << (8 - at % 8);
}

INLINE size_t encode_shorts(const Binning binning, const uint8_t *words, const uint8_t *base, size_t n, uint8_t *symbols,
                            Bits *raw) {
    enum { STEPS = 4 }; /* the vectors run ahead of the scalar work, so that neither waits for the other's stores */
    Bits bits = *raw;
    size_t i = 0;
    while (i + STEPS * VECTOR_BYTES <= n) {
        uint64_t quads[STEPS][QUADS], counts[STEPS][QUADS];
        ROLLED for (int step = 0; step < STEPS; step++, i += VECTOR_BYTES) {
            U8 now[2], before[2];
            U16 symbol[2], count, unused;
            load_run(words + 2 * i, 2, now), load_run(base + 2 * i, 2, before);
            UNROLL for (int v = 0; v < 2; v++) {
                U16 bin = short_bin((U16)now[v], binning, &count);
                symbol[v] = min16(bin - short_bin((U16)before[v], binning, &unused) + 127, splat16(255));
                count = choose16(symbol[v] == 255, splat16(16 - binning.drop), count);
                U32 fields = (U32)low_bits_of((U16)now[v] >> binning.drop, count), first = (U32)count & 0xffff;
                U64 pairs = (U64)((fields & 0xffff) | fields >> 16 << first), sizes = (U64)(first + ((U32)count >> 16));
                store(quads[step] + v * QUADS / 2, (U8)((pairs & UINT32_MAX) | pairs >> 32 << (sizes & UINT32_MAX)));
                store(counts[step] + v * QUADS / 2, (U8)sum_eights((U8)count));
            }
            store(symbols + i, narrow_shorts(symbol[0], symbol[1]));
        }
        ROLLED for (int step = 0; step < STEPS; step++)
            UNROLL for (int k = 0; k < QUADS; k += 2) {
                const uint64_t *quad = &quads[step][quad_place(k)], *count = &counts[step][quad_place(k)];
                if (__builtin_expect(count[0] + count[1] <= 56, 1)) put_bits(&bits, quad[0] | quad[1] << count[0], count[0] + count[1]);
                else put_long_bits(&bits, quad[0], count[0]), put_long_bits(&bits, quad[1], count[1]);
            }
    }
    *raw = bits;
    return i;
}

/* `position` counts bits of `raw`, of which `readable` bytes may be read. */
INLINE size_t decode_shorts(const Binning binning, const uint8_t *symbols, const uint8_t *base, size_t n,
                            const uint8_t *raw, size_t readable, size_t *position, uint8_t *words) {
    enum { STEPS = 8, RUN = STEPS * VECTOR_BYTES };
    const U16 sign = splat16(0x8000 >> binning.drop), sign_at = splat16(15 - binning.drop);
    size_t i = 0, at = *position;
    for (; i + RUN <= n && at / 8 + 2 * RUN + 16 <= readable; i += RUN) {
        uint64_t quads[STEPS][QUADS];
        U16 high[STEPS][2], count[STEPS][2], unused;
        ROLLED for (int step = 0; step < STEPS; step++) {
            U8 symbol[2], before[2];
            zip8(load(symbols + i + step * VECTOR_BYTES), splat8(0), &symbol[0], &symbol[1]);
            load_run(base + 2 * (i + step * VECTOR_BYTES), 2, before);
            UNROLL for (int v = 0; v < 2; v++) {
                U16 bin = short_bin((U16)before[v], binning, &unused) + (U16)symbol[v] - 127;
                U16 negative = (U16)((I16)bin >> 15), steps = (bin ^ negative) - 1;
                U16 below = (U16)subtract_to_zero((U8)splat16(binning.mantissa_bits + 1), (U8)short_bit_length(steps, binning.mantissa_bits + 1));
                U16 magnitude = steps * two_to_the(below) + ((splat16(binning.floor - 1) - below) << binning.mantissa_bits);
                I16 escaped = (U16)symbol[v] == 255;
                high[step][v] = ((magnitude & (U16)((I16)steps > 0)) | (negative & sign)) & ~(U16)escaped;
                count[step][v] = choose16(escaped | (steps == 0), sign_at, below) - (U16)escaped;
                store(quads[step] + v * QUADS / 2, (U8)sum_eights((U8)count[step][v]));
            }
        }
        ROLLED for (int step = 0; step < STEPS; step++)
            UNROLL for (int k = 0; k < QUADS; k += 2) {
                uint64_t *quad = &quads[step][quad_place(k)], first = quad[0], size = first + quad[1];
                if (__builtin_expect(size <= 56, 1)) quad[0] = load64(raw + at / 8) >> at % 8, quad[1] = quad[0] >> first;
                else quad[0] = long_bits_at(raw, at), quad[1] = long_bits_at(raw, at + first);
                at += size;
            }
        ROLLED for (int step = 0; step < STEPS; step++) {
            U8 done[2];
            UNROLL for (int v = 0; v < 2; v++) {
                U64 quad = (U64)load(quads[step] + v * QUADS / 2);
                U64 later = quad >> sum_eights((U8)((U64)count[step][v] & UINT32_MAX));
                U32 pairs = (U32)((quad & UINT32_MAX) | later << 32);
                U16 fields = (U16)((pairs & 0xffff) | pairs >> ((U32)count[step][v] & 0xffff) << 16);
                done[v] = (U8)((high[step][v] | low_bits_of(fields, count[step][v])) << binning.drop);
            }
            store_ahead(words + 2 * (i + step * VECTOR_BYTES), 0, 2, done);
        }
    }
    *position = at;
    return i;
}

KERNEL size_t encode_short_delta(const uint8_t *words, const uint8_t *base, size_t n, const Binning *binning,
                                 uint8_t *symbols, Bits *raw) {
    return BY_BINNING(encode_shorts, binning, words, base, n, symbols, raw);
}

KERNEL size_t decode_short_delta(const uint8_t *symbols, const uint8_t *base, size_t n, const Binning *binning,
                                 const uint8_t *raw, size_t readable, size_t *position, uint8_t *words) {
    return BY_BINNING(decode_shorts, binning, symbols, base, n, raw, readable, position, words);
}
