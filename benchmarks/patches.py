"""Patches for a step of reinforcement learning: python -m benchmarks.patches [MODEL]

A step gives each BF16 weight a float32 master, uniform within its rounding interval, adds `step` times a
standard normal, and rounds again. The ideal is the entropy of the differences, given the base's exponent.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import zstandard

import hans
from benchmarks import models
from benchmarks.memory import MIB, peak_growth_mib
from benchmarks.models import Tensors

STEPS = (3e-7, 1e-6, 1e-5)


def stepped(weights: np.ndarray, step: float, random: np.random.Generator) -> np.ndarray:
    bits = weights.view(np.uint16).astype(np.int32) << 16
    offsets = random.integers(-(1 << 15), 1 << 15, weights.shape, np.int32)
    masters = np.where(bits << 1 == 0, bits, bits + offsets).view(np.float32)
    return (masters + np.float32(step) * random.standard_normal(weights.shape, np.float32)).astype(
        weights.dtype
    )


def changed_and_ideal(tensors: Tensors, base: Tensors) -> tuple[int, float]:
    """The number of changes, and the ideal size in bytes."""
    counts = np.zeros(1 << 24, np.int64)
    for name, tensor in tensors.items():
        new, old = (x.view(np.uint16).ravel() for x in (tensor, base[name]))
        exponents, at = old >> 7 & 255, np.flatnonzero(new != old)
        np.add.at(counts, exponents[at].astype(np.int64) << 16 | new[at] - old[at], 1)
        counts[:: 1 << 16] += np.bincount(exponents, minlength=256) - np.bincount(
            exponents[at], minlength=256
        )
    rows = counts.reshape(256, -1)
    bits = sum(-(row[row > 0] * np.log2(row[row > 0] / row.sum())).sum() for row in rows if row.any())
    return int(rows[:, 1:].sum()), bits / 8


def xor_and_zstd(tensors: Tensors, base: Tensors) -> int:
    coder = zstandard.ZstdCompressor(1)
    return sum(
        len(coder.compress(x.view(np.uint16) ^ base[name].view(np.uint16))) for name, x in tensors.items()
    )


def seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def copy_into(target: Tensors, source: Tensors) -> None:
    for name, tensor in source.items():
        np.copyto(target[name].view(np.uint16), tensor.view(np.uint16))


def row(tensors: Tensors, base: Tensors, rounds: int) -> list[str]:
    live = {name: tensor.copy() for name, tensor in base.items()}
    making, patch = peak_growth_mib(lambda: hans.make_patch(tensors, base, threads=1))
    applying, _ = peak_growth_mib(lambda: hans.apply_patch(live, patch, threads=1))
    if not all(live[name].tobytes() == tensor.tobytes() for name, tensor in tensors.items()):
        raise AssertionError("the patch did not give the tensors")
    calls = (
        lambda: copy_into(live, base),
        lambda: hans.make_patch(tensors, base, threads=1),
        lambda: hans.apply_patch(live, patch, threads=1),
    )
    copy, make, apply = np.min([[seconds(call) for call in calls] for _ in range(rounds)], axis=0)
    total = sum(tensor.nbytes for tensor in base.values())
    changed, ideal = changed_and_ideal(tensors, base)
    as_file = len(hans.save(tensors, base=base))
    return [
        f"{200 * changed / total:.2f}%",
        *(f"{100 * size / total:.3f}%" for size in (ideal, xor_and_zstd(tensors, base), as_file)),
        f"{100 * len(patch) / total:.3f}% ({len(patch) / ideal:.2f}x)",
        *(f"{total / time / 1e9:.1f} ({copy / time:.2f})" for time in (make, apply)),
        f"{making - len(patch) / MIB:.0f} / {applying:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=models.TUNED)
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    loaded = models.load(arguments.model).items()
    base = {name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in loaded if tensor.ndim == 2}
    columns = "step", "changed", "ideal", "XOR, zstd -1", "`base=`", "patch (of ideal)"
    columns += "make GB/s (of memcpy)", "apply", "extra MiB"
    print("Targets: 1.3x the ideal; 0.3 and 0.5 of memcpy; 16 MiB beside the patch.\n")
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    for step in STEPS:
        random = np.random.default_rng(0)
        tensors = {name: stepped(tensor, step, random) for name, tensor in base.items()}
        print("|", " | ".join([f"{step:g}", *row(tensors, base, arguments.rounds)]), "|", flush=True)


if __name__ == "__main__":
    main()
