// Moves bytes that one call of the driver's copy cannot.
#pragma once
#include "warp.cuh"

// `from` is null for zeros.
struct Run {
    u8 *to;
    const u8 *from;
    u64 size;
};

// `parts` blocks share each run. Stores are whole words, which suits the link to the host too.
extern "C" __global__ void __launch_bounds__(THREADS) copy_runs(const Run *runs, u64 parts) {
    Run run = runs[blockIdx.x / parts];
    const u8 *__restrict__ from = run.from;
    u8 *__restrict__ to = run.to;
    u64 thread = blockIdx.x % parts * THREADS + threadIdx.x;
    u64 head = smaller(run.size, (0 - u64(to)) % 4), tail = run.size - (run.size - head) % 4;
    if (thread < head) to[thread] = from ? from[thread] : 0;
    if (tail + thread < run.size) to[tail + thread] = from ? from[tail + thread] : 0;
#pragma unroll 4
    for (u64 at = head + 4 * thread; at < tail; at += 4 * parts * THREADS)
        *reinterpret_cast<u32 *>(to + at) = from ? u32(load_word(from + at, 4)) : 0;
}

// The innermost axis comes first.
struct Axis {
    long long length, stride;
};

template <typename Unit> __device__ inline void move(u8 *to, const u8 *from) {
    *reinterpret_cast<Unit *>(to) = *reinterpret_cast<const Unit *>(from);
}

// Between a strided tensor and its first `count` units in row-major order. Addresses are multiples of `unit`.
extern "C" __global__ void __launch_bounds__(THREADS)
    copy_strided(u8 *flat, u8 *strided, const Axis *axes, u64 rank, u64 unit, u64 count, u64 gather) {
    for (u64 i = u64(blockIdx.x) * THREADS + threadIdx.x; i < count; i += u64(gridDim.x) * THREADS) {
        long long index = i, offset = 0;
        for (u64 axis = 0; axis < rank; axis++) {
            offset += index % axes[axis].length * axes[axis].stride;
            index /= axes[axis].length;
        }
        u8 *to = gather ? flat + i * unit : strided + offset;
        const u8 *from = gather ? strided + offset : flat + i * unit;
        if (unit == 4) move<u32>(to, from);
        else if (unit == 2) move<u16>(to, from);
        else move<u8>(to, from);
    }
}
