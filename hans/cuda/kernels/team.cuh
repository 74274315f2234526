// What the kernels of level `fastest` share. A team is a block of 256 threads, each with 16 neighbouring values, which
// it handles four to a word. Helpers that take shared memory are collective: the whole team calls them.
#pragma once
#include "checksum.cuh"

constexpr u32 TEAM_WARPS = 8, TEAM = TEAM_WARPS * WARP, TEAMS_PER_SM = 4;
constexpr u32 STEP = TEAM * PIECE;  // values that a team takes at a time
constexpr u32 MAX_TEAM_WIDTH = 4;   // bytes in a word
constexpr u32 ONES = 0x01010101u;

struct Sixteen {
    u32 fours[4];

    __device__ static Sixteen of(uint4 piece) { return {{piece.x, piece.y, piece.z, piece.w}}; }
    __device__ uint4 piece() const { return {fours[0], fours[1], fours[2], fours[3]}; }
    __device__ u32 operator[](u32 i) const { return fours[i / 4] >> 8 * (i % 4) & 255; }

    // With zeros from byte `count` on.
    __device__ Sixteen first(u32 count) const {
        Sixteen kept = *this;
        if (count >= PIECE) return kept;
#pragma unroll
        for (u32 k = 0; k < 4; k++)
            if (count < 4 * k + 4) kept.fours[k] &= count > 4 * k ? (1u << 8 * (count - 4 * k)) - 1 : 0;
        return kept;
    }
};

// Of `count` values, how many there are from `position` on.
__device__ inline u32 left_of(u32 count, u32 position) { return count - smaller(count, position); }

// From any address, by aligned loads. They may reach 15 bytes before it and 31 after, so such buffers are padded.
__device__ inline Sixteen load_sixteen(const u8 *at) {
    u32 skew = u32(u64(at) % PIECE);
    const uint4 *pieces = reinterpret_cast<const uint4 *>(at - skew);
    uint4 low = pieces[0], high = pieces[skew != 0];
    u32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (u32 k = 0; k < 6; k++) words[k] = skew & 8 ? words[k + 2] : words[k];
#pragma unroll
    for (u32 k = 0; k < 5; k++) words[k] = skew & 4 ? words[k + 1] : words[k];
    Sixteen values;
#pragma unroll
    for (u32 k = 0; k < 4; k++) values.fours[k] = __funnelshift_r(words[k], words[k + 1], 8 * skew);
    return values;
}

// A piece of a caller's tensor, which has `left` bytes from there on and no padding. Missing bytes are zeros.
__device__ inline uint4 load_piece(const u8 *at, u32 left) {
    if (left >= PIECE && u64(at) % PIECE == 0) return *reinterpret_cast<const uint4 *>(at);
    uint4 piece = {0, 0, 0, 0};
#pragma unroll 1
    for (u32 i = smaller(left, PIECE); i--;) {
        piece = {piece.x << 8 | at[i], piece.y << 8 | piece.x >> 24, piece.z << 8 | piece.y >> 24,
                 piece.w << 8 | piece.z >> 24};
    }
    return piece;
}

__device__ inline void store_piece(u8 *at, u32 left, uint4 piece) {
    if (left >= PIECE && u64(at) % PIECE == 0) {
        *reinterpret_cast<uint4 *>(at) = piece;
        return;
    }
#pragma unroll 1
    for (u32 i = 0; i < smaller(left, PIECE); i++) {
        at[i] = u8(piece.x);
        piece = {piece.x >> 8 | piece.y << 24, piece.y >> 8 | piece.z << 24, piece.z >> 8 | piece.w << 24, piece.w >> 8};
    }
}

// In shared memory. The team must meet again before the next use of the same one.
struct Scan {
    u32 totals[TEAM_WARPS];

    // Sums the team's counts into `total`, and returns the sum of the earlier threads'.
    __device__ u32 before(u32 count, u32 &total) {
        u32 sum = count;
#pragma unroll
        for (u32 distance = 1; distance < WARP; distance *= 2) {
            u32 earlier = __shfl_up_sync(EVERY_LANE, sum, distance);
            sum += lane() >= distance ? earlier : 0;
        }
        if (lane() == WARP - 1) totals[warp_in_block()] = sum;
        __syncthreads();
        total = 0;
#pragma unroll
        for (u32 warp = 0; warp < TEAM_WARPS; warp++) {
            sum += warp < warp_in_block() ? totals[warp] : 0;
            total += totals[warp];
        }
        return sum - count;
    }
};

struct CrcFactors {
    u32 to_row_start[TEAM];  // moves a thread's last word back to the start of its row
    u32 onwards[WARP];       // by 2^i bytes

    __device__ constexpr CrcFactors() : to_row_start(), onwards() {
        to_row_start[0] = shift_by(X_0, -12), onwards[0] = shift_by(X_0, 1);
        u32 back = shift_by(X_0, -int(PIECE));
        for (u32 i = 1; i < TEAM; i++) to_row_start[i] = multiply(to_row_start[i - 1], back);
        for (u32 i = 1; i < WARP; i++) onwards[i] = multiply(onwards[i - 1], onwards[i - 1]);
    }
};
__device__ constexpr CrcFactors CRC_FACTORS;

// In shared memory. A team's rows have STEP bytes, and every thread adds a piece of each to its Checksum.
struct TeamChecksum {
    RowShift forwards;
    u32 sums[TEAM_WARPS];

    __device__ void prepare() { forwards.fill<STEP, TEAM_WARPS>(); }

    // For thread 0: what these rows give the CRC of `size` bytes. It is the complement of all rows' XOR.
    __device__ u32 share(const Checksum &checksum, u32 size) {
        u32 sum = xor_of_warp(multiply(checksum.at_last_word(), CRC_FACTORS.to_row_start[threadIdx.x]));
        if (!lane()) sums[warp_in_block()] = sum;
        __syncthreads();
        if (warp_in_block()) return 0;
        u32 distance = size - checksum.last_offset / STEP * STEP;
        u32 factor = distance >> lane() & 1 ? CRC_FACTORS.onwards[lane()] : X_0;
#pragma unroll 1
        for (u32 other = 1; other < WARP; other *= 2) factor = multiply(factor, __shfl_xor_sync(EVERY_LANE, factor, other));
        return multiply(xor_of_warp(lane() < TEAM_WARPS ? sums[lane()] : 0), factor);
    }
};
