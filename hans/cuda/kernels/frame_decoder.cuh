// Decodes the segments that teams have left, a warp for each: first their streams, into scratch memory, and then
// their words. The link to the host is slower than this, so it is kept plain.
#pragma once
#include "checksum.cuh"
#include "segment.cuh"
#include "stream_decoder.cuh"
#include "tiers.cuh"

constexpr u32 MAX_FILLS = 2, MAX_CONTEXTS = 4, ESCAPE_LEVEL = 127, MAX_OCTAVES = 63;
constexpr u32 HAS_ROWS = 1, HAS_COLUMNS = 2, HAS_SIGNS = 4;
constexpr u32 FRAME_WARPS = 2;  // in a block, whose shared memory holds no more tables

struct SegmentDecoder {
    Reader reader;
    DecoderMemory<MAX_CONTEXTS> &memory;
    u8 *scratch, *scratch_end;
    u32 width = 1;

    // Leaves the outcome in the reader's status.
    __device__ void decode(u8 *data, u32 size) {
        u32 model_byte = reader.byte(), model = model_byte & 7, fills = model_byte >> 6;
        if (model_byte == STORED) return copy(data, reader.take(size), size);
        u32 options = reader.byte(), rotation = options >> 2;
        bool is_big_endian = model_byte >> 5 & 1, is_filtered = options & 3;
        if ((model != PLANES && model != SCALED) || is_big_endian || is_filtered) reader.fail(NEEDS_CPU);
        if (!reader.require(fills <= MAX_FILLS && rotation <= (model == PLANES ? 7 : 0))) return;
        width = 1 << (model_byte >> 3 & 3);
        copy(data + size - size % width, reader.take(size % width), size % width);

        u32 counts[MAX_FILLS + 1] = {size / width}, depth = 0;
        u64 fill_words[MAX_FILLS];
        const u8 *bitmaps[MAX_FILLS];
        for (; depth < fills && counts[depth]; depth++) {
            fill_words[depth] = reader.word(width);
            bitmaps[depth] = stream((counts[depth] + 7) / 8);
            if (!reader.ok()) return;
            counts[depth + 1] = count_kept(bitmaps[depth], counts[depth]);
        }
        if (counts[depth] && model == PLANES) decode_planes(data, counts[depth], rotation);
        if (counts[depth] && model == SCALED) decode_scaled(data, counts[depth]);
        while (depth-- && reader.ok()) expand(data, counts[depth], counts[depth + 1], bitmaps[depth], fill_words[depth]);
    }

  private:
    __device__ void copy(u8 *to, u32 start, u32 size) const {
        for (u32 i = lane(); i < size; i += WARP) to[i] = reader.bytes[start + i];
    }

    // The values of the next stream, unless the reader has failed.
    __device__ __noinline__ const u8 *stream(u32 n, Contexts contexts = {nullptr, 1, 1}) {
        StreamDecoder<MAX_CONTEXTS> decoder(memory);
        bool has_tiers = (reader.bytes[reader.position] & 7) == TIERS;
        if (!reader.ok() || !(has_tiers || decoder.open(reader, n, contexts))) return nullptr;
        if (!has_tiers && decoder.mode == RAW) return reader.bytes.head + decoder.cursor;
        u8 *values = scratch;
        u32 room = (n + 3) / 4 * 4;
        if (room > u64(scratch_end - scratch)) return reader.fail(NEEDS_CPU), nullptr;  // no encoder writes such a grid
        scratch += room;
        if (has_tiers) return decode_tiers(reader, values, n), reader.ok() ? values : nullptr;
        decoder.decode(values, n);
        reader.require(decoder.ended_cleanly());
        return values;
    }

    __device__ const u8 *side_stream(bool is_present, u32 n, u32 limit) {
        const u8 *values = is_present ? stream(n) : nullptr;
        bool is_beyond[1] = {false};
        for (u32 i = lane(); values && i < n; i += WARP) is_beyond[0] |= values[i] > limit;
        reader.require(!any_in_warp(is_beyond));
        return values;
    }

    __device__ static u32 count_kept(const u8 *bitmap, u32 n) {
        u32 count = 0;
        for (u32 i = 8 * lane(); i < n; i += 8 * WARP) count += __popc(bitmap[i / 8] & ((1u << smaller(n - i, 8u)) - 1));
        return sum_of_warp(count);
    }

    // In place, from the end: a kept word never moves towards the start.
    __device__ void expand(u8 *words, u32 n, u32 kept, const u8 *bitmap, u64 fill) const {
        __syncwarp();
        for (u32 end = n, start; end; end = start) {
            start = (end - 1) / WARP * WARP;
            u32 i = start + lane(), total;
            bool is_kept[1] = {i < end && bitmap[i / 8] >> i % 8 & 1};
            u32 before = count_before(is_kept, total);
            kept -= total;
            u64 word = is_kept[0] ? load_word(words + (kept + before) * width, width) : fill;
            __syncwarp();
            if (i < end) store_word(words + i * width, width, word);
        }
    }

