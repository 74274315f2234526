// Turns HansEncode's pdf into the plan that codes every segment, so that the host need not wait for the counts.
// It follows hans/codec/hans_encode/_pdf.pyx and hans/codec/entropy/_table.pyx bit for bit, with one warp.
#pragma once
#include "hans_encode.cuh"
#include "histogram.cuh"

// Level `fast`, as in hans/codec/common/_tuning.pyx.
constexpr u32 NARROW_RARITY = 1400, WIDE_RARITY = 20000, NARROW_LOSS = 128;
constexpr u32 MIN_NARROW_64 = 8192, MIN_NARROW_128 = 24576, MIN_WIDE_32 = 1025, MIN_WIDE_64 = 32768;

struct TableMemory {
    u32 histogram[256];
    u32 counts[257], frequencies[257];  // by symbol; the last is the escape
};

struct TablePlanner {
    TableMemory &memory;
    u32 total;
    bool is_narrow;
    u32 first, count;

    // The likeliest window of bytes, less its rare ends.
    __device__ void fit_narrow() {
        u32 held, rare = total / NARROW_RARITY;
        is_narrow = true, first = likeliest_window(memory.histogram, held), count = WINDOW;
        while (count > 2 && memory.histogram[first] <= rare) first = (first + 1) % 256, count--;
        while (count > 2 && memory.histogram[(first + count - 1) % 256] <= rare) count--;
        apportion();
    }

    // Leaves the longest run of rare bytes to the escape.
    __device__ void fit_wide() {
        u32 rare = larger(total / WIDE_RARITY, 1u), run = 0, longest = 0;
        first = 0;
        for (u32 i = 0; i < 512; i++) {
            run = memory.histogram[i % 256] <= rare ? run + 1 : 0;
            if (longest < run && run < 256) longest = run, first = (i + 1) % 256;
        }
        is_narrow = false, count = 256 - longest;
        apportion();
    }

    __device__ u64 cost() const {
        u64 sum = 0, full = log2_fixed(slots());
#pragma unroll 1
        for (u32 i = lane(); i <= count; i += WARP)
            sum += memory.counts[i] * (full - log2_fixed(memory.frequencies[i]) + (i == count ? ONE_BYTE : 0));
        return sum_of_warp(sum);
    }

    __device__ u32 lanes_for(u64 n) const {
        if (is_narrow) return n >= MIN_NARROW_128 ? 128 : n >= MIN_NARROW_64 ? 64 : 32;
        return n >= MIN_WIDE_64 ? 64 : n >= MIN_WIDE_32 ? 32 : 1;
    }

    __device__ u64 coded_size(u64 n) const {
        return cost() / total * n / ONE_BYTE + 8 + count * 5 / 8 + lanes_for(n) * (is_narrow ? 3 : 6) / 2;
    }

    // By one thread, as is the next.
    __device__ void write_spans(u32 *spans) const {
        for (u32 symbol = 0, start = 0; symbol < 256; symbol++) {
            u32 frequency = memory.frequencies[smaller(symbol, count)];
            spans[(first + symbol) % 256] = start << 16 | frequency;
            start += symbol < count ? frequency : 0;
        }
    }

    // The header and the table of a stream of `n` values. Returns their size.
    __device__ u32 write_start(u8 *to, u64 n) const {
        to[0] = u8((is_narrow ? NARROW : WIDE) | bit_length(lanes_for(n) / 32) << 3), to[1] = u8(first), to[2] = u8(count - 1);
        u64 pending = 0;
        u32 size = 3, bits = 0;
        for (u32 i = 0, previous = 0; i <= count; previous = memory.frequencies[i++]) {
            u32 frequency = memory.frequencies[i], order = bit_length(previous) * 2 / 3;
            u32 code = (frequency >= previous ? 2 * (frequency - previous) : 2 * (previous - frequency) - 1) + (1 << order);
            u32 length = 2 * bit_length(code) - 1 - order;
            pending = pending << length | code;
            for (bits += length; bits >= 8; bits -= 8) to[size++] = u8(pending >> (bits - 8));
        }
        to[size] = u8(pending << (8 - bits));
        return size + (bits > 0);
    }

  private:
    static constexpr u32 NONE = ~0u;

    __device__ u32 slots() const { return is_narrow ? 256 : 4096; }
    __device__ u32 largest() const { return is_narrow ? 127 : 4095; }

