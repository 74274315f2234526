// Chooses how level `fastest` codes a segment of floats: the CPU's samples, thresholds and ties, and so its bytes.
//
// Where the CPU would take fills, rANS, zstd, or tiers below the top plane, or might, the segment is left to it.
// A plan that need not be exact takes what is best among those with a kernel.
#pragma once
#include "histogram.cuh"
#include "planes.cuh"
#include "tiers.cuh"

// As in hans/codec/common/_tuning.pyx.
constexpr u32 FILL_SAMPLE = 128, FLOAT_FILL_SHARE = 25, GLANCE = 256, GLANCE_FLATNESS = 4, MIN_CODED = 16;
constexpr u32 TIER_SAMPLE = 1024, TIER_TOLL = 1, TIER_LOSS = 12, MIN_TIERED = 4096;
constexpr u32 REPEAT_WINDOW = 16 << 10, PLANE_REPEATS = 16;
constexpr u32 MAX_LOW_BITS = 5, PRINTS = 256;
static_assert(THREADS == FILL_SAMPLE && WARPS == MAX_TEAM_WIDTH, "a thread for each sample, and a warp for each plane");

struct TierTable {
    u32 count, low_bits, bits[MAX_TIERS];
    u8 values[WINDOW + 1];  // the commonest first; each tier names the next few
};

struct SegmentPlan {
    u32 is_left;
    Packing packings[MAX_TEAM_WIDTH];
    TierTable top;  // with a count of 0 if the top plane has no tiers
};

static_assert(sizeof(SegmentPlan) == 92, "the launch code sizes the plans");

__device__ inline u32 sample_position(u32 i, u32 n) { return u32(u64((i + 1) * 2654435769u) * n >> 32); }

// One plane of a segment's words, with the exponents raised. The top one is number 0.
struct PlaneOf {
    const u8 *words;
    u32 width, number, n;

    __device__ u32 operator[](u32 i) const {
        const u8 *top = words + i * width + width - 1;
        if (number > 1) return *(top - number);
        return (*(top - number) << 1 | *(top - (1 - number) % width) >> 7) & 255;
    }

    __device__ u32 bytes(u32 i, u32 count) const {
        u32 word = 0;
        for (u32 k = 0; k < count; k++) word |= (*this)[i + k] << 8 * k;
        return word;
    }
};

// A warp's shared memory, and what it finds out about its plane.
struct PlanePlanner {
    u32 counts[256], left[WINDOW + 1];
    u8 ranked[WINDOW + 1];
    Packing packing;
    TierTable table;
    u32 size, tiers_size, ideal_size;
    bool is_flat;

    __device__ void examine(PlaneOf plane, bool is_exact) {
        u32 n = plane.n, example = plane[0], varying = 0;
        for (u32 k = 0, at = sample_position(lane(), n - 7); k < 8; k++) varying |= plane[at + k] ^ example;
        for (u32 distance = 1; distance < WARP; distance *= 2) varying |= __shfl_xor_sync(EVERY_LANE, varying, distance);
        u32 shift = varying ? bit_length(varying & (0 - varying)) - 1 : 0, bits = bit_length(varying) - shift;
        if (!is_exact && bits && n % GROUP) bits = RAW_BITS, shift = 0;
        u32 uncoded = smaller(3 + (n + 7) / 8 * bits, n + 1);
        bool needs_no_code = uncoded < MIN_CODED || (!is_exact && plane.number);
        if (!needs_no_code && plane.width > 1) {
            count_sample(plane, GLANCE);
            u32 pairs = 0, chance = GLANCE * (GLANCE - 1);
            for (u32 value = lane(); value < 256; value += WARP) pairs += counts[value] * counts[value];
            needs_no_code = (sum_of_warp(pairs) - GLANCE) << bits <= chance + chance / GLANCE_FLATNESS;
        }
        if (!lane()) {
            packing = {bits, shift, example & ~(((1u << bits) - 1) << shift)};
            size = uncoded, is_flat = needs_no_code;
        }
        if (needs_no_code) return;
        count_sample(plane, TIER_SAMPLE);
        u32 ideal = u32(entropy(counts, TIER_SAMPLE) / TIER_SAMPLE * n / ONE_BYTE), cost = fit_tiers(is_exact);
        if (lane()) return;
        ideal_size = ideal;
        tiers_size = u32(u64(cost - TIER_TOLL * TIER_SAMPLE) * n / (64 * TIER_SAMPLE)) + table.count * GROUP / 4;
    }

