# Sourced, with $python set. Enters a copy of the project that is built with AddressSanitizer, UBSan and
# libFuzzer's coverage counters. The tests and the fuzzers share it, and only what has changed is rebuilt.
work=$PWD/build/sanitized
[ "$work/build" -nt "${BASH_SOURCE[0]}" ] || rm -rf "$work"
mkdir -p "$work"
find "$work" -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
find hans ops tests fuzz setup.py pyproject.toml README.md -type f ! -name '*.so' ! -name '*.pyc' -print0 |
    xargs -0 cp -p --parents -t "$work"
# Cython rewrites whichever of these is older than its sources.
[ ! -d build/cython ] || cp -rpu --parents build/cython "$work"
cd "$work"
# Counters only: tracing each comparison would slow the kernels, to guess checksums that the targets repair.
flags="-O1 -g1 -DHANS_ROLLED -fsanitize=address,undefined -fno-sanitize-recover=all -fsanitize-coverage=inline-8bit-counters,pc-table"
CC=tests/platforms/quick_clang.sh LDSHARED="clang -shared" HANS_CFLAGS="$flags ${HANS_CFLAGS:-}" \
    "$python" setup.py --quiet build_ext --inplace >/dev/null
export ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1
