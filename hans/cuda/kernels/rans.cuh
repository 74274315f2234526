// What the rANS encoder and decoder agree on. A thread holds one, two or four neighbouring lanes of a stream.
#pragma once
#include "warp.cuh"

enum Mode : u32 { RAW, PACKED, NARROW, WIDE, ZSTD };

// States are at least FLOOR, and are refilled a UNIT of bytes at a time.
template <bool IS_NARROW> struct Coder {
    static constexpr u32 BITS = IS_NARROW ? 8 : 12, SLOTS = 1 << BITS, UNIT = IS_NARROW ? 1 : 2;
    static constexpr u32 FLOOR = IS_NARROW ? 1 << 8 : 1 << 15;
};

constexpr u32 MAX_LANES_PER_THREAD = 4;

__device__ inline u32 lanes_in(u32 stream_header) {
    u32 code = stream_header >> 3 & 3;
    return code ? 16 << code : 1;
}

__device__ inline u32 lanes_per_thread(u32 lanes) { return (lanes + WARP - 1) / WARP; }

// Where byte `k` of a lane's state is stored. The narrow coder has all low bytes, and then all high ones.
__device__ inline u32 state_byte(bool is_narrow, u32 lanes, u32 which, u32 k) {
    return is_narrow ? k * lanes + which : 4 * which + k;
}
