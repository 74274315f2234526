// Decodes one stream of bytes with a warp, trusting nothing in it.
#pragma once
#include "rans.cuh"
#include "reader.cuh"

constexpr u32 RING = 512, REFILL = 256, MOST_PER_STEP = 128;

// A warp's shared memory.
template <u32 CONTEXTS> struct DecoderMemory {
    u8 ring[RING];  // coded words, fetched by the whole warp: they may be far away, in the host
    // Wide: a slot's symbol, and a symbol's start << 16 | frequency.
    // Narrow: `spans[0]` maps a slot to (slot - start) << 16 | symbol << 8 | frequency.
    u8 symbols[CONTEXTS][Coder<false>::SLOTS];
    u32 spans[CONTEXTS][256];
};

// Value i is coded under context signs[i % columns] >> 1.
struct Contexts {
    const u8 *signs;
    u32 columns, count;
};

template <u32 CONTEXTS> struct StreamDecoder {
    DecoderMemory<CONTEXTS> &memory;
    Bytes bytes;
    Contexts contexts;
    u32 mode, n, done;
    u32 cursor, fetched, words_end, escape_cursor, escapes_end;  // positions in `bytes`
    u32 layout, constant;                                        // packed
    u32 lanes, first, count, states[MAX_LANES_PER_THREAD];       // rANS

    __device__ explicit StreamDecoder(DecoderMemory<CONTEXTS> &shared) : memory(shared) {}

    __device__ bool open(Reader &reader, u32 length, Contexts offered = {nullptr, 1, 1}) {
        u32 header = reader.byte(), wanted = (header >> 5) + 1;
        bytes = reader.bytes, contexts = offered, mode = header & 7, n = length, done = 0;
        if (header == RAW) {
            cursor = reader.take(n);
            return reader.ok();
        }
        if (header == PACKED) {
            layout = reader.byte(), constant = reader.byte();
            cursor = reader.take((n + 7) / 8 * (layout >> 3));
            return reader.require(layout >> 3 <= 7 && (layout & 7) + (layout >> 3) <= 8);
        }
        if (header == ZSTD) return reader.fail(NEEDS_CPU);
        lanes = lanes_in(header), contexts.count = wanted;
        bool is_known = mode == NARROW ? wanted == 1
                                       : mode == WIDE && lanes <= 64 && (wanted == 1 || wanted == offered.count);
        if (!is_known) return reader.fail(Status(UNKNOWN_STREAM | header << 8));
        return read_table(reader) && read_states(reader);
    }

    // The next values, a multiple of 128 unless they are the last. `to` is aligned, and has 3 bytes to spare.
    __device__ void decode(u8 *to, u32 size) {
        if (mode == RAW) {
            for (u32 i = lane(); i < size; i += WARP) to[i] = bytes[cursor + done + i];
        } else if (mode == PACKED) {
            for (u32 i = lane(); i < size; i += WARP) to[i] = unpack(done + i);
        } else if (mode == NARROW) {
            if (lanes == 128) decode_rans<true, 4>(to, size);
            else if (lanes == 64) decode_rans<true, 2>(to, size);
            else decode_rans<true, 1>(to, size);
        } else {
            if (lanes == 64) decode_rans<false, 2>(to, size);
            else decode_rans<false, 1>(to, size);
        }
        done += size;
        __syncwarp();
    }

    // Whether all input was used, and every lane is back where its encoder began.
    __device__ bool ended_cleanly() const {
        if (mode != NARROW && mode != WIDE) return true;
        bool is_astray[MAX_LANES_PER_THREAD];
#pragma unroll
        for (u32 k = 0; k < MAX_LANES_PER_THREAD; k++) is_astray[k] = states[k] != floor();
        return !any_in_warp(is_astray) && cursor == words_end && escape_cursor == escapes_end;
    }

  private:
    __device__ u32 floor() const { return mode == NARROW ? Coder<true>::FLOOR : Coder<false>::FLOOR; }

    __device__ u8 unpack(u32 i) const {
        u32 bits = layout >> 3, group = i / 256 * 256, columns = smaller(32u, (n - group + 7) / 8);
        u32 bit = (i - group) / columns * bits;
        u32 at = cursor + group / 8 * bits + bit / 8 * columns + (i - group) % columns;
        u32 field = (bytes[at] | bytes[at + columns] << 8) >> bit % 8 & ((1u << bits) - 1);
        return u8(field << (layout & 7) | constant);
    }

    __device__ bool read_table(Reader &reader) {
        bool is_narrow = mode == NARROW;
        u32 slots = is_narrow ? Coder<true>::SLOTS : Coder<false>::SLOTS, largest = is_narrow ? 127 : slots - 1;
        first = reader.byte(), count = reader.byte() + 1;
        if (!reader.require(!is_narrow || count <= 15)) return false;
        BitReader bits{reader};
        __syncwarp();  // the last stream's tables are no longer read
        for (u32 context = 0; context < contexts.count; context++) {
            u32 frequency = 0, start = 0;
            for (u32 symbol = 0; symbol <= count; symbol++, start += frequency) {
                u32 order = (32 - __clz(frequency)) * 2 / 3, length = order;
                while (!bits.take(1))
                    if (++length > 13) return reader.fail(MALFORMED);
                u32 code = (1u << length | bits.take(length)) - (1u << order);
                frequency += code & 1 ? ~(code / 2) : code / 2;
                bool is_allowed = frequency >= u32(is_narrow) && frequency <= (symbol < 256 ? largest : 0);
                if (!reader.require(is_allowed && start + frequency <= slots)) return false;
                for (u32 slot = lane(); slot < frequency; slot += WARP) {
                    if (is_narrow) memory.spans[0][start + slot] = slot << 16 | symbol << 8 | frequency;
                    else memory.symbols[context][start + slot] = u8(symbol);
                }
                if (!is_narrow && frequency && !lane()) memory.spans[context][symbol] = start << 16 | frequency;
            }
            if (!reader.require(start == slots)) return false;
        }
        __syncwarp();
        return reader.require(!bits.take(bits.count));
    }

    __device__ bool read_states(Reader &reader) {
        u64 size = reader.varint(), escapes = reader.varint();
        u32 start = reader.take(size), state_size = mode == NARROW ? 2 : 4, each = lanes_per_thread(lanes);
        escape_cursor = words_end = reader.take(escapes), escapes_end = reader.position;
        fetched = cursor = start + lanes * state_size;
#pragma unroll
        for (u32 k = 0; k < MAX_LANES_PER_THREAD; k++) {
            u32 which = lane() * each + k, state = 0;
            for (u32 i = 0; i < state_size; i++)
                state |= u32(bytes[start + state_byte(mode == NARROW, lanes, which, i)]) << 8 * i;
            states[k] = k < each && which < lanes ? state : floor();
        }
        return reader.require(size >= lanes * state_size);
    }

    __device__ void refill() {
        u8 fresh[REFILL / WARP];
#pragma unroll
        for (u32 k = 0; k < REFILL / WARP; k++) fresh[k] = bytes[fetched + k * WARP + lane()];
        __syncwarp();
#pragma unroll
        for (u32 k = 0; k < REFILL / WARP; k++) memory.ring[(fetched + k * WARP + lane()) % RING] = fresh[k];
        __syncwarp();
        fetched += REFILL;
    }

    // The symbol in a state's slot, and the state without it.
    template <bool IS_NARROW> __device__ u32 pop(u32 &state, u32 index) const {
        typedef Coder<IS_NARROW> C;
        u32 slot = state % C::SLOTS;
        if (IS_NARROW) {
            u32 entry = memory.spans[0][slot];
            state = (state >> C::BITS) * (entry & 255) + (entry >> 16);
            return entry >> 8 & 255;
        }
        u32 context = CONTEXTS > 1 && contexts.count > 1 ? contexts.signs[index % contexts.columns] >> 1 : 0;
        u32 symbol = memory.symbols[context][slot], span = memory.spans[context][symbol];
        state = (state >> C::BITS) * (span & 0xFFFF) + slot - (span >> 16);
        return symbol;
    }

    template <bool IS_NARROW, int EACH> __device__ void decode_rans(u8 *to, u32 size) {
        u32 start = 0;
        if (lanes >= WARP)
            for (; start + lanes <= size; start += lanes) step<IS_NARROW, EACH>(to, start, EACH);
        for (; start < size; start += lanes) {
            u32 in_step = smaller(lanes, size - start), earlier = smaller(in_step, EACH * lane());
            step<IS_NARROW, EACH>(to, start, in_step - earlier);
        }
    }

    // One value from each lane, of which the first `active` of this thread's have one left.
    template <bool IS_NARROW, int EACH> __device__ __forceinline__ void step(u8 *to, u32 start, u32 active) {
        typedef Coder<IS_NARROW> C;
        if (fetched < cursor + MOST_PER_STEP) refill();
        u32 at = start + EACH * lane(), values[EACH], total;
        bool is_hungry[EACH], is_escape[EACH];
#pragma unroll
        for (u32 k = 0; k < EACH; k++) {
            u32 symbol = k < active ? pop<IS_NARROW>(states[k], done + at + k) : 0;
            values[k] = (first + symbol) & 255;
            is_escape[k] = symbol == count;
            is_hungry[k] = k < active && states[k] < C::FLOOR;
        }
        u32 from = cursor + C::UNIT * count_before(is_hungry, total);
        cursor += C::UNIT * total;
#pragma unroll
        for (u32 k = 0; k < EACH; k++) {
            if (!is_hungry[k]) continue;
            u32 word = memory.ring[from % RING] | (IS_NARROW ? 0 : memory.ring[(from + 1) % RING] << 8);
            states[k] = states[k] << 8 * C::UNIT | word;
            from += C::UNIT;
        }
        if (any_in_warp(is_escape)) {
            from = escape_cursor + count_before(is_escape, total);
            escape_cursor += total;
#pragma unroll
            for (u32 k = 0; k < EACH; k++)
                if (is_escape[k]) values[k] = bytes[from++];
        }
        u32 joined = 0;
#pragma unroll
        for (u32 k = 0; k < EACH; k++) joined |= values[k] << 8 * k;
        if (!active) return;
        if (EACH == 4) *reinterpret_cast<u32 *>(to + at) = joined;
        else if (EACH == 2) *reinterpret_cast<u16 *>(to + at) = u16(joined);
        else to[at] = u8(joined);
    }
};
