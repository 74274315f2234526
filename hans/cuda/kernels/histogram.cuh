// The CPU's arithmetic on histograms, bit for bit, by a warp. Counts are in shared memory.
#pragma once
#include "warp.cuh"

constexpr u32 ONE_BIT = 1 << 16, ONE_BYTE = 8 << 16;
constexpr u32 WINDOW = 15;  // values that tiers, or the narrow coder, tell apart
constexpr u32 MIN_PLANE_SAVING = 25;  // as in hans/codec/common/_tuning.pyx

__device__ inline u32 bit_length(u32 value) { return 32 - __clz(value); }

// In units of 1/ONE_BIT; 0 for 0.
__device__ __noinline__ inline u32 log2_fixed(u32 value) {
    constexpr u32 LOG_BITS = 13;
    if (!value) return 0;
    u32 log = bit_length(value) - 1, excess = larger(log + 1, LOG_BITS) - LOG_BITS;
    u64 mantissa = u64(value >> excess) << (30 - log + excess);
#pragma unroll 1
    for (int i = 0; i < 16; i++) {
        mantissa = mantissa * mantissa >> 30;
        log = 2 * log + u32(mantissa >> 31);
        mantissa >>= mantissa >> 31;
    }
    return log;
}

__device__ inline u64 entropy(const u32 *counts, u32 total) {
    u64 cost = 0;
#pragma unroll 1
    for (u32 value = lane(); value < 256; value += WARP) cost += u64(counts[value]) * log2_fixed(counts[value]);
    return u64(total) * log2_fixed(total) - sum_of_warp(cost);
}

// The first value of the earliest window with the highest count, which goes to `held`. The total is below 2^24.
__device__ inline u32 likeliest_window(const u32 *counts, u32 &held) {
    u32 best = 0;
#pragma unroll 1
    for (u32 first = lane(); first < 256; first += WARP) {
        u32 mass = 0;
        for (u32 i = 0; i < WINDOW; i++) mass += counts[(first + i) % 256];
        best = larger(best, mass << 8 | (255 - first));
    }
    best = largest_of_warp(best);
    held = best >> 8;
    return 255 - best % 256;
}
