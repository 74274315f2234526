// The part of CUDA C++ that the kernels use, as the CUDA programming guide defines it.
#pragma once
#include "blocks.h"

#define __global__
#define __device__
#define __shared__ static
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)

// A GPU faults on a misaligned access, and so does UBSan.
struct alignas(8) uint2 {
    unsigned x, y;
};
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

inline bool is_faulty;  // makes arithmetic wrong, as on a broken GPU

#define __syncthreads() blocks::wait(blocks::AT_BLOCK, __LINE__)
#define __syncwarp() blocks::wait(blocks::AT_WARP, __LINE__)
#define __ballot_sync(mask, flag) (blocks::wait(blocks::AT_WARP, __LINE__, flag), blocks::votes & (mask))
#define __any_sync(mask, flag) (__ballot_sync(mask, flag) != 0)
#define __syncthreads_count(flag) (blocks::wait(blocks::AT_BLOCK, __LINE__, flag), blocks::block_votes)
#define __shfl_sync(mask, value, source) shuffled(__LINE__, value, source)
#define __shfl_xor_sync(mask, value, distance) shuffled(__LINE__, value, threadIdx.x ^ (distance))
#define __shfl_up_sync(mask, value, distance) \
    shuffled(__LINE__, value, threadIdx.x - (threadIdx.x % 32 < (distance) ? 0 : (distance)))

template <typename T> T shuffled(int line, T value, unsigned source) {
    blocks::wait(blocks::AT_WARP, line, value);
    return T(blocks::exchanged[source % 32]);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (1ull * a * b >> 32) + is_faulty; }

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned bits) { return (1ull * high << 32 | low) >> bits % 32; }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
    unsigned long long bytes = 1ull * high << 32 | low;
    unsigned picked = 0;
    for (int k = 0; k < 4; k++) picked |= (bytes >> 8 * (selector >> 4 * k & 7) & 255) << 8 * k;
    return picked;
}

template <typename T> T atomicAdd(T *sum, T addend) { return (*sum += addend) - addend; }
