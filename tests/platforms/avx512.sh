#!/usr/bin/env bash
# Tests the AVX-512 loops on any machine, in a copy where SIMDe stands in for the instructions.
# Needs Debian's libsimde-dev, and the tree built in place.
set -euo pipefail
python=$(realpath --no-symlinks "$1") work=$PWD/build/avx512
"$python" setup.py --version >/dev/null # generates the C
rm -rf "$work" && mkdir -p "$work"
cp -r hans tests pyproject.toml "$work"
gcc -shared -fPIC -Og -w -Wno-psabi -fwrapv -fno-strict-aliasing -Ihans/codec/common \
    -I"$("$python" -c 'import sysconfig; print(sysconfig.get_path("include"))')" \
    -DHANS_AVX512_STAND_IN="\"$PWD/tests/platforms/avx512_stand_in.h\"" \
    build/cython/hans/codec/simd/_dispatch.c hans/codec/simd/*.c -o "$work"/hans/codec/simd/_dispatch.*.so
cd "$work"
export PYTHONPATH=$work HANS_SIMD=avx512
"$python" -m pytest -q tests/codec/{simd,entropy,frame} tests/api/test_operator.py tests/test_golden.py tests/ops/test_tier_products.py \
    -k "avx512 or same_bytes"
