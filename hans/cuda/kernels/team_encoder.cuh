// Codes a planned segment with a team, in one pass over its words, into aligned regions of a slot of scratch memory.
// A second kernel, which knows all the lengths, joins the pieces.
//
// What a tier sends on waits in a ring in shared memory, until there is enough for a whole step of the next.
#pragma once
#include "rans.cuh"
#include "segment.cuh"
#include "team_planner.cuh"

constexpr u32 MAX_PIECES = 2 * (MAX_TIERS + MAX_TEAM_WIDTH);
constexpr u32 TOP_ROOM = 2;  // bytes of a slot for each value of the top plane; its tiers' sizes are not known ahead

enum Outcome : u32 { WITHOUT_TIERS, WITH_TIERS, LEFT };  // a segment that is left is stored

struct CodedSegment {
    u32 length, size, crc, outcome;
};

// A slot starts with this. The segment is its pieces, end to end.
struct alignas(GROUP) SlotHead {
    u32 starts[MAX_PIECES], ends[MAX_PIECES];  // in the slot, and in the segment
    u32 count, written, listed;
    u8 bytes[128];  // of the headers

    __device__ void put(u32 byte) { bytes[written++] = u8(byte); }

    __device__ void put_varint(u32 value) {
        for (; value > 127; value >>= 7) put(value | 128);
        put(value);
    }

    // Lists the bytes that were put since the last piece, and then this one.
    __device__ void add(u32 start, u32 size) {
        if (written > listed) list(u32(bytes - reinterpret_cast<u8 *>(this)) + listed, written - listed);
        listed = written;
        list(start, size);
    }

    __device__ u32 length() const { return count ? ends[count - 1] : 0; }

  private:
    __device__ void list(u32 start, u32 size) { starts[count] = start, ends[count] = length() + size, count++; }
};
static_assert(sizeof(SlotHead) == 512, "the launch code sizes the slots");

struct TeamEncoderMemory {
    uint4 stage[MAX_TEAM_WIDTH * TEAM];  // a step's words, which enter it in the order that coalesces
    uint4 rings[MAX_TIERS - 1][2 * TEAM];
    uint4 fields[TEAM];
    u8 codes[MAX_TIERS][256];
    Scan scans[MAX_TIERS];
    TeamChecksum checksum;
    SegmentPlan plan;
    u32 regions[MAX_TIERS + 1], regions_end;  // in the slot: each tier's fields, and what the last sends on
    SlotHead head;
    bool is_left;
};

// A warp has two groups of a step, of which `n` values are there. Half of its lanes take four columns each.
__device__ __noinline__ inline void store_fields(uint4 *shared, uint4 mine, u32 bits, u32 n, u8 *to) {
    __syncwarp();
    shared[threadIdx.x] = mine;
    __syncwarp();
    u32 group = 2 * warp_in_block() + lane() / 8, pending = 0, filled = 0;
    if (lane() >= 16 || group * GROUP >= n) return;
    const u32 *rows = reinterpret_cast<const u32 *>(shared) + group * (GROUP / 4) + lane() % 8;
    u32 *words = reinterpret_cast<u32 *>(to + group * bits * COLUMNS) + lane() % 8;
#pragma unroll
    for (u32 row = 0; row < 8; row++) {
        u32 four = rows[row * (COLUMNS / 4)], fitting = four & ONES * (255 >> filled);
        pending |= fitting << filled;
        if (filled + bits >= 8) {
            *words = pending, words += COLUMNS / 4;
            pending = (four ^ fitting) >> (8 - filled);
        }
        filled = (filled + bits) % 8;
    }
}

__device__ inline Sixteen fields_of(Sixteen values, u32 shift, u32 bits) {
#pragma unroll
    for (u32 k = 0; k < 4; k++) values.fours[k] = values.fours[k] >> shift & ONES * ((1u << bits) - 1);
    return values;
}

struct TierEncoder {
    TeamEncoderMemory &memory;
    u8 *slot;
    // Among the values that each tier sends on: how many there are so far, and how many the next has coded.
    u32 sent[MAX_TIERS], coded[MAX_TIERS];

