#!/usr/bin/env bash
# Runs the GPU tests without a GPU: the kernels' source and a stand-in for the driver are built for the CPU,
# with AddressSanitizer and UBSan. Further arguments go to pytest.
set -euo pipefail
python=$1 work=$PWD/build/emulated
shift
mkdir -p "$work"
if [ -n "$(find hans/cuda/kernels tests/cuda/emulator/*.{h,cpp} -newer "$work/libcuda.so.1" 2>&1)" ]; then
    g++ -std=c++17 -O1 -g1 -shared -fPIC -fvisibility-inlines-hidden -Wl,-Bsymbolic,-soname,libcuda.so.1 \
        -fno-strict-aliasing -fcf-protection=none -fsanitize=address,undefined -fno-sanitize-recover=all \
        -Ihans/cuda/kernels tests/cuda/emulator/driver.cpp -o "$work/libcuda.so.1"
fi
# Under the sanitizer's dlopen, NVRTC no longer finds the library that lies beside it.
nvrtc=$("$python" -c 'import cuda.pathfinder as finder; print(finder.load_nvidia_dynamic_lib("nvrtc").abs_path)')
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libubsan.so) $(gcc -print-file-name=libstdc++.so)" \
    LD_LIBRARY_PATH="$work:$(dirname "$nvrtc")" ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0 \
    HANS_TEST_EMULATED=1 "$python" -m pytest -q --capture=sys tests/cuda "$@"
