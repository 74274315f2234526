#!/usr/bin/env bash
# Runs the kernels' tests on a copy built with AddressSanitizer and UBSan.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
source tests/platforms/sanitized_build.sh
# The fuzzers do for the decoders here what the longest tests of damage, and the portable path's, would,
# in less time.
LD_PRELOAD="$(clang -print-file-name="libclang_rt.asan-$(uname -m).so")" PYTHONMALLOC=malloc \
    "$python" -m pytest -q --capture=sys tests/codec/{common,entropy,frame,simd} tests/api/test_{round_trip,operator}.py \
    tests/ops/test_{standalone,rows,attention,elementwise,linear,tier_products}.py \
    -k "not portable and not every_bit_flip_and and not truncation_of_the_operators and not same_bytes"