    __device__ static u64 from_planes(const u8 *const *planes, u32 count, u32 i) {
        u64 word = 0;
        for (u32 k = 0; k < count; k++) word |= u64(planes[k][i]) << 8 * k;
        return word;
    }

    __device__ void decode_planes(u8 *words, u32 n, u32 rotation) {
        const u8 *planes[8];
        for (u32 k = width; k--;) planes[k] = stream(n);
        if (!reader.ok()) return;
        u32 head_bits = width == 1 ? 8 : 16, below = 8 * width - head_bits;
        for (u32 i = lane(); i < n; i += WARP) {
            u64 word = from_planes(planes, width, i), head = word >> below;
            head = (head >> rotation | head << (head_bits - rotation)) & ((1u << head_bits) - 1);
            store_word(words + i * width, width, head << below | (word & ((1ull << below) - 1)));
        }
    }

    __device__ void decode_scaled(u8 *words, u32 n) {
        u32 shift = reader.byte(), step = reader.byte(), parts = reader.byte(), origin = u32(reader.word(2));
        u64 declared_columns = reader.varint(), escapes = reader.varint();
        u32 escape_cursor = reader.take(2 * escapes), escapes_end = reader.position, contexts = (parts >> 3) + 1;
        bool has_grid = parts && declared_columns && n % declared_columns == 0 && contexts <= MAX_CONTEXTS &&
                        (contexts == 1 || parts & HAS_SIGNS);
        if (!reader.require(shift <= 8 && (has_grid || (!parts && !declared_columns)))) return;
        u32 columns = has_grid ? u32(declared_columns) : n;
        const u8 *row_octaves = side_stream(parts & HAS_ROWS, n / columns, MAX_OCTAVES);
        const u8 *column_octaves = side_stream(parts & HAS_COLUMNS, columns, MAX_OCTAVES);
        const u8 *signs = side_stream(parts & HAS_SIGNS, columns, 2 * contexts - 1);
        const u8 *symbols = stream(n, {signs, columns, contexts}), *planes[8];
        for (u32 k = width - 1; k--;) planes[k] = stream(n);
        if (!reader.ok()) return;
        for (u32 start = 0; start < n; start += WARP) {
            u32 i = smaller(start + lane(), n - 1), row = i / columns, column = i % columns, total;
            u32 octaves = (row_octaves ? row_octaves[row] : 0) + (column_octaves ? column_octaves[column] : 0);
            u32 level = (symbols[i] >> 1) + origin + octaves * step;
            bool is_escape[1] = {start + lane() < n && symbols[i] >> 1 == ESCAPE_LEVEL};
            u32 from = escape_cursor + 2 * count_before(is_escape, total);
            escape_cursor += 2 * total;
            if (is_escape[0]) level = reader.bytes[from] | reader.bytes[from + 1] << 8;
            u64 head = (level << shift & 0x7FFF) | ((symbols[i] ^ (signs ? signs[column] : 0)) & 1) << 15;
            u64 word = width == 1 ? head >> 8 : head << 8 * (width - 2) | from_planes(planes, width - 1, i);
            if (start + lane() < n) store_word(words + i * width, width, word);
        }
        reader.require(escape_cursor == escapes_end);
    }
};

// Also checks what the teams did. Each warp has `scratch_size` bytes of `scratch`, a multiple of 4, for one job after
// another.
extern "C" __global__ void __launch_bounds__(THREADS)
    decode_segments(const SegmentJob *jobs, u64 count, const u8 *coded, u64 target, const Part *by_teams, u64 parts,
                    u8 *scratch, u64 scratch_size, u32 *statuses) {
    __shared__ RowShift forwards;
    __shared__ DecoderMemory<MAX_CONTEXTS> memories[FRAME_WARPS];
    forwards.fill<ROW>();
    __syncthreads();
    if (warp_in_block() >= FRAME_WARPS) return;
    u64 first = u64(blockIdx.x) * FRAME_WARPS + warp_in_block();
    scratch += first * scratch_size;
    for (u64 index = first; index < count; index += u64(gridDim.x) * FRAME_WARPS) {
        SegmentJob job = jobs[index];
        if (by_teams[index * parts].is_decoded) {
            u32 crc = crc_of_parts(by_teams + index * parts, parts);
            if (!lane()) statuses[index] = crc == job.crc ? OK : WRONG_CHECKSUM;
            continue;
        }
        u8 *data = reinterpret_cast<u8 *>(target + job.data);
        Bytes bytes{coded + job.coded, nullptr, u32(job.length), u32(job.length)};
        SegmentDecoder decoder{{bytes}, memories[warp_in_block()], scratch, scratch + scratch_size};
        decoder.decode(data, u32(job.size));
        __syncwarp();
        Reader &reader = decoder.reader;
        if (reader.require(reader.position == job.length) && checksum_of(forwards, data, u32(job.size)) != job.crc)
            reader.fail(WRONG_CHECKSUM);
        if (!lane()) statuses[index] = reader.status;
        __syncwarp();
    }
}
