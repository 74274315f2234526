"""The companion operators beside PyTorch and NumPy, then a language model on them. Prints Markdown.

python -m benchmarks.operators [--threads N] [--only operators|model]
"""

import argparse
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from benchmarks import language_model
from benchmarks.models import TUNED
from benchmarks.timing import keep_allocator_warm
from hans.core.cpus import available_cpus

if TYPE_CHECKING:
    from benchmarks.operator_cases import Case

BUDGET_SECONDS = 0.1
SETTLE_SECONDS = 0.03  # lets the previous library's threads stop spinning


def best_ms(call: Callable[[], Any]) -> float:
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    while len(times) < 3 or sum(times) < BUDGET_SECONDS:
        times.append(language_model.seconds(call))
    return min(times) * 1e3


def check_agreement(case: "Case") -> None:
    ours, theirs = ([r] if not isinstance(r, list) else r for r in (case.ours(), case.pytorch()))
    for a, b in zip(ours, theirs, strict=True):
        a, b = a.float().flatten(), b.float().flatten()
        if not (a - b).norm() <= 0.02 * b.norm():
            raise AssertionError(f"{case.name} disagrees with PyTorch")


def print_cases(cases: Iterable["Case"]) -> None:
    for case in cases:
        check_agreement(case)
        ours, pytorch = best_ms(case.ours), best_ms(case.pytorch)
        numpy = case.numpy and best_ms(case.numpy)
        ratio = min(pytorch, numpy or pytorch) / ours
        print(
            f"| {case.name} | {ours:.2f} | {pytorch:.2f} | {f'{numpy:.2f}' if numpy else ''} | {ratio:.2f}x "
            f"| {case.goal}x{'' if ratio >= case.goal else ', missed'} |",
            flush=True,
        )


def main() -> None:
    # Imported here, so that the process in which memory is measured stays without torch.
    import torch

    from benchmarks.operator_cases import operation_cases, standalone_cases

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
        print("| operator | hans ms | PyTorch ms | NumPy ms | speed over the faster peer | goal |")
        print("|---|---|---|---|---|---|")
        print_cases(standalone_cases(dtype, options.threads))
        print_cases(operation_cases(dtype, options.threads))
    if options.only != "operators":
        language_model.report(options.model, options.threads)


if __name__ == "__main__":
    main()
