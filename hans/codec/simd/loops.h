/* The shared loops, compiled once per instruction set on top of its primitives. */
#include "checksum_loops.h"
#include "field_loops.h"
#include "model_loops.h"
#include "rans_loops.h"

static const Kernels *shared_kernels(const char *name) {
    static Kernels kernels = {
        .crc32c = crc32c,
        .split_planes = split_planes,
        .join_planes = join_planes,
        .split_top = split_top,
        .join_top = join_top,
        .pack_bits = pack_bits,
        .unpack_bits = unpack_bits,
        .find_outside = find_outside,
        .narrow_encode = narrow_encode,
        .narrow_decode = narrow_decode,
        .wide_encode = wide_encode,
        .wide_decode = wide_decode,
        .split_scaled = split_scaled,
        .join_scaled = join_scaled,
        .tally_row = tally_row,
        .fingerprint = fingerprint,
        .split_delta = split_delta,
        .join_delta = join_delta,
        .compact = compact,
        .expand = expand,
    };
    kernels.name = name;
    build_item_shuffles();
    build_triple_shuffles();
    build_crc_shift();
    return &kernels;
}
