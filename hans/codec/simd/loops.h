/* The shared loops, compiled once per instruction set on top of its primitives. */
#include "checksum_loops.h"
#include "field_loops.h"
#include "model_loops.h"
#include "encode_loops.h"
#include "decode_loops.h"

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
        .split_scaled = split_scaled,
        .join_scaled = join_scaled,
        .scaled_words = scaled_words,
        .tally_row = tally_row,
        .fingerprint = fingerprint,
        .split_delta = split_delta,
        .join_delta = join_delta,
        .add_raw_bits = add_raw_bits,
        .compact = compact,
        .expand = expand,
    };
    build_item_shuffles();
    build_triple_shuffles();
    build_crc_shift();
}