  private:
    __device__ __noinline__ void count_sample(PlaneOf plane, u32 sample) {
        __syncwarp();
        for (u32 value = lane(); value < 256; value += WARP) counts[value] = 0;
        __syncwarp();
#pragma unroll 4
        for (u32 i = lane(); i < sample; i += WARP)
            atomicAdd(&counts[plane[16 * sample_position(i / 16, plane.n / 16) + i % 16]], 1u);
        __syncwarp();
    }

    // Lists the commonest of the `span` values from `first` on, and how many are left after each.
    __device__ void rank(u32 first, u32 span) {
        u32 last = ~0u, rest = TIER_SAMPLE;
#pragma unroll 1
        for (u32 place = 0; place <= WINDOW; place++) {
            u32 best = 0;
            for (u32 i = lane(); i < span; i += WARP) {
                u32 key = counts[(first + i) % 256] << 8 | i;
                best = key < last ? larger(best, key) : best;
            }
            last = largest_of_warp(best);
            if (!lane()) left[place] = rest, ranked[place] = u8(first + last);
            rest -= last >> 8;
        }
        __syncwarp();
    }

    // The least cost, in eighths of a bit, above 12 bits that give the tiers' widths, the first one's on top. So ties
    // go to the narrowest, as on the CPU. Each lane works from the last tier up, for one number of values taken.
    __device__ u32 cheapest() const {
        u32 taken = smaller(lane(), WINDOW), raw = 64 * left[taken] << 12, best = raw;
#pragma unroll 1
        for (u32 tiers = 1; tiers <= MAX_TIERS; tiers++) {
            u32 later = best;
            best = tiers < MAX_TIERS ? raw : ~0u;
#pragma unroll 1
            for (u32 bits = 1; bits <= MAX_TIER_BITS; bits++) {
                u32 after = __shfl_sync(EVERY_LANE, later, smaller(taken + (1 << bits) - 1, WINDOW));
                u32 cost = (after >> 12) + left[taken] * (8 * bits + TIER_TOLL);
                if (taken < WINDOW) best = smaller(best, cost << 12 | bits << 9 | (after & 4095) >> 3);
            }
        }
        return __shfl_sync(EVERY_LANE, best, 0);
    }

    // Low bits are left raw until the named values are most, and then for as long as that gains. Returns the cost.
    __device__ u32 fit_tiers(bool is_exact) {
        u32 best = ~0u;
#pragma unroll 1
        for (u32 low_bits = 0; low_bits <= MAX_LOW_BITS; low_bits++) {
            u32 held = TIER_SAMPLE, first = is_exact ? likeliest_window(counts, held) : 0;
            if (8 * held >= 7 * TIER_SAMPLE) rank(first, is_exact ? WINDOW : 256);
            if (!is_exact) held -= left[WINDOW];
            if (8 * held >= 7 * TIER_SAMPLE) {
                u32 choice = cheapest(), cost = (choice >> 12) + 8 * low_bits * TIER_SAMPLE;
                if (cost >= best) break;
                best = cost;
                if (!lane()) adopt(choice, low_bits);
                if (!low_bits && 64 * held >= 63 * TIER_SAMPLE) break;
            }
#pragma unroll 1
            for (u32 value = lane(); value < 256; value += WARP) {
                u32 merged = value < 128 ? counts[2 * value] + counts[2 * value + 1] : 0;
                __syncwarp();
                counts[value] = merged;
            }
            __syncwarp();
        }
        return best;
    }

    __device__ void adopt(u32 choice, u32 low_bits) {
        table.count = 0, table.low_bits = low_bits;
        for (u32 k = 0; k < MAX_TIERS; k++) table.count += (table.bits[k] = choice >> (9 - 3 * k) & 7) != 0;
        for (u32 i = 0; i <= WINDOW; i++) table.values[i] = ranked[i % WINDOW];
    }
};

// By the block. It errs towards yes, as it counts any common word, and not only one that comes three times in a row.
__device__ inline bool may_have_fill(const u8 *words, u32 n, u32 width, u32 *samples) {
    u32 word = u32(load_word(words + width * sample_position(threadIdx.x, n), width)), count = 0;
    samples[threadIdx.x] = word;
    __syncthreads();
    for (u32 i = 0; i < FILL_SAMPLE; i++) count += samples[i] == word;
    bool is_zero = width > 1 && !(word << (33 - 8 * width));
    return __syncthreads_count(count >= FILL_SAMPLE / (is_zero ? FLOAT_FILL_SHARE : 4));
}

