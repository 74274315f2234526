// What the kernels for frames agree on.
#pragma once
#include "warp.cuh"

enum Model : u32 { STORED, WHOLE_ZSTD, PLANES, SCALED, DELTA };

// `coded` and `data` count from addresses that the launch gives, so that a list of jobs serves many times.
struct SegmentJob {
    u64 coded, data, length, size, crc;
};

// Of one team. A segment that is not for teams is left to a warp.
struct Part {
    u32 is_decoded, crc_share;
};

// By a warp, of a segment that at most 32 teams shared.
__device__ inline u32 crc_of_parts(const Part *parts, u64 count) {
    return ~xor_of_warp(lane() < count ? parts[lane()].crc_share : 0);
}
