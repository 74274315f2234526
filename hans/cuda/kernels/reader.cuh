// Bounds-checked input. Every thread of a warp parses the same bytes, so all take the same branches.
#pragma once
#include "warp.cuh"

// The bytes may lie in two parts, as where a segment runs over from `fixed` into `var`.
struct Bytes {
    const u8 *head, *tail;
    u32 head_size, size;

    __device__ u8 operator[](u32 i) const { return i < head_size ? head[i] : i < size ? tail[i - head_size] : 0; }
};

// Once the status is not OK it stays so, and reads give zeros.
struct Reader {
    Bytes bytes;
    u32 position = 0;
    Status status = OK;

    __device__ bool ok() const { return status == OK; }

    __device__ bool fail(Status why) {
        if (ok()) status = why;
        return false;
    }

    __device__ bool require(bool condition) { return condition ? ok() : fail(MALFORMED); }

    // Returns where the bytes start.
    __device__ u32 take(u64 size) {
        if (!require(size <= bytes.size - position)) return bytes.size;
        position += u32(size);
        return position - u32(size);
    }

    __device__ u64 word(u32 width) {
        u64 value = 0;
        for (u32 k = 0, start = take(width); k < width; k++) value |= u64(bytes[start + k]) << 8 * k;
        return value;
    }

    __device__ u32 byte() { return bytes[take(1)]; }

    __device__ u64 varint() {
        u64 value = 0;
        for (u32 shift = 0; shift < 63; shift += 7) {
            u32 next = byte();
            value |= u64(next & 127) << shift;
            if (next < 128) return value;
        }
        return fail(MALFORMED);
    }
};

// Most significant bit first.
struct BitReader {
    Reader &reader;
    u32 pending = 0, count = 0;

    __device__ u32 take(u32 bits) {
        for (; count < bits; count += 8) pending = pending << 8 | reader.byte();
        count -= bits;
        return pending >> count & ((1u << bits) - 1);
    }
};