// By the block. hans/codec/entropy/_repeats.pyx explains it.
__device__ inline bool has_repeats(PlaneOf plane, u32 coded_size, u32 *prints) {
    constexpr u32 MAX_GRAM = 32, LANES = 8, MIX = 0x9E3779B1u;
    u32 gram = smaller(larger(4u, (31 * plane.n + 8 * coded_size - 1) / (8 * coded_size)), MAX_GRAM);
    u32 window = smaller(plane.n, REPEAT_WINDOW), usable = window - MAX_GRAM - 4;
    u32 chunk = 32 * ((usable + 4 * PRINTS - 1) / (4 * PRINTS)), count = usable / chunk * LANES, hits = 0;
    for (u32 i = threadIdx.x; i < count; i += THREADS) {
        u32 least = ~0u, start = plane.n - window + i / LANES * chunk + i % LANES * 4;
        for (u32 at = start; at < start + chunk; at += 4 * LANES) {
            u32 value = 1, done = 0;
            for (; done + 4 < gram; done += 4) {
                value = (value + plane.bytes(at + done, 4)) * MIX;
                value ^= value >> 16;
            }
            value = (value + plane.bytes(at + done, gram - done)) * 0x85EBCA6Bu | 1;
            least = smaller(least, value - (value == least));
        }
        prints[i] = least;
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < PRINTS; i += THREADS) {
        bool is_hit = false;
        if (i < count) {  // the CPU's table has 512 slots, each with the last print that came to it
            u32 print = prints[i] | 1, seen = ~0u;
            for (u32 j = 0; j < i; j++) seen = ((prints[j] | 1) * MIX ^ print * MIX) >> 23 ? seen : prints[j] | 1;
            is_hit = seen == print || print != prints[i];
        }
        hits += __syncthreads_count(is_hit);
    }
    return smaller(window, 2 * window * hits / count) > window / PLANE_REPEATS;
}

// A block for each segment of the `total` bytes.
extern "C" __global__ void __launch_bounds__(THREADS)
    plan_segments(const u8 *data, u64 total, u64 segment_size, u64 word_width, u64 is_exact, SegmentPlan *plans) {
    __shared__ PlanePlanner planners[WARPS];
    __shared__ u32 samples[PRINTS];
    u64 start = blockIdx.x * segment_size;
    u32 size = u32(smaller(segment_size, total - start)), width = u32(word_width), n = size / width;
    const u8 *words = data + start;
    SegmentPlan &plan = plans[blockIdx.x];
    if (n <= MIN_TIERED || size % width || (is_exact && may_have_fill(words, n, width, samples))) {
        if (!threadIdx.x) plan.is_left = true;
        return;
    }
    if (warp_in_block() < width) planners[warp_in_block()].examine({words, width, warp_in_block(), n}, is_exact);
    __syncthreads();
    bool is_left = false, has_tiers = false;
    u32 below = 0, costliest = 0, highest = 0;
#pragma unroll 1
    for (u32 k = width; k--;) {
        const PlanePlanner &found = planners[k];
        u32 coded = found.size, other_bits = k ? below * 8 / n + 8 : 8 * (width - 1);
        has_tiers = !found.is_flat && found.tiers_size + coded / MIN_PLANE_SAVING < coded;
        if (is_exact && !found.is_flat) {
            u32 allowed = found.ideal_size + (found.ideal_size + other_bits * n / 8) / TIER_LOSS;
            is_left |= smaller(found.tiers_size, coded) > allowed || (k && has_tiers);
        }
        is_left |= !has_tiers && found.packing.bits % RAW_BITS && n % GROUP;
        if (has_tiers) coded = found.tiers_size;
        if (coded > highest) costliest = k, highest = coded;
        below += coded;
    }
    is_left = is_left || (is_exact && has_repeats({words, width, costliest, n}, highest, samples));
    if (threadIdx.x) return;
    plan.is_left = is_left;
    for (u32 k = 0; k < width; k++) plan.packings[k] = planners[k].packing;
    plan.top = has_tiers ? planners[0].table : TierTable{};
}
