"""The companion operators beside PyTorch and NumPy, then a language model on them. Prints Markdown.

python -m benchmarks.operators [--threads N] [--only operators|model]
"""

import argparse
import math
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from benchmarks import language_model
from benchmarks.models import TUNED
from benchmarks.timing import keep_allocator_warm
from hans.core.cpus import available_cpus

if TYPE_CHECKING:
    from benchmarks.operator_cases import Case

TIMED = ("ours", "pytorch", "numpy", "bare")
ROUNDS = 4
ROUND_SECONDS = 0.02
SETTLE_SECONDS = 0.02  # lets the previous library's threads stop spinning


def best_ms(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Rounds are interleaved, as the machine's speed drifts."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(ROUNDS):
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS)
            times: list[float] = []
            while sum(times) < ROUND_SECONDS:
                times.append(language_model.seconds(call))
            best[name] = min(best[name], min(times) * 1e3)
    return best


def check_agreement(case: "Case") -> None:
    ours, theirs = ([r] if not isinstance(r, list) else r for r in (case.ours(), case.pytorch()))
    for a, b in zip(ours, theirs, strict=True):
        a, b = a.float().flatten(), b.float().flatten()
        if not (a - b).norm() <= 0.02 * b.norm():
            raise AssertionError(f"{case.name} disagrees with PyTorch")


def print_cases(cases: Iterable["Case"]) -> None:
    for case in cases:
        check_agreement(case)
        calls = {name: call for name in TIMED if (call := getattr(case, name))}
        times = best_ms(calls)
        ratio = min(times["pytorch"], times.get("numpy", math.inf)) / times["ours"]
        cells = " | ".join(f"{times[name]:.2f}" if name in times else "" for name in TIMED)
        verdict = "" if ratio >= case.goal else ", missed"
        print(f"| {case.name} | {cells} | {ratio:.2f}x | {case.goal}x{verdict} |", flush=True)


def main() -> None:
    # Imported here, so that the process in which memory is measured stays without torch.
    import torch

    from benchmarks.operator_cases import mode_cases, operation_cases, standalone_cases

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=available_cpus())
    parser.add_argument("--only", choices=["operators", "model"])
    parser.add_argument("--model", default=TUNED, help="the Hub id of a Llama-style model in BF16")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    keep_allocator_warm()
    print(f"# Operators on {options.threads} threads, beside PyTorch {torch.__version__}")
    for dtype in (torch.float32, torch.bfloat16, torch.float16) if options.only != "model" else ():
        print(f"\n## {str(dtype).removeprefix('torch.')}\n")
        print("| operator | hans ms | PyTorch ms | NumPy ms | bare ms | speed over the faster peer | goal |")
        print("|---|---|---|---|---|---|---|")
        for cases in (standalone_cases, operation_cases, mode_cases):
            print_cases(cases(dtype, options.threads))
    if options.only != "operators":
        language_model.report(options.model, options.threads)


if __name__ == "__main__":
    main()
