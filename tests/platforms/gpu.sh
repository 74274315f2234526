#!/usr/bin/env bash
# The GPU tests and benchmark, on a real GPU. It installs nothing: docs/gpu.md lists what Python must have.
set -euo pipefail
python=$1
export HANS_TEST_GPU=1 HF_HUB_OFFLINE=1
"$python" setup.py --quiet build_ext --inplace
"$python" -m pytest -q tests/cuda
if command -v compute-sanitizer >/dev/null; then
    for tool in memcheck racecheck synccheck; do
        # A caching allocator would hide where each buffer ends. The driver is asked about pageable memory on purpose.
        PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $tool --error-exitcode 1 --report-api-errors no \
            "$python" -m pytest -q tests/cuda -k "(same_bytes and torch) or damage or lie_anywhere or ragged_lengths"
    done
else
    echo "compute-sanitizer is not installed, so its checks were left out"
fi
"$python" -m benchmarks.gpu
