#!/usr/bin/env bash
# Builds hans for the other architecture, runs it on Debian's Python under qemu, and compares its output
# with this machine's, and its operators with NumPy.
# Needs that architecture's gcc and qemu-user; the rest is unpacked under build/.
set -euo pipefail
python=$(realpath --no-symlinks "$1")
if [ "$(uname -m)" = x86_64 ]; then machine=aarch64 debian=arm64 simd=neon; else machine=x86_64 debian=amd64 simd=avx2; fi
work=$PWD/build/cross root=$PWD/build/cross/root

if [ ! -e "$root/ready" ]; then
    mkdir -p "$work"/apt/{lists,archives}/partial "$root"
    touch "$work/apt/status"
    apt=(apt-get -qq -o APT::Architecture=$debian -o APT::Architectures::=$debian -o APT::Sandbox::User="$(id -un)"
        -o Dir::State="$work/apt" -o Dir::State::status="$work/apt/status" -o Dir::Cache="$work/apt")
    "${apt[@]}" update
    "${apt[@]}" install -y --download-only --no-install-recommends python3 libpython3-dev libstdc++6
    for package in "$work"/apt/archives/*.deb; do dpkg-deb --extract "$package" "$root"; done
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
    [ $machine = aarch64 ] || { mkdir -p "$root/lib64" && ln -sf ../lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 "$root/lib64/"; }
fi
version=$(basename "$root"/usr/include/python3.*)
if [ ! -e "$root/ready" ]; then
    "$python" -m pip install --quiet --upgrade --target "$work/site" --only-binary :all: --python-version "${version#python}" \
        --platform manylinux_2_28_$machine --platform manylinux_2_27_$machine --platform manylinux2014_$machine \
        numpy ml_dtypes zstandard tqdm
    touch "$root/ready"
fi

rm -rf "$work/site/hans"
find hans -name '*.py' -print0 | xargs -0 cp --parents -t "$work/site"
"$python" setup.py --version >/dev/null # generates the C
cc="$machine-linux-gnu-gcc -shared -fPIC -fwrapv -fno-strict-aliasing -w -I$root/usr/include/$version -idirafter $root/usr/include -Ihans/codec/common -Iops/simd"
find ops hans/core hans/codec hans/files -name '*.pyx' | while read -r source; do
    module=${source%.pyx}
    case $module in
        hans/codec/simd/_dispatch) extra="-O3 hans/codec/simd/*.c" ;;
        ops/_loops) extra="-O3 ops/simd/*.c" ;;
        */quantised/_fields) extra=-O2 ;; # from here on, gcc fuses products and sums
        ops/*) extra=-O0 ;;
        *) extra=-O1 ;;
    esac
    echo "$cc $extra build/cython/$module.c -lm -o $work/site/hans/${module#hans/}.so"
done | xargs -d '\n' -n 1 -P "$(nproc)" sh -c

"$python" -m tests.platforms.digests >"$work/native.txt"
ln -sfn "$PWD/tests" "$work/site/tests"
emulate() {
    (cd "$work/site" && HANS_SIMD=$simd OPENBLAS_NUM_THREADS=1 env -u OPENBLAS_CORETYPE \
        qemu-$machine -cpu max -L "$root" "$root/usr/bin/$version" -m "$1")
}
emulate tests.platforms.digests >"$work/emulated.txt"
diff "$work/native.txt" "$work/emulated.txt"
echo "$simd under qemu: $(wc -l <"$work/emulated.txt") outputs round-trip, and equal this machine's"
checked=$(emulate tests.ops.against_numpy)
echo "$machine under qemu: $checked results of the operators agree with NumPy"
