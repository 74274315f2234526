// Reads the headers of a stream of tiers, and decodes one with a warp. Teams have their own way, in team_decoder.cuh.
#pragma once
#include "reader.cuh"

constexpr u32 TIERS = 5, MAX_TIERS = 4, MAX_TIER_BITS = 4;
constexpr u32 GROUP = 256, COLUMNS = 32;  // a group of fields has 8 rows of these

__device__ inline u32 whole_groups(u32 n) { return (n + GROUP - 1) / GROUP * GROUP; }

// Places are positions in the reader's bytes.
struct Tier {
    u32 bits, n, names, fields;
};

struct Tiers {
    u32 count, low_bits, low_fields;
    Tier tiers[MAX_TIERS];
    u32 rest, rest_size;  // what the last tier sends on

    __device__ bool read(Reader &reader, u32 header, u32 n) {
        count = (header >> 6) + 1, low_bits = header >> 3 & 7;
#pragma unroll 1
        for (u32 k = 0; k < count; k++) {
            u32 bits = reader.byte();
            if (!reader.require(bits >= 1 && bits <= MAX_TIER_BITS)) return false;
            u32 names = reader.take((1 << bits) - 1);
            u64 sent = reader.varint();
            if (!k) low_fields = reader.take(whole_groups(n) / 8 * low_bits);
            tiers[k] = {bits, n, names, reader.take(whole_groups(n) / 8 * bits)};
            if (!reader.require(sent <= n)) return false;
            n = u32(sent);
        }
        rest = reader.take(n), rest_size = n;
        return reader.ok();
    }
};

__device__ inline u32 field_at(const Bytes &bytes, u32 fields, u32 bits, u32 i) {
    u32 bit = i % GROUP / COLUMNS * bits, at = fields + (i / GROUP * bits + bit / 8) * COLUMNS + i % COLUMNS;
    return (bytes[at] | bytes[at + COLUMNS] << 8) >> bit % 8 & ((1u << bits) - 1);
}

// A row at a time. Its values go down the tiers together, and a ballot gives their places in the next.
__device__ __noinline__ inline void decode_tiers(Reader &reader, u8 *values, u32 n) {
    Tiers stream;
    if (!stream.read(reader, reader.byte(), n)) return;
    const Bytes &bytes = reader.bytes;
    u32 sent[MAX_TIERS] = {};
    for (u32 row = 0; row < n; row += WARP) {
        u32 i = row + lane(), place = i, high = 0, total = 1;
        bool goes_on[1] = {i < n};
#pragma unroll 1
        for (u32 k = 0; k < stream.count && total; k++) {
            Tier tier = stream.tiers[k];
            u32 field = goes_on[0] ? field_at(bytes, tier.fields, tier.bits, place) : 0;
            if (goes_on[0]) high = bytes[tier.names + field];
            goes_on[0] = field == (1u << tier.bits) - 1;
            place = sent[k] + count_before(goes_on, total);
            sent[k] += total;
        }
        if (goes_on[0]) high = bytes[stream.rest + place];
        if (i < n) values[i] = u8(high << stream.low_bits | field_at(bytes, stream.low_fields, stream.low_bits, i));
    }
    for (u32 k = 0; k < stream.count; k++)
        reader.require(sent[k] == (k + 1 < stream.count ? stream.tiers[k + 1].n : stream.rest_size));
    __syncwarp();
}
