"""The GPU back end, beside a device-to-device copy. Needs torch with CUDA, and no network.

python -m benchmarks.gpu [--mebibytes 1024] [--rounds 10]
"""

import argparse
import time

import torch

import hans


def best_seconds(call, rounds):
    """Whole calls, with their waits and their Python. The first one warms up."""
    times = []
    for _ in range(rounds + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times[1:])


def same_bits(a, b):
    return torch.equal(a.cpu().view(torch.int16), b.cpu().view(torch.int16))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mebibytes", type=int, default=1024)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    on_host = (torch.randn(options.mebibytes * 256, 2048, generator=torch.manual_seed(0)) / 50).bfloat16()
    x = on_host.cuda()
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    pdf, *buffers = hans.encode(x)
    offloaded = (None, torch.empty(x.numel(), dtype=torch.uint8, pin_memory=True), None, None)
    split = hans.encode(x, out=offloaded)[1:]
    frames = {level: hans.compress(on_host, level=level) for level in ("fast", "small")}
    coded = sum(buffer.nbytes for buffer in buffers)
    cases = {
        "device-to-device copy": (x.nbytes, lambda: out.copy_(x)),
        "encode": (coded, lambda: hans.encode(x)),
        "encode, given the pdf": (coded, lambda: hans.encode(x, pdf=pdf)),
        "decode": (coded, lambda: hans.decode(*buffers, out=out)),
        "encode, mantissa to pinned memory": (coded, lambda: hans.encode(x, pdf=pdf, out=offloaded)),
        "decode, mantissa from pinned memory": (coded, lambda: hans.decode(*split, out=out)),
        "decompress from the host, fast": (
            len(frames["fast"]),
            lambda: hans.decompress(frames["fast"], out=out),
        ),
        "decompress from the host, small": (
            len(frames["small"]),
            lambda: hans.decompress(frames["small"], out=out),
        ),
        "plain copy from the host": (x.nbytes, on_host.cuda),
    }
    print(f"\n{torch.cuda.get_device_name()}, {options.mebibytes} MiB of normal BF16 values\n")
    print("| | size | GB/s |\n|---|---|---|")
    for name, (size, call) in cases.items():
        out.zero_()
        seconds = best_seconds(call, options.rounds)
        if name.startswith("deco") and not same_bits(out, x):
            raise AssertionError(f"{name} did not restore the tensor")
        print(f"| {name} | {100 * size / x.nbytes:.2f}% | {x.nbytes / seconds / 1e9:.1f} |", flush=True)


if __name__ == "__main__":
    main()
