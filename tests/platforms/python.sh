#!/usr/bin/env bash
# python.sh VERSION: prints the path of a Python of exactly that version, such as 3.10, or fails.
# One that this machine lacks comes from conda-forge, and is kept under build/.
set -euo pipefail
version=$1 prefix=$PWD/build/pythons/$1
pyenv=$(pyenv prefix "$version" 2>/dev/null || true)

find_python() {
    for python in "python$version" "$pyenv/bin/python$version" "$prefix/bin/python$version"; do
        "$python" -c "import ensurepip, sys; assert sys.version.startswith('$version.'); print(sys.executable)" \
            2>/dev/null && return
    done
}

find_python && exit
if ! command -v micromamba >/dev/null; then
    echo "Python $version is needed: put python$version or micromamba on PATH" >&2
    exit 1
fi
micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "python=$version" >&2
find_python
