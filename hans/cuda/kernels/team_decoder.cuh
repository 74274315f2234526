// Decodes the segments that level `fastest` makes of dense floats: a top plane of tiers, and raw or packed ones.
//
// Teams share a segment, and never wait for each other: each finds where its part starts in the later tiers by
// counting the fields before it, which are few and in L2. A later tier is decoded on demand, a whole step at a time,
// into a ring in shared memory, so all threads have work however rare its values are. Damage can give wrong values,
// which the checksum shows, but no read outside the segment's padding.
#pragma once
#include "planes.cuh"
#include "rans.cuh"
#include "segment.cuh"
#include "tiers.cuh"

// Of values `position` to `position + 15`, half a row of a group.
__device__ inline Sixteen load_fields(const u8 *fields, u32 bits, u32 position) {
    u32 bit = position % GROUP / COLUMNS * bits, shift = bit % 8, mask = (1u << bits) - 1, in_first = 255 >> shift;
    const u8 *at = fields + (position / GROUP * bits + bit / 8) * COLUMNS + position % COLUMNS;
    Sixteen found = load_sixteen(at);
#pragma unroll
    for (u32 k = 0; k < 4; k++) found.fours[k] = found.fours[k] >> shift & ONES * (mask & in_first);
    if (mask <= in_first) return found;
    Sixteen more = load_sixteen(at + COLUMNS);
#pragma unroll
    for (u32 k = 0; k < 4; k++) found.fours[k] |= more.fours[k] << (8 - shift) & ONES * (mask & ~in_first);
    return found;
}

// 1 in each byte whose field is all ones.
__device__ inline u32 sent_on(u32 fields, u32 bits) { return (fields + ONES) >> bits & ONES; }

__device__ inline u32 count_sent(const Sixteen &fields, u32 bits) {
    u32 flags = 0;
#pragma unroll
    for (u32 k = 0; k < 4; k++) flags += sent_on(fields.fours[k], bits);
    return flags * ONES >> 24;
}

// Each byte of `indices`, which is below 8, picks one of these eight.
__device__ inline u32 pick(u32 early, u32 late, u32 indices) {
    return __byte_perm(early, late, __byte_perm(indices | indices >> 4, 0, 0x4420));
}

struct SegmentLayout {
    bool is_for_teams;
    u32 width, rotation, n;
    Packing packings[MAX_TEAM_WIDTH];
    u32 starts[MAX_TEAM_WIDTH];
    Tiers top;  // with a count of 0 if the top plane has none

    __device__ bool read(Reader &reader, u32 size) {
        u32 model_byte = reader.byte();
        top.count = 0;
        if (model_byte == STORED) {
            width = 1, rotation = 0, n = size, packings[0] = {RAW_BITS, 0, 0}, starts[0] = reader.take(size);
            return true;
        }
        u32 options = reader.byte();
        width = 1 << (model_byte >> 3 & 3), rotation = options >> 2, n = size / width;
        if ((model_byte & ~24) != PLANES || options & 3 || rotation > 7 || width > MAX_TEAM_WIDTH || size % width)
            return false;
#pragma unroll 1
        for (u32 k = 0; k < width; k++) {
            u32 header = reader.byte();
            if (header == RAW) {
                packings[k] = {RAW_BITS, 0, 0}, starts[k] = reader.take(n);
            } else if (header == PACKED) {
                u32 layout = reader.byte(), bits = layout >> 3, shift = layout & 7;
                packings[k] = {bits, shift, reader.byte()}, starts[k] = reader.take(n / 8 * bits);
                if (bits > 7 || shift + bits > 8 || (bits && n % GROUP)) return false;
            } else if (k || (header & 7) != TIERS || !top.read(reader, header, n)) {
                return false;
            }
        }
        return true;
    }
};

constexpr u32 RING_WORDS = 2 * STEP / 4;

struct TeamDecoderMemory {
    uint4 stage[MAX_TEAM_WIDTH * TEAM];  // a step's words, which leave it in the order that coalesces
    uint4 rings[MAX_TIERS - 1][2 * TEAM];
    uint4 names[MAX_TIERS];
    Scan scans[MAX_TIERS], seeks[MAX_TIERS];
    TeamChecksum checksum;
    SegmentLayout layout;
};

