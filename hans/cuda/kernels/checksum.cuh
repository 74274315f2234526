// CRC-32C by a warp, of data that passes through its registers in rows of 512 bytes.
//
// A CRC is linear: the sum of each 32-bit word times x^(bits from its start to the end), modulo the polynomial.
// Each thread sums its own four columns by Horner's rule, and moves them to the end once. As x has an
// inverse, the rows may also come last to first, which is the encoder's order.
#pragma once
#include "warp.cuh"

constexpr u32 PIECE = 16, ROW = PIECE * WARP;  // bytes for a thread, and for the warp

// Polynomials are reflected: the top bit is x^0.
constexpr u32 POLYNOMIAL = 0x82F63B78u, X_0 = 1u << 31, X_1 = 1u << 30, X_INVERSE = POLYNOMIAL << 1 | 1;

__device__ constexpr u32 multiply(u32 a, u32 b) {
    u32 product = 0;
    for (; b; b <<= 1) {
        product ^= b >> 31 ? a : 0;
        a = a >> 1 ^ (a & 1 ? POLYNOMIAL : 0);
    }
    return product;
}

__device__ constexpr u32 shift_by(u32 value, int bytes) {
    u32 square = bytes < 0 ? X_INVERSE : X_1;
    for (u32 bits = 8 * (bytes < 0 ? -bytes : bytes); bits; bits >>= 1) {
        if (bits & 1) value = multiply(value, square);
        square = multiply(square, square);
    }
    return value;
}

// Moves a sum on by one row. A table of 32 words has a bank for each, so no lookups collide.
struct RowShift {
    u32 products[7][32];

    // By the whole block, which must synchronize afterwards.
    template <int BYTES, u32 BLOCK_WARPS = WARPS> __device__ void fill() {
        constexpr u32 factor = shift_by(X_0, BYTES);
        for (u32 k = warp_in_block(); k < 7; k += BLOCK_WARPS) products[k][lane()] = multiply(lane() << 5 * k, factor);
    }

    __device__ u32 operator()(u32 sum) const {
        u32 moved = 0;
#pragma unroll
        for (int k = 0; k < 7; k++) moved ^= products[k][sum >> 5 * k & 31];
        return moved;
    }
};

struct Checksum {
    uint4 sums = {0, 0, 0, 0};
    u32 last_offset = 0;

    // This thread's piece of the next row. Bytes past the end are zeros, and pieces past it may be left out.
    __device__ void add(const RowShift &shift, uint4 piece, u32 offset) {
        sums.x = shift(sums.x) ^ piece.x ^ (offset ? 0 : ~0u);
        sums.y = shift(sums.y) ^ piece.y;
        sums.z = shift(sums.z) ^ piece.z;
        sums.w = shift(sums.w) ^ piece.w;
        last_offset = offset;
    }

    __device__ u32 at_last_word() const {
        constexpr u32 word = shift_by(X_0, 4);
        return multiply(multiply(multiply(sums.x, word) ^ sums.y, word) ^ sums.z, word) ^ sums.w;
    }

    __device__ u32 finish(u32 size) const {
        return ~xor_of_warp(shift_by(at_last_word(), int(size) - int(last_offset + 12)));
    }
};

// Of at least one byte, at any address.
__device__ inline u32 checksum_of(const RowShift &forwards, const u8 *data, u32 size) {
    Checksum checksum;
    for (u32 offset = PIECE * lane(); offset < size; offset += ROW) {
        uint4 piece;
        if (u64(data) % PIECE == 0 && offset + PIECE <= size) {
            piece = *reinterpret_cast<const uint4 *>(data + offset);
        } else {
            u32 left = size - offset;
            u64 low = load_word(data + offset, smaller(left, 8u));
            u64 high = left > 8 ? load_word(data + offset + 8, smaller(left - 8, 8u)) : 0;
            piece = {u32(low), u32(low >> 32), u32(high), u32(high >> 32)};
        }
        checksum.add(forwards, piece, offset);
    }
    return checksum.finish(size);
}
