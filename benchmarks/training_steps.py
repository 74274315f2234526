"""Peak memory and time of training steps: python -m benchmarks.training_steps

Each run is a fresh process, as a step leaves the heap in a state that the next one gains or pays for.
The runs that are compared take turns, a step each, so that they meet the same noise. Linux only.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
import warnings
import zlib
from contextlib import nullcontext
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from benchmarks.memory import MIB, peak_growth_mib, status_mib
from benchmarks.training_models import BF16, FP32, IMAGES, RESNET, TOKENS, WORKLOADS, widen_bfloat16_products
from hans.integrations.torch import compress_activations, team
from hans.integrations.torch.activations import bursts, heap

MODELS = {"fp32": FP32, "bf16": BF16, "resnet": RESNET}
MIN_FALL, MAX_COST = 0.8, 0.08
WARM_UP = 2  # steps; the second is the first to run beside the optimizer's state
REMOVALS = {
    "openmp": lambda: setattr(team, "_team_entry", lambda: 0),
    "trim": lambda: setattr(heap, "_malloc_trim", lambda: None),
    "bursts": lambda: setattr(bursts, "MAX_SAVES", 1),
    "use-count": lambda: delattr(torch._C, "_storage_Use_Count"),
}


@dataclass
class Run:
    peaks: dict[str, float] = field(default_factory=dict)  # MiB of the whole process, in each phase
    seconds: list[float] = field(default_factory=list)
    faults: int = 0  # in the last step
    saved_mib: float = 0
    coding_seconds: float = 0
    gradients: int = 0  # a checksum of every step's

    @property
    def peak(self) -> float:
        return max(self.peaks.values())

    @property
    def step_seconds(self) -> float:
        return statistics.median(self.seconds[WARM_UP:])

    def measure(self, phase: str, call):
        before, start = status_mib("VmRSS"), time.perf_counter()
        growth, result = peak_growth_mib(call)
        self.seconds[-1] += time.perf_counter() - start
        self.peaks[phase] = max(self.peaks.get(phase, 0), before + growth)
        return result


def has_bfloat16_products() -> bool:
    return any(flag.endswith("bf16") for flag in Path("/proc/cpuinfo").read_text().split())


def page_faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def train(
    name: str, compressed: bool, recomputes: bool, options: argparse.Namespace, turns: Connection
) -> None:
    """Takes a step whenever it is asked to, and answers with the run so far."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(options.threads)
    for removed in options.without:
        REMOVALS[removed]()
    widening = widen_bfloat16_products() if name == BF16 and not has_bfloat16_products() else None
    workload, run = WORKLOADS[name](), Run()
    if recomputes:
        workload.model.gradient_checkpointing_enable({"use_reentrant": False})
    optimizer = torch.optim.AdamW(workload.model.parameters(), lr=1e-5, fused=not options.unfused)
    context = compress_activations(threads=options.threads, level=options.level)

    def forward():
        optimizer.zero_grad()
        with context if compressed else nullcontext() as stats:
            return workload.loss(len(run.seconds)), stats

    turns.send(run)
    for _ in range(options.steps):
        turns.recv()
        run.seconds.append(0)
        earlier_faults = page_faults()
        loss, stats = run.measure("forward", forward)
        run.measure("backward", loss.backward)
        run.measure("optimizer", optimizer.step)
        run.faults = page_faults() - earlier_faults
        if stats:
            run.saved_mib = max(run.saved_mib, (stats.original_bytes - stats.resident_bytes) / MIB)
            run.coding_seconds = stats.compress_seconds + stats.decompress_seconds
        for parameter in workload.model.parameters():
            run.gradients = zlib.crc32(parameter.grad.reshape(-1).view(torch.uint8).numpy(), run.gradients)
        turns.send(run)
    turns.recv()  # ending now would disturb the other's last step
    del widening


def plain_and_compressed(name: str, recomputes: bool, options: argparse.Namespace) -> list[Run]:
    fork, ends, processes = multiprocessing.get_context("fork"), [], []  # this process never runs an operator
    for compressed in (False, True):
        ours, theirs = fork.Pipe()
        processes.append(
            fork.Process(target=train, args=(name, compressed, recomputes, options, theirs), daemon=True)
        )
        processes[-1].start()
        theirs.close()
        ends.append(ours)
    runs = [end.recv() for end in ends]
    for _ in range(options.steps):
        for number, end in enumerate(ends):
            end.send(None)
            runs[number] = end.recv()
    for end, process in zip(ends, processes, strict=True):
        end.send(None)
        process.join()
    return runs


def print_run(name: str, method: str, run: Run, plain: Run, has_targets: bool = False) -> None:
    fall, cost = plain.peak - run.peak, run.step_seconds / plain.step_seconds - 1
    peak = f"{run.peak:.0f} MiB, {max(run.peaks, key=run.peaks.__getitem__)}"
    step = f"{run.step_seconds:.2f} s"
    if run is not plain:
        peak, step = f"{peak}; {-fall:+.0f}", f"{step}; {cost:+.1%}"
    saved = f"{run.saved_mib:.0f} MiB, in {run.coding_seconds:.2f} s" if run.saved_mib else ""
    met = ""
    if has_targets:
        is_lower, is_quick = fall >= MIN_FALL * run.saved_mib, cost <= MAX_COST
        met = f"peak {'yes' if is_lower else 'NO'} ({fall / run.saved_mib:.0%})"
        met += f", time {'yes' if is_quick else 'NO'}"
    equal = "equal" if run.gradients == plain.gradients else "DIFFER"
    print(
        f"| {name} | {method} | {peak} | {saved} | {step} | {run.faults // 1000}k | {equal} | {met} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--recompute", nargs="*", choices=["fp32", "bf16"], default=[],
                        help="the models that are also run with gradient checkpointing")  # fmt: skip
    parser.add_argument("--runs", type=int, default=1, help="pairs of a plain and a compressed run")
    parser.add_argument("--steps", type=int, default=5, help="in each run; at least 3")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--level", default="fastest")
    parser.add_argument("--unfused", action="store_true", help="AdamW as it is by default, with temporaries")
    parser.add_argument("--without", nargs="+", choices=REMOVALS, default=[], help="to see what it buys")
    options = parser.parse_args()
    if options.steps <= WARM_UP or options.runs < 1:
        parser.error("it takes at least one run of three steps")
    print(f"{options.steps} steps of {TOKENS} tokens or {IMAGES} images, AdamW, {options.threads} threads")
    print(
        f"Targets: a peak lower by {MIN_FALL:.0%} of the bytes saved, a step at most {MAX_COST:.0%} longer\n"
    )
    print("| model | method | peak of the process | saved, by `stats` | step | faults | gradients | met |")
    print("|---|---|---|---|---|---|---|---|", flush=True)
    for key in options.models:
        name = MODELS[key]
        for _ in range(options.runs):
            plain, compressed = plain_and_compressed(name, False, options)
            print_run(name, "plain", plain, plain)
            print_run(name, "hans", compressed, plain, has_targets=True)
        if key in options.recompute:
            for method, run in zip(
                ("checkpointing", "both"), plain_and_compressed(name, True, options), strict=True
            ):
                print_run(name, method, run, plain)


if __name__ == "__main__":
    main()
