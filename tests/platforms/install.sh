#!/usr/bin/env bash
# Builds the sdist, and the wheel from it, and uses that wheel from outside the checkout.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
HANS_CFLAGS=-O1 "$python" -m build --outdir "$work" . >"$work/log" 2>&1 || { cat "$work/log"; exit 1; }
cd "$work"
"$python" -m venv venv
venv/bin/pip install --quiet ./*.whl
venv/bin/hans --version
venv/bin/python - <<'PYTHON'
import importlib.metadata

import numpy as np

import hans

x = np.linspace(0, 1, 65536, dtype=np.float32)
assert (hans.decompress(hans.compress(x)) == x).all() and (hans.decode(*hans.encode(x)[1:]) == x).all()
assert hans.ops.gather(x, np.array([7])) == x[7]
files = [file for file in importlib.metadata.files("hans-codec") if file.parts[0] != ".."]
assert {file.parts[0].split("-")[0] for file in files} == {"hans", "hans_codec"}
assert {"py.typed", "view.pyi"} <= {file.name for file in files}
assert not [file for file in files if file.suffix == ".c"]
print("the sdist builds a wheel that works")
PYTHON
