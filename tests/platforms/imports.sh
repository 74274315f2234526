#!/usr/bin/env bash
# Runs import-linter, which reads only Python, on a copy in which each Cython module is a list of its imports.
set -euo pipefail
linter=$(realpath --no-symlinks "$1") work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
find hans pyproject.toml \( -name '*.py' -o -name '*.toml' \) -print0 | xargs -0 cp --parents -t "$work"
find hans ops -name '*.pyx' -o -name '*.pxd' | while read -r source; do
    module=${source/#ops/hans/ops}
    sed -nE 's/^ *(from|c?import) (hans[a-z0-9_.]*).*/import \2/p' "$source" >>"$work/${module%.*}.py"
done
cd "$work" && "$linter" --no-cache --no-logo
