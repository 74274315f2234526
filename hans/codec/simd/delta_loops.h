/* The loops of the delta model. */

INLINE U32 choose32(I32 mask, U32 yes, U32 no) { return (U32)choose((U8)mask, (U8)yes, (U8)no); }

INLINE U32 load_floats(const uint8_t *words, size_t i, Binning binning) {
    return (binning.width == 2 ? widen_shorts(words + 2 * i) : (U32)load(words + 4 * i)) >> binning.drop;
}

INLINE U32 bin_of(U32 word, Binning binning, U32 *raw_bits) {
    const int sign_at = 8 * binning.width - binning.drop - 1, mantissa_bits = binning.mantissa_bits;
    const uint32_t one = 1u << mantissa_bits;
    U32 magnitude = word & ((1u << sign_at) - 1);
    U32 exponent = min32(magnitude >> mantissa_bits, splat32(binning.floor));
    U32 below = min32(binning.floor - exponent, splat32(31));
    U32 steps = (magnitude + one - (exponent << mantissa_bits)) >> below;
    U32 nonzero = (U32)(magnitude != 0);
    *raw_bits = choose32(steps == 0, splat32(sign_at), below) & nonzero;
    return ((steps + 1) & nonzero) ^ (0 - (word >> sign_at));
}

KERNEL size_t split_delta(const uint8_t *words, const uint8_t *base, size_t n, const Binning *parameters,
                          uint8_t *symbols, uint8_t *raw_bits) {
    const Binning binning = *parameters;
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U32 symbol[4], bits[4], unused;
        UNROLL for (int v = 0; v < 4; v++) {
            size_t at = i + v * VECTOR_WORDS;
            U32 bin = bin_of(load_floats(words, at, binning), binning, &bits[v]);
            symbol[v] = min32(bin - bin_of(load_floats(base, at, binning), binning, &unused) + 127, splat32(255));
            bits[v] = choose32(symbol[v] == 255, splat32(8 * binning.width - binning.drop), bits[v]);
        }
        store(symbols + i, narrow_words(symbol));
        store(raw_bits + i, narrow_words(bits));
    }
    return i;
}

KERNEL size_t join_delta(const uint8_t *symbols, const uint8_t *base, size_t n, const Binning *parameters,
                         uint32_t *words, uint8_t *raw_bits) {
    const Binning binning = *parameters;
    const int sign_at = 8 * binning.width - binning.drop - 1, mantissa_bits = binning.mantissa_bits;
    const uint32_t one = 1u << mantissa_bits;
    size_t i = 0;
    ROLLED for (; i + VECTOR_BYTES <= n; i += VECTOR_BYTES) {
        U32 bits[4], unused;
        UNROLL for (int v = 0; v < 4; v++) {
            size_t at = i + v * VECTOR_WORDS;
            U32 symbol = widen_bytes(symbols + at);
            U32 bin = bin_of(load_floats(base, at, binning), binning, &unused) + symbol - 127;
            U32 negative = (U32)((I32)bin >> 31), steps = (bin ^ negative) - 1;
            /* Conversion to float finds the leading bit, exactly, as the value has 24 bits at most. */
            U32 leading = (U32)__builtin_convertvector((I32)min32(steps | 1, splat32(one)), F32) >> 23;
            U32 below = mantissa_bits + 127 - leading;
            U32 magnitude = ((steps << below) + ((binning.floor - 1 - below) << mantissa_bits)) & (U32)((I32)steps > 0);
            I32 escaped = symbol == 255;
            store(words + at, (U8)((magnitude | (negative & (1u << sign_at))) & ~(U32)escaped));
            bits[v] = choose32(escaped, splat32(sign_at + 1), choose32(steps == 0, splat32(sign_at), below));
        }
        store(raw_bits + i, narrow_words(bits));
    }
    return i;
}

/* Four fields of up to 25 bits lie within 16 bytes, so one shuffle gives each lane the bytes of its own. */
KERNEL size_t add_raw_bits(const uint32_t *partial, const uint8_t *raw_bits, size_t n, const Binning *parameters,
                           const uint8_t *raw, size_t *position, uint8_t *words) {
    typedef uint16_t Shorts __attribute__((vector_size(VECTOR_BYTES / 2)));
    const Binning binning = *parameters;
    if (8 * binning.width - binning.drop > 25) return 0;
    size_t i = 0, at = *position;
    ROLLED for (; i + VECTOR_WORDS <= n; i += VECTOR_WORDS) {
        const uint8_t *from[2] = {raw, raw};
        uint64_t starts = 0;
        UNROLL for (int half = 0; half < VECTOR_BYTES / 16; half++) {
            uint32_t counts;
            memcpy(&counts, raw_bits + i + 4 * half, 4);
            from[half] = raw + at / 8;
            starts |= (uint64_t)(uint32_t)((counts << 8 | at % 8) * 0x01010101) << 32 * half;
            at += counts * 0x01010101 >> 24;
        }
        U32 start = widen_bytes(&starts);
        U32 bits = (U32)lookup(load_halves(from[0], from[1]), (U8)((start >> 3) * 0x01010101 + 0x03020100));
        bits = bits >> (start & 7) & ~(splat32(UINT32_MAX) << widen_bytes(raw_bits + i));
        U32 whole = ((U32)load(partial + i) | bits) << binning.drop;
        Shorts shorts = __builtin_convertvector(whole, Shorts);
        if (binning.width == 2) memcpy(words + 2 * i, &shorts, sizeof shorts);
        else store(words + 4 * i, (U8)whole);
    }
    *position = at;
    return i;
}