    // The `n` values from `start` on in tier K. After the last ones, the later tiers code all that waits.
    template <u32 K> __device__ __forceinline__ void step(Sixteen values, u32 start, u32 n, bool is_end) {
        u32 bits = memory.plan.top.bits[K], onward = (1u << bits) - 1, count = 0, total;
        Sixteen fields = {};
#pragma unroll
        for (u32 i = 0; i < PIECE; i++) fields.fours[i / 4] |= u32(memory.codes[K][values[i]]) << 8 * (i % 4);
        fields = fields.first(left_of(n, PIECE * threadIdx.x));
#pragma unroll
        for (u32 k = 0; k < 4; k++) count += __popc((fields.fours[k] + ONES) >> bits & ONES);
        store_fields(memory.fields, fields.piece(), bits, n, slot + memory.regions[K] + start / 8 * bits);
        u32 next = sent[K] + memory.scans[K].before(count, total);
        sent[K] += total;
        if (K + 1 == memory.plan.top.count) {
            u8 *rest = slot + memory.regions[K + 1];
            if (count && memory.regions[K + 1] + sent[K] <= memory.regions_end) {
#pragma unroll
                for (u32 i = 0; i < PIECE; i++)
                    if (fields[i] == onward) rest[next++] = u8(values[i]);
            }
            __syncthreads();
        } else if constexpr (K + 1 < MAX_TIERS) {
            u8 *ring = reinterpret_cast<u8 *>(memory.rings[K]);
#pragma unroll
            for (u32 i = 0; i < PIECE; i++)
                if (fields[i] == onward) ring[next++ % (2 * STEP)] = u8(values[i]);
            __syncthreads();
#pragma unroll 1
            for (bool is_due = is_end || sent[K] - coded[K] >= STEP; is_due; coded[K] += STEP) {
                u32 waiting = sent[K] - coded[K];
                is_due = is_end && waiting > STEP;
                Sixteen later = Sixteen::of(memory.rings[K][coded[K] / PIECE % (2 * TEAM) + threadIdx.x]);
                step<K + 1>(later, coded[K], smaller(waiting, STEP), is_end && !is_due);
            }
        }
    }
};

struct SegmentEncoder {
    TeamEncoderMemory &memory;
    const u8 *data;
    u8 *slot;
    u32 size, width, n;

    // The top plane's region comes last, as it is the largest.
    __device__ u32 region_of(u32 plane) const { return sizeof(SlotHead) + (width - 1 - plane) * whole_groups(n); }

    // By one thread. Returns whether the tiers' fields fit.
    __device__ bool lay_out() const {
        const TierTable &top = memory.plan.top;
        memory.regions[0] = region_of(0) + whole_groups(n) / 8 * top.low_bits;
        for (u32 k = 0; k < top.count; k++) memory.regions[k + 1] = memory.regions[k] + whole_groups(n) / 8 * top.bits[k];
        memory.regions_end = region_of(0) + TOP_ROOM * whole_groups(n);
        return memory.regions[top.count] <= memory.regions_end;
    }

    // A thread for each value. Of two equal names, the first is used.
    __device__ void fill_codes() const {
        const TierTable &top = memory.plan.top;
        u32 rank = 0;
        while (rank < WINDOW && top.values[rank] != threadIdx.x) rank++;
        for (u32 k = 0, taken = 0; k < top.count; k++) {
            u32 onward = (1u << top.bits[k]) - 1;
            memory.codes[k][threadIdx.x] = u8(rank < WINDOW ? smaller(rank - taken, onward) : onward);
            taken += onward;
        }
    }

    // Returns whether the plan held, and leaves the pieces in `memory.head`.
    __device__ __forceinline__ bool encode(Checksum &checksum) const {
        const SegmentPlan &plan = memory.plan;
        TierEncoder tiers{memory, slot, {}, {}};
        u32 strays = 0;  // bits that a packed plane's sample showed as constant, and are not
        for (u32 start = 0; start < n; start += STEP) {
            take_words(start, checksum);
            Sixteen planes[MAX_TEAM_WIDTH] = {};
            split_planes(memory.stage + width * threadIdx.x, width, planes);
            raise_exponents(planes, width);
            u32 count = smaller(n - start, STEP);
#pragma unroll
            for (u32 k = 0; k < MAX_TEAM_WIDTH; k++)
                if (k < width && (k || !plan.top.count)) strays |= store_plane(planes[k], k, start, count);
            if (!plan.top.count) {
                __syncthreads();  // the stage is no longer read
                continue;
            }
            if (u32 low_bits = plan.top.low_bits) {
                u8 *to = slot + region_of(0) + start / 8 * low_bits;
                store_fields(memory.fields, fields_of(planes[0], 0, low_bits).piece(), low_bits, count, to);
                planes[0] = fields_of(planes[0], low_bits, 8 - low_bits);
            }
            tiers.step<0>(planes[0], start, count, start + STEP >= n);
        }
        if (!threadIdx.x) strays |= !list_pieces({tiers.sent[0], tiers.sent[1], tiers.sent[2], tiers.sent[3]});
        return !__syncthreads_count(strays != 0);
    }

