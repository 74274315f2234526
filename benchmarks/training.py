"""The size of activations, and checkpoints, against their targets: python -m benchmarks.training"""

import argparse
import multiprocessing
from collections.abc import Callable
from typing import Any

import torch

from benchmarks.memory import MIB
from benchmarks.training_activations import forward_growth, offloaded_stats, zstd_share
from benchmarks.training_checkpoints import checkpoint_costs
from benchmarks.training_models import BF16, FP32, IMAGES, RESNET, TOKENS, WORKLOADS


def print_row(what: str, measured: str, target: str, is_met: bool) -> None:
    print(f"| {what} | {measured} | {target} | {'yes' if is_met else 'NO'} |", flush=True)


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        return fresh.apply(function, arguments)


def _growth(name: str, compressed: bool) -> Any:
    return forward_growth(WORKLOADS[name](), compressed)


def size_and_memory() -> None:
    for name in (BF16, RESNET):
        plain, _ = in_fresh_process(_growth, name, False)
        growth, stats = in_fresh_process(_growth, name, True)
        share, saved = (
            stats.resident_bytes / stats.original_bytes,
            stats.original_bytes - stats.resident_bytes,
        )
        measured = f"{share:.1%} of {stats.original_bytes / MIB:.0f} MiB"
        if name == BF16:
            print_row(f"{name}: resident share", measured, "at most 66%", share <= 0.66)
            stats = offloaded_stats(WORKLOADS[name]())
            share = stats.resident_bytes / stats.original_bytes
            print_row(f"{name}: with mantissa offloaded", f"{share:.1%}", "at most 15%", share <= 0.15)
        else:
            peer = zstd_share(WORKLOADS[name]())
            print_row(f"{name}: resident share", measured, f"below zstd -3's {peer:.1%}", share < peer)
        print_row(
            f"{name}: memory growth in the forward pass",
            f"{plain / MIB:.0f} to {growth / MIB:.0f} MiB: {(plain - growth) / saved:.0%} of the bytes saved",
            "falls by at least 75% of them",
            plain - growth >= 0.75 * saved,
        )


def checkpoints(rounds: int) -> None:
    workload = WORKLOADS[FP32]()
    optimizer = torch.optim.AdamW(workload.model.parameters(), lr=1e-4, fused=True)
    for step in range(6):
        optimizer.zero_grad()
        workload.loss(step).backward()
        optimizer.step()
    costs = checkpoint_costs(workload.model, optimizer, rounds)
    torchs, cost = costs["plain"], costs["hans"]
    what, share = f"{FP32}, and AdamW: checkpoint", cost.size / torchs.size
    print_row(f"{what} size", f"{share:.1%} of {torchs.size / MIB:.0f} MiB", "at most 80%", share <= 0.8)
    for action, ours, plain in (
        ("save", cost.save_seconds, torchs.save_seconds),
        ("load", cost.load_seconds, torchs.load_seconds),
    ):
        print_row(f"{what} {action}", f"{ours:.2f} s", f"at most plain's {plain:.2f} s", ours <= plain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["activations", "checkpoints"], help="run one half")
    parser.add_argument("--rounds", type=int, default=2, help="timed saves and loads of each kind")
    options = parser.parse_args()
    print(f"{TOKENS} tokens or {IMAGES} images a step, {torch.get_num_threads()} threads\n")
    print("| what | measured | target | met |\n|---|---|---|---|", flush=True)
    if options.only != "checkpoints":
        size_and_memory()
    if options.only != "activations":
        checkpoints(options.rounds)


if __name__ == "__main__":
    main()
