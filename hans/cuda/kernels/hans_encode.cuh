// HansEncode: counts the top bytes, and codes each segment into scratch memory, whence it is placed.
// Elements and mantissa are aligned to 16 bytes, and a segment is a multiple of 64 elements.
#pragma once
#include "rans_encoder.cuh"
#include "top_bytes.cuh"

// Adds to 256 counts. Each lane has its own column of counters, and so its own bank: exponents are so alike that
// shared counters would take their increments one at a time.
extern "C" __global__ void __launch_bounds__(THREADS)
    count_top_bytes(const uint4 *__restrict__ pieces, u64 count, u64 width, u64 *counts) {
    __shared__ u32 columns[256][WARP];
    for (u32 value = warp_in_block(); value < 256; value += WARPS) columns[value][lane()] = 0;
    __syncthreads();
#pragma unroll 4
    for (u64 i = u64(blockIdx.x) * THREADS + threadIdx.x; i < count; i += u64(gridDim.x) * THREADS) {
        uint4 piece = pieces[i];
        u32 words[4] = {piece.x, piece.y, piece.z, piece.w};
#pragma unroll
        for (int k = 0; k < 4; k++) {
            atomicAdd(&columns[words[k] >> 24][lane()], 1u);
            if (width == 2) atomicAdd(&columns[words[k] >> 8 & 255][lane()], 1u);
        }
    }
    __syncthreads();
    for (u32 value = threadIdx.x; value < 256; value += THREADS) {
        u64 sum = 0;
        for (u32 k = 0; k < WARP; k++) sum += columns[value][(k + lane()) % WARP];
        if (sum) atomicAdd(&counts[value], sum);
    }
}

// Each byte's start << 16 | frequency, and the header and table of a stream. Index 1 is for the last segment.
struct Plan {
    u32 spans[256];
    u32 start_sizes[2];
    u8 starts[2][2048];
};
static_assert(sizeof(Plan) == 5128, "the launch code sizes it");

// A coded segment is the last `body` bytes of its slot, and then the first `escapes`.
struct Coded {
    u32 body, escapes;
};

// `slot_size` exceeds n by what a tile can add (3 bytes a value) and by the stream's start, states and sizes.
template <int WIDTH>
__device__ Coded encode_segment(const u8 *__restrict__ words, u32 n, u8 *__restrict__ rest, const u8 *start,
                                u32 start_size, u8 *slot, u32 slot_size, const uint2 *table,
                                const RowShift &backwards, u8 *tile) {
    constexpr u32 PER_PIECE = PIECE / WIDTH, PER_ROW = ROW / WIDTH, ROWS_IN_FLIGHT = 4;
    RansEncoder encoder(table, start, slot, slot_size);
    Checksum checksum;
    bool pays = encoder.mode != RAW;
    for (u32 end = n, first; end; end = first) {
        first = (end - 1) / TILE * TILE;
#pragma unroll 1
        for (int group = TILE - ROWS_IN_FLIGHT * PER_ROW; group >= 0; group -= ROWS_IN_FLIGHT * PER_ROW) {
            uint4 pieces[ROWS_IN_FLIGHT];
            u32 mine = first + group + lane() * PER_PIECE;
#pragma unroll
            for (u32 row = 0; row < ROWS_IN_FLIGHT; row++) {
                u32 at = mine + row * PER_ROW;
                pieces[row] = at < end ? *reinterpret_cast<const uint4 *>(words + at * WIDTH) : uint4{0, 0, 0, 0};
            }
#pragma unroll
            for (int row = ROWS_IN_FLIGHT - 1; row >= 0; row--) {
                u32 at = mine + row * PER_ROW;
                if (at >= end) continue;
                checksum.add(backwards, pieces[row], at * WIDTH);
                store_top<WIDTH>(pieces[row], tile + (at - first));
                store_rest<WIDTH>(pieces[row], rest + at * (WIDTH - 1));
            }
        }
        __syncwarp();
        if (pays) encoder.encode(tile, end - first);
        pays = pays && slot_size - encoder.cursor + encoder.escapes <= n;
        __syncwarp();
    }
    if (pays) {
        encoder.finish(slot_size);
        encoder.prepend(start, start_size);
        pays = slot_size - encoder.cursor + encoder.escapes <= n;
    }
    __syncwarp();
    u32 cursor = pays ? encoder.cursor : slot_size - n - 1;
    if (!pays) {  // the words may have changed since, so all that depends on them is made again
        checksum = Checksum();
        for (int at = (n - 1) / PER_ROW * PER_ROW + lane() * PER_PIECE; at >= 0; at -= PER_ROW) {
            if (u32(at) >= n) continue;
            uint4 piece = *reinterpret_cast<const uint4 *>(words + at * WIDTH);
            checksum.add(backwards, piece, at * WIDTH);
            store_top<WIDTH>(piece, slot + cursor + 1 + at);
            store_rest<WIDTH>(piece, rest + at * (WIDTH - 1));
        }
        if (!lane()) slot[cursor] = RAW;
    }
    u32 crc = checksum.finish(n * WIDTH);
    if (lane() < 4) slot[cursor - 4 + lane()] = u8(crc >> 8 * lane());
    return {slot_size - cursor + 4, pays ? encoder.escapes : 0};
}

template <int WIDTH>
__device__ void hans_encode(const u8 *words, u64 n, u64 segment_values, const Plan *plan, u8 *mantissa, u8 *slots,
                            u64 slot_size, Coded *results) {
    __shared__ RowShift backwards;
    __shared__ uint2 table[256];
    __shared__ uint4 tiles[WARPS][TILE / PIECE];
    backwards.fill<-int(ROW)>();
    fill_encoding_table(table, plan->spans);
    __syncthreads();
    u64 segment = warp_in_grid(), first = segment * segment_values;
    if (first >= n) return;
    u32 size = u32(smaller(segment_values, n - first)), is_last = first + size == n;
    Coded coded = encode_segment<WIDTH>(words + first * WIDTH, size, mantissa + first * (WIDTH - 1),
                                        plan->starts[is_last], plan->start_sizes[is_last],
                                        slots + segment * slot_size, u32(slot_size), table, backwards,
                                        reinterpret_cast<u8 *>(tiles[warp_in_block()]));
    if (!lane()) results[segment] = coded;
}

// A kernel for each width, as one for both would not fit its registers.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    hans_encode_2(const u8 *words, u64 n, u64 segment_values, const Plan *plan, u8 *mantissa, u8 *slots,
                  u64 slot_size, Coded *results) {
    hans_encode<2>(words, n, segment_values, plan, mantissa, slots, slot_size, results);
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    hans_encode_4(const u8 *words, u64 n, u64 segment_values, const Plan *plan, u8 *mantissa, u8 *slots,
                  u64 slot_size, Coded *results) {
    hans_encode<4>(words, n, segment_values, plan, mantissa, slots, slot_size, results);
}
