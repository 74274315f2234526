// HansDecode. Each place has been checked to lie within its buffers; nothing in a segment is trusted.
#pragma once
#include "stream_decoder.cuh"
#include "top_bytes.cuh"

// A run of bytes that starts in `fixed` and, if it does not fit, goes on in `var`.
struct Place {
    u64 fixed_start, fixed_size, var_start, var_size;
};

template <int WIDTH>
__device__ void join_tile(const u8 *tile, const u8 *__restrict__ rest, u32 first, u32 end, u8 *__restrict__ words,
                          const RowShift &forwards, Checksum &checksum) {
#pragma unroll
    for (u32 row = 0; row < TILE * WIDTH / ROW; row++) {
        u32 in_tile = (row * ROW + lane() * PIECE) / WIDTH, at = first + in_tile;
        if (at >= end) continue;
        uint4 piece = join_top<WIDTH>(tile + in_tile, rest + at * (WIDTH - 1));
        *reinterpret_cast<uint4 *>(words + at * WIDTH) = piece;
        checksum.add(forwards, piece, at * WIDTH);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_PER_SM)
    hans_decode(const u8 *mantissa, const u8 *fixed, const u8 *var, const Place *places, u64 n, u64 width,
                u64 segment_values, u8 *words, u32 *statuses) {
    __shared__ RowShift forwards;
    __shared__ DecoderMemory<1> memories[WARPS];
    __shared__ uint4 tiles[WARPS][TILE / PIECE];
    forwards.fill<ROW>();
    __syncthreads();
    u64 segment = warp_in_grid(), start = segment * segment_values;
    if (start >= n) return;
    u32 size = u32(smaller(segment_values, n - start));
    u8 *tile = reinterpret_cast<u8 *>(tiles[warp_in_block()]);
    mantissa += start * (width - 1), words += start * width;
    Place place = places[segment];
    Reader reader{{place.fixed_size ? fixed + place.fixed_start : nullptr,
                   place.var_size ? var + place.var_start : nullptr, u32(place.fixed_size),
                   u32(place.fixed_size + place.var_size)}};
    u32 expected = u32(reader.word(4));
    StreamDecoder<1> stream(memories[warp_in_block()]);
    if (stream.open(reader, size) && reader.require(reader.position == reader.bytes.size)) {
        Checksum checksum;
        for (u32 first = 0; first < size; first += TILE) {
            u32 end = smaller(first + TILE, size);
            stream.decode(tile, end - first);
            if (width == 2) join_tile<2>(tile, mantissa, first, end, words, forwards, checksum);
            else join_tile<4>(tile, mantissa, first, end, words, forwards, checksum);
            __syncwarp();
        }
        if (reader.require(stream.ended_cleanly()) && checksum.finish(size * u32(width)) != expected)
            reader.fail(WRONG_CHECKSUM);
    }
    if (!lane()) statuses[segment] = reader.status;
}
