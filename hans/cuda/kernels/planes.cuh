// Turns a thread's 16 words into their planes, and back. The top plane comes first.
#pragma once
#include "team.cuh"

constexpr u32 RAW_BITS = 8;

// How a plane without tiers is stored: each value is field << shift | constant.
struct Packing {
    u32 bits, shift, constant;
};

// Rotates the top 16 bits of the words to the right, or all 8 of single bytes.
__device__ inline void rotate_heads(Sixteen (&planes)[MAX_TEAM_WIDTH], u32 width, u32 bits) {
    u32 stays = ONES * (255 >> bits);
#pragma unroll
    for (u32 k = 0; k < 4; k++) {
        u32 high = planes[0].fours[k], low = width > 1 ? planes[1].fours[k] : high;
        planes[0].fours[k] = (high >> bits & stays) | (low << (8 - bits) & ~stays);
        planes[1].fours[k] = (low >> bits & stays) | (high << (8 - bits) & ~stays);
    }
}

// One bit to the left, which brings a float's exponent to the top.
__device__ inline void raise_exponents(Sixteen (&planes)[MAX_TEAM_WIDTH], u32 width) {
#pragma unroll
    for (u32 k = 0; k < 4; k++) {
        u32 high = planes[0].fours[k], low = width > 1 ? planes[1].fours[k] : high;
        planes[0].fours[k] = (high << 1 & ~ONES) | (low >> 7 & ONES);
        planes[1].fours[k] = (low << 1 & ~ONES) | (high >> 7 & ONES);
    }
}

// Byte i of word j becomes byte j of word i.
__device__ inline uint4 transposed(u32 a, u32 b, u32 c, u32 d) {
    u32 ab_low = __byte_perm(a, b, 0x5140), ab_high = __byte_perm(a, b, 0x7362);
    u32 cd_low = __byte_perm(c, d, 0x5140), cd_high = __byte_perm(c, d, 0x7362);
    return {__byte_perm(ab_low, cd_low, 0x5410), __byte_perm(ab_low, cd_low, 0x7632),
            __byte_perm(ab_high, cd_high, 0x5410), __byte_perm(ab_high, cd_high, 0x7632)};
}

__device__ inline void split_planes(const uint4 *words, u32 width, Sixteen (&planes)[MAX_TEAM_WIDTH]) {
    if (width == 1) {
        planes[0] = Sixteen::of(words[0]);
    } else if (width == 2) {
#pragma unroll
        for (u32 k = 0; k < 2; k++) {
            uint4 piece = words[k];
            planes[0].fours[2 * k] = __byte_perm(piece.x, piece.y, 0x7531);
            planes[1].fours[2 * k] = __byte_perm(piece.x, piece.y, 0x6420);
            planes[0].fours[2 * k + 1] = __byte_perm(piece.z, piece.w, 0x7531);
            planes[1].fours[2 * k + 1] = __byte_perm(piece.z, piece.w, 0x6420);
        }
    } else {
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            uint4 piece = words[k], bytes = transposed(piece.x, piece.y, piece.z, piece.w);
            planes[0].fours[k] = bytes.w, planes[1].fours[k] = bytes.z;
            planes[2].fours[k] = bytes.y, planes[3].fours[k] = bytes.x;
        }
    }
}

__device__ inline void join_planes(const Sixteen (&planes)[MAX_TEAM_WIDTH], u32 width, uint4 *words) {
    const u32 *high = planes[0].fours, *low = planes[1].fours;
    if (width == 1) {
        words[0] = planes[0].piece();
    } else if (width == 2) {
#pragma unroll
        for (u32 k = 0; k < 4; k += 2) {
            words[k / 2] = {__byte_perm(low[k], high[k], 0x5140), __byte_perm(low[k], high[k], 0x7362),
                            __byte_perm(low[k + 1], high[k + 1], 0x5140), __byte_perm(low[k + 1], high[k + 1], 0x7362)};
        }
    } else {
#pragma unroll
        for (u32 k = 0; k < 4; k++) words[k] = transposed(planes[3].fours[k], planes[2].fours[k], low[k], high[k]);
    }
}
