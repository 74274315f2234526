"""The GPU back end, beside a device-to-device copy. Needs torch with CUDA, and no network.

python -m benchmarks.gpu [--mebibytes 4 32 1024] [--seconds 0.1]
"""

import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.autograd import DeviceType
from torch.profiler import profile

import hans
from benchmarks.repeated_calls import best_seconds, normal_weights, parse_options, print_head, print_row

PROFILED_ROUNDS = 3
LINK_COPIES = "Memcpy HtoD", "Memcpy DtoH"


@dataclass
class Case:
    name: str
    call: Callable[[], Any]
    is_right: Callable[[], bool]  # makes the call, and compares with the CPU's result
    coded_bytes: int

    def finish(self) -> None:
        self.call()
        torch.cuda.synchronize()


def same_bytes(tensor: torch.Tensor, expected: np.ndarray) -> bool:
    return np.array_equal(tensor.cpu().view(torch.uint8).numpy(), expected.view(np.uint8))


def cases(weights: np.ndarray) -> Iterator[Case]:
    """The CPU makes what is decoded and what is expected, so one faulty kernel spoils only its own rows."""
    on_host = torch.from_numpy(weights.view(np.int16)).view(torch.bfloat16)
    zeros = torch.zeros_like(on_host)
    x, out = on_host.cuda(), zeros.cuda()
    frames = {level: hans.compress(weights, level=level) for level in ("fastest", "fast", "small")}
    expected = hans.encode(weights)
    pdf, mantissa, fixed, var = (buffer.cuda() for buffer in hans.encode(on_host))
    coded = sum(buffer.nbytes for buffer in expected[1:])
    pinned, pinned_out = (
        torch.empty(mantissa.shape, dtype=mantissa.dtype, pin_memory=True) for _ in range(2)
    )
    pinned.copy_(mantissa)

    def restoring(name: str, call: Callable[..., Any], size: int) -> Case:
        return Case(
            name, partial(call, out=out), lambda: same_bytes(call(out=out.copy_(zeros)), weights), size
        )

    def encoding(name: str, **options: Any) -> Case:
        call = partial(hans.encode, x, **options)
        return Case(name, call, lambda: all(map(same_bytes, call(), expected)), coded)

    yield restoring("device-to-device copy", lambda out: out.copy_(x), x.nbytes)
    yield restoring("copy from the host", lambda out: out.copy_(on_host), x.nbytes)
    compress, fastest = partial(hans.compress, x, level="fastest"), frames["fastest"]
    yield Case("compress to the host, fastest", compress, lambda: compress() == fastest, len(fastest))
    for level, frame in frames.items():
        yield restoring(f"decompress from the host, {level}", partial(hans.decompress, frame), len(frame))
    yield encoding("encode")
    yield encoding("encode, given the pdf", pdf=pdf)
    yield restoring("decode", partial(hans.decode, mantissa, fixed, var), coded)
    yield restoring("decode, mantissa in pinned memory", partial(hans.decode, pinned, fixed, var), coded)
    yield encoding("encode, mantissa to pinned memory", pdf=pdf, out=(None, pinned_out, None, None))


def kernel_microseconds(events: Iterable[Any]) -> Counter[str]:
    """By name, of what ran on the device; copies over the link are left out."""
    times: Counter[str] = Counter()
    for event in events:
        if event.device_type == DeviceType.CUDA and not event.name.startswith(LINK_COPIES):
            times[event.name] += event.time_range.elapsed_us()
    return times


def time_calls(case: Case, nbytes: int, seconds: float) -> list[str]:
    if not case.is_right():
        raise AssertionError("the result differs from the CPU's")
    best = best_seconds(case.finish, seconds)
    return [f"{100 * case.coded_bytes / nbytes:.2f}%", f"{nbytes / best / 1e9:.1f}", f"{best * 1e6:.0f}"]


def time_kernels(case: Case, nbytes: int) -> list[str]:
    with profile(acc_events=True) as profiler:
        for _ in range(PROFILED_ROUNDS):
            case.finish()
    times = kernel_microseconds(profiler.events())
    if not times.total():
        return ["", "none recorded"]
    parts = ", ".join(f"{name[:30]} {time / PROFILED_ROUNDS:.0f}" for name, time in times.most_common(4))
    return [f"{nbytes * PROFILED_ROUNDS / times.total() / 1e3:.1f}", parts]


def print_rows(cases: Iterable[Case], measure: Callable[[Case], list[str]]) -> list[Case]:
    """Returns the cases that failed. Time on a GPU is scarce, so the others are still measured."""
    failed = []
    for case in cases:
        try:
            print_row(case.name, *measure(case))
        except Exception as error:
            print_row(case.name, f"FAILED: {error!r}")
            traceback.print_exc()
            failed.append(case)
    return failed


def main() -> int:
    options, name = parse_options(__doc__, (4, 32, 1024)), torch.cuda.get_device_name()
    to_profile, failures = [], 0
    for mebibytes in options.mebibytes:
        weights, title = normal_weights(mebibytes), f"{name}, {mebibytes:g} MiB of BF16"
        listed = list(cases(weights))
        print_head(f"{title}: whole calls, with their Python and their waits", "", "size", "GB/s", "us")
        failed = print_rows(listed, partial(time_calls, nbytes=weights.nbytes, seconds=options.seconds))
        to_profile.append((title, weights.nbytes, [case for case in listed if case not in failed]))
        failures += len(failed)
    for title, nbytes, listed in to_profile:  # last, as launches stay slower once a profiler has been on
        print_head(f"{title}: kernels alone", "", "GB/s", "us in the longest")
        failures += len(print_rows(listed, partial(time_kernels, nbytes=nbytes)))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
