#!/usr/bin/env bash
# run.sh PYTHON CORPUS [libFuzzer's flags]: fuzzes each target, or those in $TARGETS, one to a core.
# The corpus keeps what was learned. A finding is saved beside it, with the log.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
corpus=$(realpath -m "$2")
shift 2
"$python" -m fuzz.seed "$corpus"
source tests/platforms/sanitized_build.sh
# libFuzzer looks for a custom mutator as it is loaded, and silently does without one that comes later.
atheris=$("$python" -c 'import atheris; print(atheris.path())')
runtime=$atheris/asan_with_fuzzer.so:$(echo "$atheris"/atheris/custom_mutator.*.so)
export ASAN_OPTIONS=$ASAN_OPTIONS:malloc_context_size=2:quarantine_size_mb=32

fuzz() {
    local target=$1 log=$corpus/$1.log
    shift
    if LD_PRELOAD=$runtime PYTHONHASHSEED=0 "$python" -m fuzz "$target" "$corpus/$target" \
        -artifact_prefix="$corpus/$target-" -print_funcs=0 -timeout=30 -malloc_limit_mb=100 -rss_limit_mb=3000 \
        "$@" >"$log" 2>&1; then
        echo "$target: $(grep '^Done' "$log")"
    else
        tail -n 60 "$log"
        return 1
    fi
}
export -f fuzz
export python corpus runtime
printf '%s\n' ${TARGETS:-$("$python" -c 'from fuzz.targets import NAMES; print(*NAMES)')} |
    xargs -P "$(nproc)" -I {} bash -c 'fuzz "$@"' - {} "$@"
