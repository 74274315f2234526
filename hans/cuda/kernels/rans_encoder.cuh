// Codes one stream with a warp, from the last value to the first, into a slot of scratch memory.
//
// Coded words grow down from the slot's end, and escapes up from its start, so that neither count is needed first.
#pragma once
#include "rans.cuh"

// For each byte: x is the reciprocal of its frequency, and y is start << 16 | frequency. By the whole block.
__device__ inline void fill_encoding_table(uint2 *table, const u32 *spans) {
    for (u32 value = threadIdx.x; value < 256; value += THREADS) {
        u32 frequency = spans[value] & 0xFFFF;
        table[value] = {frequency ? ~0u / frequency : 0, spans[value]};
    }
}

struct RansEncoder {
    const uint2 *table;
    u8 *slot;
    u32 cursor, escapes = 0;  // positions in the slot
    u32 mode, lanes, first = 0, count = 0, states[MAX_LANES_PER_THREAD];

    // `start` is the stream's header and its table, as they will be stored.
    __device__ RansEncoder(const uint2 *entries, const u8 *start, u8 *scratch, u32 scratch_size)
        : table(entries), slot(scratch), cursor(scratch_size), mode(start[0] & 7), lanes(lanes_in(start[0])) {
        if (mode != RAW) first = start[1], count = start[2] + 1;
#pragma unroll
        for (u32 k = 0; k < MAX_LANES_PER_THREAD; k++)
            states[k] = mode == NARROW ? Coder<true>::FLOOR : Coder<false>::FLOOR;
    }

    // The values before those coded so far: a multiple of 128, unless they are the last. `values` is aligned.
    __device__ void encode(const u8 *values, u32 size) {
        if (mode == NARROW) {
            if (lanes == 128) encode_as<true, 4>(values, size);
            else if (lanes == 64) encode_as<true, 2>(values, size);
            else encode_as<true, 1>(values, size);
        } else {
            if (lanes == 64) encode_as<false, 2>(values, size);
            else encode_as<false, 1>(values, size);
        }
    }

    // Puts the states and the two sizes before the words, and the escapes in their order.
    __device__ void finish(u32 scratch_size) {
        u32 state_size = mode == NARROW ? 2 : 4, each = lanes_per_thread(lanes);
        cursor -= lanes * state_size;
#pragma unroll
        for (u32 k = 0; k < MAX_LANES_PER_THREAD; k++) {
            u32 which = lane() * each + k;
            for (u32 i = 0; i < state_size && k < each && which < lanes; i++)
                slot[cursor + state_byte(mode == NARROW, lanes, which, i)] = u8(states[k] >> 8 * i);
        }
        u32 size = scratch_size - cursor;
        prepend_varint(escapes);
        prepend_varint(size);
        __syncwarp();
        for (u32 i = lane(); i < escapes / 2; i += WARP) {
            u8 early = slot[i];
            slot[i] = slot[escapes - 1 - i];
            slot[escapes - 1 - i] = early;
        }
    }

    __device__ void prepend(const u8 *bytes, u32 size) {
        cursor -= size;
        for (u32 i = lane(); i < size; i += WARP) slot[cursor + i] = bytes[i];
    }

  private:
    __device__ void prepend_varint(u32 value) {
        u32 size = (32 - __clz(value | 1) + 6) / 7;
        cursor -= size;
        if (lane() < size) slot[cursor + lane()] = u8((value >> 7 * lane() & 127) | (lane() + 1 < size) << 7);
    }

    template <bool IS_NARROW, int EACH> __device__ void encode_as(const u8 *values, u32 size) {
        u32 end = size, ragged = lanes < WARP ? size : size % lanes;
        while (end > size - ragged) {
            u32 start = (end - 1) / lanes * lanes, earlier = smaller(end - start, EACH * lane());
            step<IS_NARROW, EACH>(values + start, end - start - earlier);
            end = start;
        }
        for (; end; end -= lanes) step<IS_NARROW, EACH>(values + end - lanes, EACH);
    }

    // One value into each lane, of which the first `active` of this thread's have one.
    template <bool IS_NARROW, int EACH> __device__ __forceinline__ void step(const u8 *values, u32 active) {
        typedef Coder<IS_NARROW> C;
        const u8 *mine = values + EACH * lane();
        u32 joined = 0, total;
        if (active) {
            joined = EACH == 4   ? *reinterpret_cast<const u32 *>(mine)
                     : EACH == 2 ? *reinterpret_cast<const u16 *>(mine)
                                 : *mine;
        }
        uint2 entries[EACH];
        bool is_full[EACH], is_escape[EACH];
#pragma unroll
        for (u32 k = 0; k < EACH; k++) {
            u32 value = joined >> 8 * k & 255;
            entries[k] = table[value];
            is_escape[k] = k < active && ((value - first) & 255) >= count;
            is_full[k] = k < active && states[k] >> (IS_NARROW ? 8 : 31 - C::BITS) >= (entries[k].y & 0xFFFF);
        }
        u32 to = C::UNIT * count_before(is_full, total);
        cursor -= C::UNIT * total;
        to += cursor;
#pragma unroll
        for (u32 k = 0; k < EACH; k++) {
            if (is_full[k]) {
                slot[to++] = u8(states[k]);
                if (!IS_NARROW) slot[to++] = u8(states[k] >> 8);
                states[k] >>= 8 * C::UNIT;
            }
            if (k >= active) continue;
            // Below 2^31, the rounded-down reciprocal is short by one at most.
            u32 frequency = entries[k].y & 0xFFFF, quotient = __umulhi(states[k], entries[k].x);
            quotient += states[k] - quotient * frequency >= frequency;
            states[k] += quotient * (C::SLOTS - frequency) + (entries[k].y >> 16);
        }
        if (any_in_warp(is_escape)) {
            u32 before = count_before(is_escape, total);
            escapes += total;
#pragma unroll
            for (u32 k = 0; k < EACH; k++)
                if (is_escape[k]) slot[escapes - 1 - before++] = u8(joined >> 8 * k);
        }
    }
};
