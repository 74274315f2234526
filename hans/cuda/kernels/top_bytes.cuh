// Splits 16 bytes of elements into their top bytes, with the sign moved last, and the rest; and joins them.
#pragma once
#include "checksum.cuh"

constexpr u32 TILE = 1024;  // top bytes that pass through shared memory at a time
constexpr u32 BLOCKS_PER_SM = 8;  // so that an H100 holds the 4096 segments of a gibibyte at once

__device__ inline u32 signs_last(u32 four) { return (four << 1 & 0xFEFEFEFEu) | (four >> 7 & 0x01010101u); }
__device__ inline u32 signs_first(u32 four) { return (four >> 1 & 0x7F7F7F7Fu) | (four << 7 & 0x80808080u); }

template <int WIDTH> __device__ inline void store_top(uint4 piece, u8 *top) {
    if (WIDTH == 2) {
        *reinterpret_cast<uint2 *>(top) = {signs_last(__byte_perm(piece.x, piece.y, 0x7531)),
                                           signs_last(__byte_perm(piece.z, piece.w, 0x7531))};
    } else {
        u32 early = __byte_perm(piece.x, piece.y, 0x73), late = __byte_perm(piece.z, piece.w, 0x73);
        *reinterpret_cast<u32 *>(top) = signs_last(__byte_perm(early, late, 0x5410));
    }
}

template <int WIDTH> __device__ inline void store_rest(uint4 piece, u8 *rest) {
    if (WIDTH == 2) {
        *reinterpret_cast<uint2 *>(rest) = {__byte_perm(piece.x, piece.y, 0x6420),
                                            __byte_perm(piece.z, piece.w, 0x6420)};
    } else {
        u32 *words = reinterpret_cast<u32 *>(rest);
        words[0] = __byte_perm(piece.x, piece.y, 0x4210);
        words[1] = __byte_perm(piece.y, piece.z, 0x5421);
        words[2] = __byte_perm(piece.z, piece.w, 0x6542);
    }
}

template <int WIDTH> __device__ inline uint4 join_top(const u8 *top, const u8 *__restrict__ rest) {
    if (WIDTH == 2) {
        uint2 high = *reinterpret_cast<const uint2 *>(top), low = *reinterpret_cast<const uint2 *>(rest);
        u32 early = signs_first(high.x), late = signs_first(high.y);
        return {__byte_perm(low.x, early, 0x5140), __byte_perm(low.x, early, 0x7362),
                __byte_perm(low.y, late, 0x5140), __byte_perm(low.y, late, 0x7362)};
    }
    const u32 *words = reinterpret_cast<const u32 *>(rest);
    u32 a = words[0], b = words[1], c = words[2], high = signs_first(*reinterpret_cast<const u32 *>(top));
    return {__byte_perm(a, high, 0x4210), __byte_perm(__byte_perm(a, b, 0x543), high, 0x5210),
            __byte_perm(__byte_perm(b, c, 0x432), high, 0x6210), __byte_perm(c, high, 0x7321)};
}
