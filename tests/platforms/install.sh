#!/usr/bin/env bash
# Builds the sdist, and the wheel from it, and tests that wheel outside the checkout: with the oldest dependencies
# that it claims, and under the oldest Python if this machine has that.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
version=$(sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
mapfile -t floors < <(sed -n 's/^dependencies = //p' pyproject.toml | grep -o '[a-z_]*>=[0-9.]*' | sed 's/>=/==/')
for oldest in "python$version" "$(pyenv prefix "$version" 2>/dev/null || true)/bin/python$version" "$python"; do
    "$oldest" -m venv "$work/venv" 2>/dev/null && break
done
quietly() { "$@" >"$work/log" 2>&1 || { cat "$work/log"; exit 1; }; }
quietly "$python" -m build --sdist --outdir "$work" .
cp -r tests "$work"
cd "$work"
HANS_CFLAGS=-O1 quietly venv/bin/pip wheel --no-deps --no-cache-dir ./*.tar.gz
quietly venv/bin/pip install ./*.whl "${floors[@]}" pytest hypothesis google-crc32c
venv/bin/hans --version
venv/bin/python -m pytest -q tests/test_golden.py tests/codec/test_{round_trip,operator}.py
venv/bin/python - <<'PYTHON'
import importlib.metadata
import platform

import numpy as np

import hans

x = np.linspace(0, 1, 65536, dtype=np.float32)
assert hans.ops.gather(x, np.array([7])) == x[7]
files = [file for file in importlib.metadata.files("hans-codec") if file.parts[0] != ".."]
assert {file.parts[0].split("-")[0] for file in files} == {"hans", "hans_codec"}
assert {"py.typed", "view.pyi", "kernels.cu", "warp.cuh"} <= {file.name for file in files}
assert not [file for file in files if file.suffix == ".c"]
print(f"the sdist builds a wheel that works, under Python {platform.python_version()} and NumPy {np.__version__}")
PYTHON
