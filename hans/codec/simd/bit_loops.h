/* Packing fields of a few bits. */

#define BY_BITS(function, bits, ...)          \
    ((bits) == 1   ? function(1, __VA_ARGS__) \
     : (bits) == 2 ? function(2, __VA_ARGS__) \
     : (bits) == 3 ? function(3, __VA_ARGS__) \
     : (bits) == 4 ? function(4, __VA_ARGS__) \
     : (bits) == 5 ? function(5, __VA_ARGS__) \
     : (bits) == 6 ? function(6, __VA_ARGS__) \
                   : function(7, __VA_ARGS__))

/* 256 values are 8 rows of 32 lanes. Each lane's eight fields are joined into `bits` bytes. */
enum { ROW_BYTES = VECTOR_BYTES < 32 ? VECTOR_BYTES : 32 };
typedef uint8_t Row __attribute__((vector_size(ROW_BYTES), aligned(1), may_alias));
typedef uint16_t RowShorts __attribute__((vector_size(ROW_BYTES)));

INLINE Row row_left(Row row, int bits) { return (Row)((RowShorts)row << bits) & (uint8_t)(255 << bits); }
INLINE Row row_right(Row row, int bits) { return (Row)((RowShorts)row >> bits) & (uint8_t)(255 >> bits); }

/* As one vector where that is so wide, because a load of two stores would have to wait for them to land. */
INLINE void store_rows(uint8_t *to, Row first, Row second) {
#if VECTOR_BYTES == 64
    store(to, (U8)_mm512_inserti64x4(_mm512_castsi256_si512((__m256i)first), (__m256i)second, 1));
#else
    *(Row *)to = first, *(Row *)(to + 32) = second;
#endif
}

INLINE size_t pack_bits_of(int bits, const uint8_t *bytes, size_t n, int shift, uint8_t *packed) {
    size_t i = 0;
    ROLLED for (; i + 256 <= n; i += 256, packed += 32 * bits)
        for (int lane = 0; lane < 32; lane += ROW_BYTES) {
            Row rows[8] = {{0}};
            UNROLL for (int k = 0; k < 8; k++) {
                Row field = (Row)((RowShorts)*(Row *)(bytes + i + 32 * k + lane) >> shift) & (uint8_t)((1 << bits) - 1);
                int row = k * bits / 8, at = k * bits % 8;
                rows[row] |= at + bits > 8 ? row_left(field, at) : (Row)((RowShorts)field << at);
                if (at + bits > 8) rows[row + 1] |= row_right(field, 8 - at);
            }
            UNROLL for (int row = 0; row < bits; row++) *(Row *)(packed + 32 * row + lane) = rows[row];
        }
    return i;
}

INLINE size_t unpack_bits_of(int bits, const uint8_t *packed, size_t n, int shift, uint8_t constant, uint8_t *bytes) {
    size_t i = 0;
    ROLLED for (; i + 256 <= n; i += 256, packed += 32 * bits)
        for (int lane = 0; lane < 32; lane += ROW_BYTES) {
            Row values[8];
            UNROLL for (int k = 0; k < 8; k++) {
                int row = k * bits / 8, at = k * bits % 8;
                Row field = row_right(*(Row *)(packed + 32 * row + lane), at);
                if (at + bits > 8) field |= row_left(*(Row *)(packed + 32 * (row + 1) + lane), 8 - at);
                values[k] = (Row)((RowShorts)(field & (uint8_t)((1 << bits) - 1)) << shift) | constant;
            }
            UNROLL for (int k = 0; k < 8; k += 2) store_rows(bytes + i + 32 * k + lane, values[k], values[k + 1]);
        }
    return i;
}

KERNEL size_t pack_bits(const uint8_t *bytes, size_t n, int shift, int bits, uint8_t *packed) {
    return BY_BITS(pack_bits_of, bits, bytes, n, shift, packed);
}

KERNEL size_t unpack_bits(const uint8_t *packed, size_t n, int shift, int bits, uint8_t constant, uint8_t *bytes) {
    return BY_BITS(unpack_bits_of, bits, packed, n, shift, constant, bytes);
}
