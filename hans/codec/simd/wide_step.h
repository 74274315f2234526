/* Takes one symbol into each state of the wide coder. */
INLINE U32 push_wide(U32 state, U32 entry) {
    U32 frequency = entry & 0xffff;
    /* Six ulps too large a divisor: under any rounding, the 19-bit quotient is exact or one short. */
    F32 divisor = (F32)((U32)__builtin_convertvector((I32)frequency, F32) + 6);
    U32 quotient = (U32)__builtin_convertvector(__builtin_convertvector((I32)state, F32) / divisor, I32);
    U32 remainder = state - quotient * frequency, reduced = remainder - frequency;
    remainder = min32(remainder, reduced);
    return ((quotient - (U32)(remainder == reduced)) << WIDE_BITS) + remainder + (entry >> 16);
}
