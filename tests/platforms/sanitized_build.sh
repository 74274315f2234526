# Sourced, with $python set. Enters a copy of the project that is built with AddressSanitizer, UBSan and
# libFuzzer's coverage counters. The tests and the fuzzers share it, and only what has changed is rebuilt.
work=$PWD/build/sanitized
[ "$work/build" -nt "${BASH_SOURCE[0]}" ] || rm -rf "$work"
mkdir -p "$work"
find "$work" -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
find hans ops tests fuzz setup.py pyproject.toml README.md -type f ! -name '*.so' ! -name '*.pyc' -print0 |
    xargs -0 cp -p --parents -t "$work"
cd "$work"
CC=clang LDSHARED="clang -shared" \
    HANS_CFLAGS="-O1 -g1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all" \
    "$python" setup.py --quiet build_ext --inplace >/dev/null
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