struct TierDecoder {
    TeamDecoderMemory &memory;
    const u8 *coded;
    // Among the values that each tier sends on: how many it has taken back, and how many are decoded.
    u32 taken[MAX_TIERS], decoded[MAX_TIERS];

    __device__ __forceinline__ void seek(u32 position) {
#pragma unroll
        for (u32 k = 0; k < MAX_TIERS; k++) {
            taken[k] = 0;
            if (position && k < memory.layout.top.count) {
                Tier tier = memory.layout.top.tiers[k];
                u32 count = 0, end = smaller(position, tier.n);
#pragma unroll 2
                for (u32 at = PIECE * threadIdx.x; at < end; at += STEP)
                    count += count_sent(load_fields(coded + tier.fields, tier.bits, at), tier.bits);
                memory.seeks[k].before(count, taken[k]);
            }
            position = decoded[k] = taken[k] / PIECE * PIECE;
        }
    }

    // This thread's values of the step that starts at `start` in tier K.
    template <u32 K> __device__ __forceinline__ Sixteen step(u32 start) {
        const Tiers &top = memory.layout.top;
        u32 bits = top.tiers[K].bits, position = start + PIECE * threadIdx.x, total;
        Sixteen fields = {};
        if (position < top.tiers[K].n) fields = load_fields(coded + top.tiers[K].fields, bits, position);
        u32 next = taken[K] + memory.scans[K].before(count_sent(fields, bits), total);
        taken[K] += total;
        bool is_last = K + 1 == top.count;
        if constexpr (K + 1 < MAX_TIERS) {
#pragma unroll 1
            for (; !is_last && decoded[K] < taken[K]; decoded[K] += STEP) {
                Sixteen later = step<K + 1>(decoded[K]);
                memory.rings[K][(decoded[K] / PIECE + threadIdx.x) % (2 * TEAM)] = later.piece();
                __syncthreads();
            }
        }
        uint4 names = memory.names[K];
#pragma unroll
        for (u32 k = 0; k < 4; k++) {
            u32 four = fields.fours[k], flags = sent_on(four, bits), indices = four & 7 * ONES;
            u32 named = pick(names.x, names.y, indices);
            if (bits == MAX_TIER_BITS) named ^= (named ^ pick(names.z, names.w, indices)) & (four >> 3 & ONES) * 255;
            u32 later = !is_last ? from_ring(K % (MAX_TIERS - 1), next) : flags ? from_rest(next) : 0;
            u32 places = flags * (ONES << 8) + 4 * ONES, mask = flags * 255;
            fields.fours[k] = pick(named, later, (places & mask) | (0x03020100 & ~mask));
            next += __popc(flags);
        }
        return fields;
    }

  private:
    __device__ u32 from_ring(u32 ring, u32 at) const {
        const u32 *words = reinterpret_cast<const u32 *>(memory.rings[ring]);
        return __funnelshift_r(words[at / 4 % RING_WORDS], words[(at / 4 + 1) % RING_WORDS], 8 * at);
    }

    __device__ u32 from_rest(u32 at) const {
        const u8 *start = coded + memory.layout.top.rest + smaller(at, memory.layout.top.rest_size);
        u32 skew = u32(u64(start) % 4);
        const u32 *words = reinterpret_cast<const u32 *>(start - skew);
        return __funnelshift_r(words[0], words[1], 8 * skew);
    }
};

__device__ inline Sixteen load_plane(const u8 *start, Packing packing, u32 position) {
    if (packing.bits == RAW_BITS) return load_sixteen(start + position);
    Sixteen values = {};
    if (packing.bits) values = load_fields(start, packing.bits, position);
#pragma unroll
    for (u32 k = 0; k < 4; k++) values.fours[k] = values.fours[k] << packing.shift | ONES * packing.constant;
    return values;
}