    // The words may have changed since they were coded, so the checksum is taken again.
    __device__ void store(Checksum &checksum) const {
        checksum = Checksum();
#pragma unroll 2
        for (u32 row = 0; row < size; row += STEP) {
            u32 offset = row + PIECE * threadIdx.x;
            uint4 piece = load_piece(data + offset, left_of(size, offset));
            checksum.add(memory.checksum.forwards, piece, offset);
            if (offset < size) *reinterpret_cast<uint4 *>(slot + sizeof(SlotHead) + offset) = piece;
        }
        if (threadIdx.x) return;
        SlotHead &head = memory.head;
        head.count = head.written = head.listed = 0;
        head.put(STORED);
        head.add(sizeof(SlotHead), size);
    }

  private:
    // All loads are issued before the first is used.
    __device__ __forceinline__ void take_words(u32 start, Checksum &checksum) const {
        uint4 pieces[MAX_TEAM_WIDTH] = {};
        u32 first = start * width + PIECE * threadIdx.x;
#pragma unroll
        for (u32 row = 0; row < MAX_TEAM_WIDTH; row++)
            if (row < width) pieces[row] = load_piece(data + first + row * STEP, left_of(size, first + row * STEP));
#pragma unroll
        for (u32 row = 0; row < MAX_TEAM_WIDTH; row++) {
            if (row >= width) break;
            memory.stage[row * TEAM + threadIdx.x] = pieces[row];
            if (start * width + row * STEP < size) checksum.add(memory.checksum.forwards, pieces[row], first + row * STEP);
        }
        __syncthreads();
    }

    // Returns any stray bits.
    __device__ __forceinline__ u32 store_plane(Sixteen values, u32 plane, u32 start, u32 count) const {
        Packing packing = memory.plan.packings[plane];
        u8 *region = slot + region_of(plane);
        u32 left = left_of(count, PIECE * threadIdx.x), varying = ((1u << packing.bits) - 1) << packing.shift;
        if (packing.bits == RAW_BITS) {
            if (left) reinterpret_cast<uint4 *>(region + start)[threadIdx.x] = values.piece();
            return 0;
        }
        if (packing.bits) {
            uint4 fields = fields_of(values, packing.shift, packing.bits).piece();
            store_fields(memory.fields, fields, packing.bits, count, region + start / 8 * packing.bits);
        }
#pragma unroll
        for (u32 k = 0; k < 4; k++) values.fours[k] = (values.fours[k] & ~(ONES * varying)) ^ ONES * packing.constant;
        values = values.first(left);
        return values.fours[0] | values.fours[1] | values.fours[2] | values.fours[3];
    }

    // By one thread. Returns whether the tiers beat a raw plane, and the segment a stored one.
    __device__ __forceinline__ bool list_pieces(uint4 counts) const {
        const TierTable &top = memory.plan.top;
        SlotHead &head = memory.head;
        head.count = head.written = head.listed = 0;
        head.put(PLANES | (bit_length(width) - 1) << 3), head.put(1 << 2);  // rotated by one
        if (top.count) {
            head.put(TIERS | top.low_bits << 3 | (top.count - 1) << 6);
            u32 values = n, named = 0;
#pragma unroll 1
            for (u32 k = 0; k < top.count; k++) {
                head.put(top.bits[k]);
                for (u32 i = 1; i < 1u << top.bits[k]; i++) head.put(top.values[smaller(named++, WINDOW)]);
                head.put_varint(counts.x);
                u32 bits = top.bits[k] + (k ? 0 : top.low_bits);
                head.add(k ? memory.regions[k] : region_of(0), whole_groups(values) / 8 * bits);
                values = counts.x, counts = {counts.y, counts.z, counts.w, 0};
            }
            head.add(memory.regions[top.count], values);
            if (head.length() - 2 > n || memory.regions[top.count] + values > memory.regions_end) return false;
        }
#pragma unroll 1
        for (u32 k = top.count != 0; k < width; k++) {
            Packing packing = memory.plan.packings[k];
            head.put(packing.bits == RAW_BITS ? RAW : PACKED);
            if (packing.bits < RAW_BITS) head.put(packing.shift | packing.bits << 3), head.put(packing.constant);
            head.add(region_of(k), packing.bits == RAW_BITS ? n : n / 8 * packing.bits);
        }
        return head.length() <= size;
    }
};

