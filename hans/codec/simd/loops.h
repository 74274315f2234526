/* Every loop, for an instruction set with vectors of 16 or 32 bytes, on top of its primitives. */
_Static_assert(VECTOR_BYTES <= 32, "some of these loops would write other bytes with wider vectors");
#include "crc_stripes.h"
#include "any_width.h"
#include "sparse_loops.h"
#include "list_loops.h"
#include "repeat_loops.h"
#include "delta_loops.h"
#include "wide_loops.h"
#include "rans_loops.h"

static void install_shared(Kernels *kernels) {
    *kernels = (Kernels){
        .crc32c = crc32c,
        .split_planes = split_planes,
        .split_and_sum = split_and_sum,
        .join_planes = join_planes,
        .split_top = split_top,
        .join_top = join_top,
        .pack_bits = pack_bits,
        .unpack_bits = unpack_bits,
        .find_outside = find_outside,
        .count_window = count_window,
        .copy_past_cache = copy_past_cache,
        .encode_bytes = encode_bytes,
        .decode_bytes = decode_bytes,
        .decode_words = decode_words,
        .encode_tier = encode_tier,
        .decode_tier = decode_tier,
        .tier_words = tier_words,
        .arrange_factors = arrange_factors,
        .dot_tier = dot_tier,
        .split_scaled = split_scaled,
        .join_scaled = join_scaled,
        .scaled_words = scaled_words,
        .tally_row = tally_row,
        .fingerprint = fingerprint,
        .split_delta = split_delta,
        .join_delta = join_delta,
        .add_raw_bits = add_raw_bits,
        .encode_short_delta = encode_short_delta,
        .decode_short_delta = decode_short_delta,
        .compact = compact,
        .expand = expand,
        .list_changed = list_changed,
        .list_small = list_small,
    };
    build_item_shuffles();
    build_triple_shuffles();
    build_crc_shift();
}
