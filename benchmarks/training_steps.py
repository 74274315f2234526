"""Peak memory and time of training steps: python -m benchmarks.training_steps

Each run is a fresh process, as a step leaves the heap in a state that the next one gains or pays for.
Linux only.
"""

import argparse
import multiprocessing
import time
import warnings
import zlib
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch

from benchmarks.memory import MIB, peak_growth_mib, status_mib
from benchmarks.training_models import BF16, FP32, IMAGES, RESNET, TOKENS, WORKLOADS, widen_bfloat16_products
from hans.integrations.torch import compress_activations, team
from hans.integrations.torch.activations import heap, pages

MODELS = {"fp32": FP32, "bf16": BF16, "resnet": RESNET}
MIN_FALL, MAX_COST = 0.8, 0.08
REMOVALS = {
    "openmp": lambda: setattr(team, "_team_entry", lambda: 0),
    "trim": lambda: setattr(heap, "_malloc_trim", lambda: None),
    "huge-pages": lambda: delattr(pages.mmap, "MADV_HUGEPAGE"),
    "use-count": lambda: delattr(torch._C, "_storage_Use_Count"),
}


@dataclass
class Run:
    peaks: dict[str, float] = field(default_factory=dict)  # MiB of the whole process, in each phase
    seconds: list[float] = field(default_factory=list)
    saved_mib: float = 0
    coding_seconds: float = 0
    gradients: int = 0  # a checksum of the last step's, which depend on all earlier ones

    @property
    def peak(self) -> float:
        return max(self.peaks.values())

    @property
    def step_seconds(self) -> float:
        return min(self.seconds[1:])

    def measure(self, phase: str, call):
        before, start = status_mib("VmRSS"), time.perf_counter()
        growth, result = peak_growth_mib(call)
        self.seconds[-1] += time.perf_counter() - start
        self.peaks[phase] = max(self.peaks.get(phase, 0), before + growth)
        return result


def train(name: str, compressed: bool, recomputes: bool, options: argparse.Namespace) -> Run:
    warnings.simplefilter("ignore")
    torch.set_num_threads(options.threads)
    for removed in options.without:
        REMOVALS[removed]()
    widening = widen_bfloat16_products() if name == BF16 and not options.native_bf16 else None
    workload, run = WORKLOADS[name](), Run()
    if recomputes:
        workload.model.gradient_checkpointing_enable({"use_reentrant": False})
    optimizer = torch.optim.AdamW(workload.model.parameters(), lr=1e-5, fused=not options.unfused)
    context = compress_activations(threads=options.threads, level=options.level)

    def forward():
        optimizer.zero_grad()
        with context if compressed else nullcontext() as stats:
            return workload.loss(len(run.seconds)), stats

    for _ in range(options.steps):
        run.seconds.append(0)
        loss, stats = run.measure("forward", forward)
        run.measure("backward", loss.backward)
        run.measure("optimizer", optimizer.step)
        if stats:
            run.saved_mib = max(run.saved_mib, (stats.original_bytes - stats.resident_bytes) / MIB)
            run.coding_seconds = stats.compress_seconds + stats.decompress_seconds
    for parameter in workload.model.parameters():
        run.gradients = zlib.crc32(parameter.grad.reshape(-1).view(torch.uint8).numpy(), run.gradients)
    del widening
    return run


def in_fresh_process(*arguments) -> Run:
    with multiprocessing.get_context("fork").Pool(1) as fresh:  # this process never runs an operator
        return fresh.apply(train, arguments)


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
    print(f"| {name} | {method} | {peak} | {saved} | {step} | {equal} | {met} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--recompute", nargs="*", choices=["fp32", "bf16"], default=["fp32"],
                        help="the models that are also run with gradient checkpointing")  # fmt: skip
    parser.add_argument("--runs", type=int, default=1, help="pairs of a plain and a compressed run")
    parser.add_argument("--steps", type=int, default=5, help="in each run; at least 2")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--level", default="fastest")
    parser.add_argument("--unfused", action="store_true", help="AdamW as it is by default, with temporaries")
    parser.add_argument("--native-bf16", action="store_true", help="for a processor with BF16 products")
    parser.add_argument("--without", nargs="+", choices=REMOVALS, default=[], help="to see what it buys")
    options = parser.parse_args()
    if options.steps < 2 or options.runs < 1:
        parser.error("it takes at least one run of two steps")
    print(f"{options.steps} steps of {TOKENS} tokens or {IMAGES} images, AdamW, {options.threads} threads")
    print(
        f"Targets: a peak lower by {MIN_FALL:.0%} of the bytes saved, a step at most {MAX_COST:.0%} longer\n"
    )
    print("| model | method | peak of the process | saved, by `stats` | best step | gradients | met |")
    print("|---|---|---|---|---|---|---|", flush=True)
    for key in options.models:
        name = MODELS[key]
        for _ in range(options.runs):
            plain = in_fresh_process(name, False, False, options)
            print_run(name, "plain", plain, plain)
            print_run(name, "hans", in_fresh_process(name, True, False, options), plain, has_targets=True)
        if key in options.recompute:
            print_run(name, "checkpointing", in_fresh_process(name, False, True, options), plain)
            print_run(name, "both", in_fresh_process(name, True, True, options), plain)


if __name__ == "__main__":
    main()