// `parts` teams share each job. The coded bytes are padded as `load_sixteen` needs.
extern "C" __global__ void __launch_bounds__(TEAM, TEAMS_PER_SM)
    decode_with_teams(const SegmentJob *jobs, u64 parts, const u8 *__restrict__ coded, u64 target, Part *results) {
    __shared__ TeamDecoderMemory memory;
    const SegmentLayout &layout = memory.layout;
    SegmentJob job = jobs[blockIdx.x / u32(parts)];
    u32 part = blockIdx.x % u32(parts), size = u32(job.size);
    u8 *data = reinterpret_cast<u8 *>(target + job.data);
    coded += job.coded;
    if (threadIdx.x == TEAM - 1) {  // in the warp that has no table to fill
        Reader reader{{coded, nullptr, u32(job.length), u32(job.length)}};
        memory.layout.is_for_teams = memory.layout.read(reader, size) && reader.require(reader.position == job.length);
    }
    memory.checksum.prepare();
    __syncthreads();
    u32 steps = layout.is_for_teams ? (layout.n + STEP - 1) / STEP : 0;
    u32 first = steps * part / u32(parts) * STEP, end = steps * (part + 1) / u32(parts) * STEP;
    if (first == end) {
        if (!threadIdx.x) results[blockIdx.x] = {layout.is_for_teams, 0};
        return;
    }
    u32 width = layout.width, tier = threadIdx.x / PIECE, name = threadIdx.x % PIECE;
    if (tier < layout.top.count) {
        Tier found = layout.top.tiers[tier];
        reinterpret_cast<u8 *>(memory.names)[threadIdx.x] = name + 1 < 1u << found.bits ? coded[found.names + name] : 0;
    }
    TierDecoder tiers{memory, coded};
    tiers.seek(first);
    Checksum checksum;
    for (u32 start = first; start < end; start += STEP) {
        u32 position = start + PIECE * threadIdx.x, low_bits = layout.top.count ? layout.top.low_bits : 0;
        Sixteen planes[MAX_TEAM_WIDTH] = {};
        // These loads are under way while the tiers are decoded.
        if (position < layout.n && width > 1) planes[1] = load_plane(coded + layout.starts[1], layout.packings[1], position);
        if (layout.top.count) planes[0] = tiers.step<0>(start);
        else __syncthreads();  // the stage is no longer read
        if (position < layout.n) {
            if (!layout.top.count) planes[0] = load_plane(coded + layout.starts[0], layout.packings[0], position);
            if (low_bits) {
                Sixteen low = load_fields(coded + layout.top.low_fields, low_bits, position);
#pragma unroll
                for (u32 k = 0; k < 4; k++)
                    planes[0].fours[k] = (planes[0].fours[k] & ONES * (255 >> low_bits)) << low_bits | low.fours[k];
            }
#pragma unroll
            for (u32 k = 2; k < MAX_TEAM_WIDTH; k++)
                if (k < width) planes[k] = load_plane(coded + layout.starts[k], layout.packings[k], position);
        }
        rotate_heads(planes, width, layout.rotation);
        join_planes(planes, width, memory.stage + width * threadIdx.x);
        __syncthreads();
#pragma unroll 1
        for (u32 row = 0, at = start * width; row < width && at < size; row++, at += STEP) {
            u32 offset = at + PIECE * threadIdx.x, left = left_of(size, offset);
            uint4 piece = Sixteen::of(memory.stage[row * TEAM + threadIdx.x]).first(left).piece();
            store_piece(data + offset, left, piece);
            checksum.add(memory.checksum.forwards, piece, offset);
        }
    }
    u32 share = memory.checksum.share(checksum, size);
    if (!threadIdx.x) results[blockIdx.x] = {true, share};
}

// For segments that teams wrote, and so can decode. The alarm is never cleared, so the host may look at any time.
extern "C" __global__ void __launch_bounds__(THREADS)
    check_teams(const SegmentJob *jobs, u64 count, const Part *results, u64 parts, u32 *alarm) {
    u64 index = warp_in_grid();
    if (index >= count) return;
    u32 crc = crc_of_parts(results + index * parts, parts);
    if (!lane() && (crc != jobs[index].crc || !results[index * parts].is_decoded)) *alarm = 1;
}