    // Of two symbols, the one that gains more by another slot, or loses less by giving one up; or else the earlier.
    __device__ u32 better(u32 a, u32 b, bool is_gain) const {
        u32 early = smaller(a, b), late = larger(a, b), half = is_gain ? 1 : ~0u;
        if (late == NONE) return early;
        u64 to_late = u64(memory.counts[late]) * (2 * memory.frequencies[early] + half);
        u64 to_early = u64(memory.counts[early]) * (2 * memory.frequencies[late] + half);
        return (is_gain ? to_late > to_early : to_late < to_early) ? late : early;
    }

    __device__ __noinline__ void apportion() const {
        u32 *counts = memory.counts, *frequencies = memory.frequencies;
        u32 inside = 0, reserved = 0, rare = 0, given = 0;
        __syncwarp();
        for (u32 i = lane(); i < count; i += WARP) inside += counts[i] = memory.histogram[(first + i) % 256];
        inside = sum_of_warp(inside);
        if (lane() == count % WARP) counts[count] = total - inside;
        for (u32 i = lane(); i <= count; i += WARP)
            if (u64(counts[i]) * slots() < total) reserved += i < 256, rare += counts[i];
        reserved = sum_of_warp(reserved), rare = sum_of_warp(rare);
        u64 scale = (u64(slots() - reserved) << 32) / larger(total - rare, 1u);
        for (u32 i = lane(); i <= count; i += WARP)
            given += frequencies[i] = larger(u32(i < 256), smaller(u32((counts[i] * scale + (1u << 31)) >> 32), largest()));
        __syncwarp();
#pragma unroll 1
        for (given = sum_of_warp(given); given != slots();) {
            bool is_gain = given < slots();
            u32 best = NONE, change = is_gain ? 1 : ~0u;
            for (u32 i = lane(); i <= smaller(count, 255u); i += WARP)
                if (is_gain ? frequencies[i] < largest() : frequencies[i] > 1) best = better(best, i, is_gain);
            for (u32 distance = 1; distance < WARP; distance *= 2)
                best = better(best, __shfl_xor_sync(EVERY_LANE, best, distance), is_gain);
            __syncwarp();
            if (!lane()) frequencies[best] += change;
            given += change;
            __syncwarp();
        }
    }
};

// Counts are scaled down only if one would overflow, and none that is positive becomes zero.
__device__ inline void pdf_from_counts(const u64 *counts, int *pdf) {
    constexpr u64 MOST = 0x7FFFFFFF;
    u64 highest = 1;
    for (u32 value = lane(); value < 256; value += WARP) highest = larger(highest, counts[value]);
    u64 divisor = (largest_of_warp(highest) + MOST - 1) / MOST;
#pragma unroll 1
    for (u32 value = lane(); value < 256; value += WARP) pdf[value] = int((counts[value] + divisor - 1) / divisor);
}

// Returns its total, which is about 2^20 at most.
__device__ inline u32 histogram_from_pdf(const int *pdf, u32 *histogram) {
    u64 sum = 0;
    for (u32 value = lane(); value < 256; value += WARP) sum += histogram[signs_last(value)] = larger(pdf[value], 0);
    u32 excess = bit_length(u32(sum_of_warp(sum) >> 20)), total = 0;
    for (u32 value = lane(); value < 256; value += WARP) {
        u32 &count = histogram[signs_last(value)];
        total += count = (count + (1u << excess) - 1) >> excess;
    }
    __syncwarp();
    return sum_of_warp(total);
}

// One block. With `counts`, the pdf is made from them first.
extern "C" __global__ void __launch_bounds__(THREADS)
    plan_operator(const u64 *counts, int *pdf, u64 segment_values, u64 last_values, u64 width, Plan *plan) {
    __shared__ TableMemory memory;
    if (warp_in_block()) return;
    if (counts) pdf_from_counts(counts, pdf);
    TablePlanner table{memory, histogram_from_pdf(pdf, memory.histogram), false, 0, 0};
    bool pays = table.total;
    if (pays) {
        u64 ideal = entropy(memory.histogram, table.total), raw = segment_values + 1;
        table.fit_narrow();
        if (table.cost() > ideal + (ideal + (width - 1) * ONE_BYTE * table.total) / NARROW_LOSS) table.fit_wide();
        pays = table.coded_size(segment_values) + raw / MIN_PLANE_SAVING < raw;
    }
    if (!pays) {
        for (u32 value = lane(); value < 256; value += WARP) plan->spans[value] = 0;
        if (lane() < 2) plan->start_sizes[lane()] = 1, plan->starts[lane()][0] = RAW;
    } else if (lane() < 2) {
        plan->start_sizes[lane()] = table.write_start(plan->starts[lane()], lane() ? last_values : segment_values);
    } else if (lane() == 2) {
        table.write_spans(plan->spans);
    }
}
