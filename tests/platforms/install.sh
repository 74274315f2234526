#!/usr/bin/env bash
# Builds the sdist, and wheels from it, and tests them outside the checkout: under the oldest Python that we claim
# with the oldest dependencies, and under the newest with the newest. torch is too large to install for each.
set -euo pipefail
python=$(realpath --no-symlinks "$1") root=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/source"
quietly() { "$@" >"$work/log" 2>&1 || { cat "$work/log"; exit 1; }; }

oldest=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
newest=$(sed -n 's/.*Python :: \(3\.[0-9]*\)".*/\1/p' pyproject.toml | tail -n 1)
# Of the dependencies, and of the small extras that the oldest Python can have.
mapfile -t floors < <(grep -E '^(dependencies|zarr|hub) = ' pyproject.toml | grep -o '"[a-z_]*>=[0-9.]*"' |
    sed 's/"//g; s/>=/==/')

quietly "$python" -m build --sdist --no-isolation --outdir "$work" .
tar -xf "$work"/*.tar.gz -C "$work/source" --strip-components 1
# With every source in the sdist, the C that the checkout's build generated is what Cython would write again.
for folder in hans ops; do diff -r -x '*.so' -x __pycache__ $folder "$work/source/$folder"; done
mkdir "$work/source/build"
cp -r build/cython "$work/source/build"
cp -r tests "$work"

check() {
    local version=$1 interpreter
    shift
    interpreter=$(cd "$root" && tests/platforms/python.sh "$version")
    "$interpreter" -m venv "$version"
    CC=clang LDSHARED="clang -shared" HANS_CFLAGS="-O0 -DHANS_ROLLED ${HANS_CFLAGS:-}" \
        quietly "$version/bin/pip" wheel --no-deps --wheel-dir "$version" ./source
    quietly "$version/bin/pip" install --no-compile "$(echo "$version"/*.whl)[zarr,hub]" "$@" pytest hypothesis google-crc32c
    "$version/bin/hans" --version
    "$version/bin/python" -m pytest -q tests/platforms/installed.py tests/test_golden.py tests/core/test_pool.py \
        tests/api/test_{round_trip,operator}.py tests/integrations/test_{numcodecs,zarr}.py -k "not dask and not portable"
    echo "the sdist builds a wheel that works under $("$version/bin/python" --version)"
}

cd "$work"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
check "$oldest" "${floors[@]}"
check "$newest"
