#!/usr/bin/env bash
# Runs the kernels' tests on a copy built with AddressSanitizer and UBSan.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
work=$PWD/build/sanitized
rm -rf "$work" && mkdir -p "$work"
find hans ops tests setup.py pyproject.toml README.md -type f ! -name '*.so' ! -name '*.pyc' -print0 | xargs -0 cp --parents -t "$work"
cd "$work"
HANS_CFLAGS="-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all" "$python" setup.py --quiet build_ext --inplace >/dev/null
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libubsan.so) $(gcc -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 PYTHONMALLOC=malloc \
    "$python" -m pytest -q --capture=sys tests/codec/test_{damage,round_trip,instruction_sets,operator}.py \
    tests/ops/test_{standalone,rows,attention,elementwise}.py
