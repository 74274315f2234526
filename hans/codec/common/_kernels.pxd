from libc.stdint cimport uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t


cdef extern from "kernels.h" nogil:
    enum:
        MAX_NARROW_LANES
        MAX_WIDE_LANES
        WIDE_BITS
        WIDE_FLOOR
        COUNT_STEP
        MAX_DOT_VECTORS
        TIER_GROUP
        TIER_OVERRUN

    ctypedef struct Upcoming:
        uintptr_t next, end

    ctypedef struct Coder:
        bint narrow
        int lanes, first, count
        const uint8_t* escapes
        size_t escape_count, escapes_used
        uint8_t* cursor
        const uint8_t* readable_end
        uint8_t low[128]
        uint8_t high[128]
        uint8_t frequency[16]
        uint8_t start[16]
        uint8_t last_slot_before[32]
        uint32_t state[64]
        uint32_t* table
        int rank_count
        Upcoming upcoming

    ctypedef struct Tier:
        int bits, low_bits, first
        uint8_t table[16]
        uint8_t* fields
        uint8_t* low_fields
        uint8_t* rest
        const uint8_t* rest_end
        Upcoming upcoming

    ctypedef struct Splitting:
        int width, rotation
        bint is_top
        uint8_t* planes[8]
        uint32_t crc

    ctypedef struct Joining:
        int width, rotation
        bint is_top
        const uint8_t* planes[8]
        const uint8_t* unsummed
        uint32_t crc

    ctypedef struct Dot:
        int width, vectors
        bint is_half
        size_t length
        const float* factors

    ctypedef struct Scaling:
        int shift, step, origin

    ctypedef struct Binning:
        int width, mantissa_bits, drop, floor

    ctypedef struct Bits:
        uint8_t* next
        uint64_t pending, filled

    ctypedef struct Kernels:
        size_t (*crc32c)(uint32_t*, const uint8_t*, size_t) noexcept nogil
        size_t (*split_planes)(const uint8_t*, size_t, int, int, uint8_t**) noexcept nogil
        size_t (*split_and_sum)(const uint8_t*, size_t, Splitting*) noexcept nogil
        size_t (*join_planes)(const uint8_t**, size_t, int, int, uint8_t*) noexcept nogil
        size_t (*split_top)(const uint8_t*, size_t, int, uint8_t*, uint8_t*) noexcept nogil
        size_t (*join_top)(const uint8_t*, const uint8_t*, size_t, int, uint8_t*) noexcept nogil
        size_t (*pack_bits)(const uint8_t*, size_t, int, int, uint8_t*) noexcept nogil
        size_t (*unpack_bits)(const uint8_t*, size_t, int, int, uint8_t, uint8_t*) noexcept nogil
        size_t (*find_outside)(const uint8_t*, size_t, uint8_t, uint8_t, uint16_t*, size_t*) noexcept nogil
        size_t (*count_window)(const uint8_t*, size_t, int, uint8_t, uint32_t*, uint8_t*) noexcept nogil
        size_t (*copy_past_cache)(uint8_t*, const uint8_t*, size_t) noexcept nogil
        size_t (*encode_bytes)(Coder*, const uint8_t*, const uint8_t*, size_t) noexcept nogil
        size_t (*decode_bytes)(Coder*, uint8_t*, const uint8_t*, size_t) noexcept nogil
        size_t (*decode_words)(Coder*, uint8_t*, Joining*, size_t) noexcept nogil
        size_t (*encode_tier)(Tier*, const uint8_t*, size_t) noexcept nogil
        size_t (*decode_tier)(Tier*, uint8_t*, size_t) noexcept nogil
        size_t (*tier_words)(Tier*, uint8_t*, Joining*, size_t) noexcept nogil
        size_t (*arrange_factors)(const Dot*, const float*, int, float*) noexcept nogil
        size_t (*dot_tier)(const Tier*, const Joining*, size_t, const Dot*, size_t, float*) noexcept nogil
        size_t (*split_scaled)(
            const uint8_t*, const uint8_t*, const uint8_t*, size_t, const Scaling*, uint8_t*, uint8_t*
        ) noexcept nogil
        size_t (*join_scaled)(
            const uint8_t*, const uint8_t*, const uint8_t*, size_t, const Scaling*, uint8_t*, uint8_t*
        ) noexcept nogil
        size_t (*scaled_words)(
            const uint8_t*, const uint8_t*, size_t, const Scaling*, Joining*, uint8_t*
        ) noexcept nogil
        size_t (*tally_row)(
            const uint8_t*, const uint8_t*, size_t, uint8_t, const uint8_t*, uint32_t*, uint16_t*, uint8_t*
        ) noexcept nogil
        size_t (*fingerprint)(const uint8_t*, size_t, size_t, int, int, uint32_t*) noexcept nogil
        size_t (*split_delta)(
            const uint8_t*, const uint8_t*, size_t, const Binning*, uint8_t*, uint8_t*
        ) noexcept nogil
        size_t (*join_delta)(
            const uint8_t*, const uint8_t*, size_t, const Binning*, uint32_t*, uint8_t*
        ) noexcept nogil
        size_t (*add_raw_bits)(
            const uint32_t*, const uint8_t*, size_t, const Binning*, const uint8_t*, size_t*, uint8_t*
        ) noexcept nogil
        size_t (*encode_short_delta)(
            const uint8_t*, const uint8_t*, size_t, const Binning*, uint8_t*, Bits*
        ) noexcept nogil
        size_t (*decode_short_delta)(
            const uint8_t*, const uint8_t*, size_t, const Binning*, const uint8_t*, size_t, size_t*, uint8_t*
        ) noexcept nogil
        size_t (*compact)(const uint8_t*, size_t, int, uint64_t, uint8_t*, uint8_t**) noexcept nogil
        size_t (*expand)(const uint8_t**, const uint8_t*, size_t, int, uint64_t, uint8_t*) noexcept nogil
        size_t (*list_changed)(const uint8_t*, const uint8_t*, size_t, int, uint32_t**) noexcept nogil
        size_t (*list_small)(const uint8_t*, size_t, int, uint8_t, uint32_t**) noexcept nogil

cdef const Kernels* vector  # NULL on the portable path