// A team for each segment, from number `first` on. A slot has its head, a region for each plane, and padding.
extern "C" __global__ void __launch_bounds__(TEAM, TEAMS_PER_SM)
    encode_with_teams(const u8 *data, u64 total, u64 segment_size, u64 width, const SegmentPlan *plans, u64 first,
                      u8 *slots, u64 slot_size, CodedSegment *results) {
    __shared__ TeamEncoderMemory memory;
    u64 index = first + blockIdx.x, start = index * segment_size;
    u32 size = u32(smaller(segment_size, total - start));
    SegmentEncoder encoder{memory, data + start, slots + blockIdx.x * slot_size, size, u32(width), size / u32(width)};
    if (threadIdx.x == TEAM - 1) {  // in the warp that has no table to fill
        memory.plan = plans[index];
        memory.is_left = memory.plan.is_left || !encoder.lay_out();
    }
    memory.checksum.prepare();
    __syncthreads();
    Checksum checksum;
    if (!memory.is_left) encoder.fill_codes();
    bool is_left = memory.is_left || !encoder.encode(checksum);
    if (is_left) encoder.store(checksum);
    u32 crc = ~memory.checksum.share(checksum, size);
    if (threadIdx.x < sizeof(SlotHead) / PIECE)
        reinterpret_cast<uint4 *>(encoder.slot)[threadIdx.x] = reinterpret_cast<uint4 *>(&memory.head)[threadIdx.x];
    if (!threadIdx.x)
        results[index] = {memory.head.length(), size, crc, is_left ? LEFT : memory.plan.top.count ? WITH_TIERS : WITHOUT_TIERS};
}

// Puts the segments from number `first` on after all earlier ones: in `room` bytes of `near`, and the rest in `far`.
// Either may be in the host, so stores are whole pieces. All three are multiples of 16. `parts` teams share a segment.
// The jobs, which earlier launches have listed up to `first`, are those that decode the result.
extern "C" __global__ void __launch_bounds__(TEAM)
    join_segments(const u8 *slots, u64 slot_size, const CodedSegment *results, u64 first, u64 parts, u8 *near, u64 room,
                  u8 *far, SegmentJob *jobs) {
    __shared__ u64 sums[TEAM_WARPS];
    __shared__ u32 starts[MAX_PIECES], ends[MAX_PIECES];
    u64 number = blockIdx.x / u32(parts), sum = 0;
    u64 begin = first ? jobs[first - 1].coded + jobs[first - 1].length : 0;
    const u8 *slot = slots + number * slot_size;
    const SlotHead &head = *reinterpret_cast<const SlotHead *>(slot);
    if (threadIdx.x < MAX_PIECES) starts[threadIdx.x] = head.starts[threadIdx.x], ends[threadIdx.x] = head.ends[threadIdx.x];
    for (u64 i = threadIdx.x; i < number; i += TEAM) sum += results[first + i].length;
    sum = sum_of_warp(sum);
    if (!lane()) sums[warp_in_block()] = sum;
    __syncthreads();
    for (u32 warp = 0; warp < TEAM_WARPS; warp++) begin += sums[warp];
    CodedSegment coded = results[first + number];
    if (!threadIdx.x && blockIdx.x % u32(parts) == 0)
        jobs[first + number] = {begin, (first + number) * results[0].size, coded.length, coded.size, coded.crc};
    u32 length = coded.length, skew = u32(begin % PIECE), piece = 0;
    for (u32 at = (blockIdx.x % u32(parts) * TEAM + threadIdx.x) * PIECE; at < skew + length; at += u32(parts) * STEP) {
        u64 position = begin - skew + at;
        u8 *to = position < room ? near + position : far + (position - room);
        u32 from = left_of(at, skew), end = smaller(at + PIECE - skew, length);
        while (ends[piece] <= from) piece++;
        if (end - from == PIECE && end <= ends[piece]) {
            *reinterpret_cast<uint4 *>(to) = load_sixteen(slot + starts[piece] + (from - (piece ? ends[piece - 1] : 0))).piece();
            continue;
        }
#pragma unroll 1
        for (; from < end; from++) {
            while (ends[piece] <= from) piece++;
            to[from + skew - at] = slot[starts[piece] + (from - (piece ? ends[piece - 1] : 0))];
        }
    }
}
