// Where HansEncode's segments lie in `fixed` and `var`, and the header that says so: hans/codec/hans_encode/_slots.pyx
// and _operator_header.pyx, here so that the host need not wait for the lengths. Each kernel is one block.
#pragma once
#include "copies.cuh"
#include "hans_decode.cuh"
#include "hans_encode.cuh"

constexpr u32 RESHUFF = 1, FITTED = 2, MAX_CORES = 64, SLOT_ALIGNMENT = 64, MAX_HEADER = 512, PROBES = 16;

// Offsets in the summary, which ends the header.
enum Summary : u32 { CAPACITY = 0, FIXED_USED = 8, VAR_USED = 16, PROBED = 24, DIRECTORY_CRC = 56, HEADER_CRC = 60, SUMMARY = 64 };

struct Used {
    u64 fixed, var;
};

__device__ inline u64 rounded_up(u64 size, u64 unit) { return (size + unit - 1) / unit * unit; }

struct Placer {
    u64 position, slot_end;
    Used used;

    __device__ Place place(u64 size) {
        u64 fits = smaller(size, slot_end - position);
        Place found{position, fits, used.var, size - fits};
        position += fits, used.var += size - fits;
        if (fits) used.fixed = position;
        return found;
    }
};

// In shared memory. A core's segments lie as one run of their total length would, so only the cores go in turn.
struct Cores {
    u64 lengths[MAX_CORES], gaps[MAX_CORES];
    Placer starts[MAX_CORES], end;

    __device__ static u64 count(u64 segments) { return smaller(segments, u64(MAX_CORES)); }

    // The first segment of a core, or the end for one that is not in use.
    __device__ static u64 first(u64 core, u64 segments) { return smaller(core * segments / count(segments), segments); }

    // By the block, once it can read the directory. `placer` has placed that.
    __device__ void lay_out(const u32 *directory, u64 segments, u32 flags, Placer placer) {
        if (threadIdx.x < MAX_CORES) {
            u64 sum = 0;
            for (u64 i = first(threadIdx.x, segments), stop = first(threadIdx.x + 1, segments); i < stop; i++) sum += directory[i];
            lengths[threadIdx.x] = sum;
        }
        __syncthreads();
        if (!threadIdx.x) {
            u64 capacity = placer.slot_end, first_slot = placer.position, share = (capacity - first_slot) / segments;
#pragma unroll 1
            for (u32 core = 0; core < count(segments); core++) {
                bool has_share = !flags && core + 1 < count(segments);
                placer.slot_end = has_share ? first_slot + share * first(core + 1, segments) : capacity;
                starts[core] = placer;
                placer.place(lengths[core]);
                if (flags & FITTED) placer.slot_end = smaller(rounded_up(placer.position, SLOT_ALIGNMENT), capacity);
                gaps[core] = flags & RESHUFF ? 0 : placer.slot_end - placer.position;
                placer.position += gaps[core];
            }
            end = placer;
        }
        __syncthreads();
    }
};

// The two copies that put `size` bytes next.
__device__ inline void list_runs(Run *runs, Placer &placer, const void *from, u64 size, u8 *fixed, u8 *var) {
    Place place = placer.place(size);
    const u8 *bytes = static_cast<const u8 *>(from);
    runs[0] = {fixed + place.fixed_start, bytes, place.fixed_size};
    runs[1] = {place.var_size ? var + place.var_start : nullptr, bytes + place.fixed_size, place.var_size};
}

// Lists four copies for each segment and two for the directory; and zeros for each core, for `fixed` and for `var`.
extern "C" __global__ void __launch_bounds__(THREADS)
    place_segments(const Coded *coded, u64 segments, const u8 *slots, u64 slot_size, u64 width, u64 flags, u64 header_size,
                   u8 *fixed, u64 capacity, u8 *var, u64 var_size, u32 *directory, Run *copies, Run *zeros, Used *used) {
    __shared__ Cores cores;
    for (u64 i = threadIdx.x; i < segments; i += THREADS) directory[i] = coded[i].body + coded[i].escapes;
    Placer placer{header_size, capacity, {header_size, 0}};
    if (threadIdx.x) placer.place(4 * segments);
    else list_runs(copies + 4 * segments, placer, directory, 4 * segments, fixed, var);
    __syncthreads();
    cores.lay_out(directory, segments, u32(flags), placer);
    u32 core = threadIdx.x;
    if (core < Cores::count(segments)) {
        placer = cores.starts[core];
        for (u64 i = Cores::first(core, segments), stop = Cores::first(core + 1, segments); i < stop; i++) {
            Coded sizes = coded[i];
            list_runs(copies + 4 * i, placer, slots + (i + 1) * slot_size - sizes.body, sizes.body, fixed, var);
            list_runs(copies + 4 * i + 2, placer, slots + i * slot_size, sizes.escapes, fixed, var);
        }
        zeros[2 + core] = {fixed + placer.position, nullptr, cores.gaps[core]};
    } else if (core == THREADS - 1) {
        Used last = *used = cores.end.used;
        u64 fixed_end = smaller(larger(rounded_up(last.fixed, width), u64(MAX_HEADER)), capacity);
        u64 var_end = smaller(rounded_up(last.var, width), var_size), position = cores.end.position;
        zeros[0] = {fixed + position, nullptr, larger(fixed_end, position) - position};
        zeros[1] = {last.var ? var + last.var : nullptr, nullptr, larger(var_end, last.var) - last.var};
    }
}

