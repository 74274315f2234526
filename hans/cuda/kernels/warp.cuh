// What all kernels share. Most helpers are collective: all 32 threads of a warp call them.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

constexpr u32 WARP = 32, EVERY_LANE = 0xFFFFFFFFu;
constexpr u32 WARPS = 4, THREADS = WARPS * WARP;  // in a block, unless it is a team

// Numbered as on the CPU. UNKNOWN_STREAM carries the stream's header, in the bits above.
enum Status : u32 { OK = 0, MALFORMED = 1, WRONG_CHECKSUM = 2, UNKNOWN_STREAM = 7, NEEDS_CPU = 255 };

__device__ inline u32 lane() { return threadIdx.x % WARP; }
__device__ inline u32 warp_in_block() { return threadIdx.x / WARP; }
__device__ inline u64 warp_in_grid() { return u64(blockIdx.x) * WARPS + warp_in_block(); }

template <typename T> __device__ inline T smaller(T a, T b) { return a < b ? a : b; }
template <typename T> __device__ inline T larger(T a, T b) { return a < b ? b : a; }

template <typename T> __device__ inline T sum_of_warp(T value) {
    for (u32 distance = 1; distance < WARP; distance *= 2) value += __shfl_xor_sync(EVERY_LANE, value, distance);
    return value;
}

template <typename T> __device__ inline T largest_of_warp(T value) {
    for (u32 distance = 1; distance < WARP; distance *= 2) value = larger(value, T(__shfl_xor_sync(EVERY_LANE, value, distance)));
    return value;
}

__device__ inline u32 xor_of_warp(u32 value) {
    for (u32 distance = 1; distance < WARP; distance *= 2) value ^= __shfl_xor_sync(EVERY_LANE, value, distance);
    return value;
}

// Counts the warp's flags into `total`, and returns how many belong to earlier threads.
template <int N> __device__ inline u32 count_before(const bool (&flags)[N], u32 &total) {
    u32 before = 0;
    total = 0;
#pragma unroll
    for (int k = 0; k < N; k++) {
        u32 votes = __ballot_sync(EVERY_LANE, flags[k]);
        before += __popc(votes & ((1u << lane()) - 1));
        total += __popc(votes);
    }
    return before;
}

template <int N> __device__ inline bool any_in_warp(const bool (&flags)[N]) {
    bool mine = false;
#pragma unroll
    for (int k = 0; k < N; k++) mine |= flags[k];
    return __any_sync(EVERY_LANE, mine);
}

__device__ inline u64 load_word(const u8 *at, u32 width) {
    u64 word = 0;
    for (u32 k = 0; k < width; k++) word |= u64(at[k]) << 8 * k;
    return word;
}

__device__ inline void store_word(u8 *at, u32 width, u64 word) {
    if (width == 2 && u64(at) % 2 == 0) {
        *reinterpret_cast<u16 *>(at) = u16(word);
    } else if (width == 4 && u64(at) % 4 == 0) {
        *reinterpret_cast<u32 *>(at) = u32(word);
    } else {
        for (u32 k = 0; k < width; k++) at[k] = u8(word >> 8 * k);
    }
}