// Each lane's probe: half of the warp takes the mantissa's, and half those of `var`.
__device__ inline u8 probe(const u8 *mantissa, u64 mantissa_size, const u8 *var, u64 var_used) {
    u64 size = lane() < PROBES ? mantissa_size : var_used;
    const u8 *bytes = lane() < PROBES ? mantissa : var;
    return size ? bytes[size * (2 * (lane() % PROBES) + 1) / (2 * PROBES)] : 0;
}

// Once all is in place. `header` is the host's draft, which lacks all of the summary but the capacity.
extern "C" __global__ void __launch_bounds__(THREADS)
    seal_header(u8 *header, u64 header_size, const Used *used, const u8 *directory, u64 segments, const u8 *mantissa,
                u64 mantissa_size, const u8 *var, u8 *fixed) {
    __shared__ RowShift forwards;
    forwards.fill<ROW>();
    __syncthreads();
    if (warp_in_block()) return;
    u8 *summary = header + header_size - SUMMARY;
    summary[PROBED + lane()] = probe(mantissa, mantissa_size, var, used->var);
    u32 crc = checksum_of(forwards, directory, u32(4 * segments));
    if (!lane()) {
        store_word(summary + FIXED_USED, 8, used->fixed), store_word(summary + VAR_USED, 8, used->var);
        store_word(summary + DIRECTORY_CRC, 4, crc);
    }
    __syncwarp();
    crc = checksum_of(forwards, header, u32(header_size) - 4);
    if (!lane()) store_word(summary + HEADER_CRC, 4, crc);
    __syncwarp();
    for (u32 i = lane(); i < header_size; i += WARP) fixed[i] = header[i];
}

__device__ inline bool lies_within(Place place, u64 fixed_size, u64 var_size) {
    return (!place.fixed_size || place.fixed_start + place.fixed_size <= fixed_size) && place.var_start + place.var_size <= var_size;
}

// What the host checks after its one wait. The directory follows.
struct Evidence {
    u8 header[MAX_HEADER], probes[2 * PROBES];
};

// Reads a header that nobody has verified yet. A segment gets no bytes unless they lie within the buffers, and the
// header's dtype is one of `dtypes`, which has a bit for each code.
extern "C" __global__ void __launch_bounds__(THREADS)
    locate_segments(const u8 *mantissa, u64 mantissa_size, const u8 *fixed, u64 fixed_size, const u8 *var, u64 var_size,
                    u64 dtypes, u64 segments, u64 segment_values, Evidence *evidence, Place *places) {
    __shared__ Cores cores;
    u32 *directory = reinterpret_cast<u32 *>(evidence + 1), known = u32(smaller(fixed_size, u64(MAX_HEADER)));
    for (u32 i = threadIdx.x; i < known; i += THREADS) evidence->header[i] = fixed[i];
    __syncthreads();
    Reader reader{{evidence->header, nullptr, known, known}, smaller(known, 5u)};
    u32 flags = reader.byte(), dtype = reader.bytes[reader.take(reader.varint())];
    reader.take(4);
    u64 capacity = reader.word(8);
    reader.take(VAR_USED - FIXED_USED);
    u64 var_used = reader.word(8);
    reader.take(SUMMARY - PROBED);
    bool is_sane = reader.ok() && capacity >= reader.position && capacity >> 62 == 0;
    if (!warp_in_block()) evidence->probes[lane()] = probe(mantissa, mantissa_size, var, var_used <= var_size ? var_used : 0);

    Placer placer{reader.position, is_sane ? capacity : reader.position, {reader.position, 0}};
    Place listed = placer.place(4 * segments);
    is_sane = is_sane && lies_within(listed, fixed_size, var_size) && dtype < 64 && dtypes >> dtype & 1;
    for (u64 i = threadIdx.x; i < 4 * segments; i += THREADS) {
        u8 *byte = reinterpret_cast<u8 *>(directory) + i;
        *byte = !is_sane ? 0 : i < listed.fixed_size ? fixed[listed.fixed_start + i] : var[i - listed.fixed_size];
    }
    __syncthreads();
    cores.lay_out(directory, segments, flags, placer);
    if (threadIdx.x >= Cores::count(segments)) return;
    placer = cores.starts[threadIdx.x];
    for (u64 i = Cores::first(threadIdx.x, segments), stop = Cores::first(threadIdx.x + 1, segments); i < stop; i++) {
        Place place = placer.place(directory[i]);
        places[i] = lies_within(place, fixed_size, var_size) && directory[i] <= segment_values + 5 ? place : Place{};
    }
}
