"""Chains of deltas, and bases of another float type: python -m benchmarks.chains [MODEL]

Each link is a step of reinforcement learning, as in benchmarks.patches, on the model's first matrices.
"""

import argparse
import tempfile
from functools import partial
from itertools import accumulate
from pathlib import Path

import ml_dtypes
import numpy as np

import hans
from benchmarks import models
from benchmarks.models import Tensors
from benchmarks.patches import seconds, stepped
from benchmarks.timing import ram_folder

LENGTHS = (0, 1, 10, 100)
MAX_BYTES = 16 << 20
STEP = 1e-5


def first_matrices(model: str) -> Tensors:
    matrices = {name: x for name, x in models.load(model).items() if x.ndim == 2 and 8 * x.size < MAX_BYTES}
    totals = accumulate(2 * x.size for x in matrices.values())
    return {
        name: x.astype(ml_dtypes.bfloat16)
        for (name, x), total in zip(matrices.items(), totals, strict=True)
        if total <= MAX_BYTES
    }


def check_equal(actual: Tensors, expected: Tensors) -> None:
    if any(actual[name].tobytes() != x.tobytes() for name, x in expected.items()):
        raise AssertionError("the tensors did not come back")


def print_chains(tensors: Tensors, folder: Path, rounds: int) -> None:
    total, random = sum(x.nbytes for x in tensors.values()), np.random.default_rng(0)
    print(f"A model of {total / 1e6:.1f} MB, on one thread.\n")
    print("| deltas | all links, of one model | load the last, ms | per link |\n|---|---|---|---|")
    chain: list[Path] = []
    earlier = None
    for length in range(max(LENGTHS) + 1):
        hans.save_file(tensors, path := folder / f"step-{length}.hans", base=earlier)
        if length in LENGTHS:
            load = partial(hans.load_file, path, base=chain or None, threads=1)
            check_equal(load(), tensors)
            time = 1000 * min(seconds(load) for _ in range(rounds))
            size = sum(link.stat().st_size for link in (*chain, path)) / total
            print(f"| {length} | {size:.1%} | {time:.0f} | {time / (length + 1):.1f} |", flush=True)
        chain.append(path)
        earlier, tensors = tensors, {name: stepped(x, STEP, random) for name, x in tensors.items()}


def print_casts(copy: Tensors) -> None:
    random = np.random.default_rng(0)
    masters = {  # within the interval that rounds to the copy
        name: x.astype("f4") * random.uniform(1 - 2**-9, 1 + 2**-9, x.shape).astype("f4")
        for name, x in copy.items()
    }
    print("\n| saved | alone | against the other |\n|---|---|---|")
    for label, tensors, base in (("BF16 copy", copy, masters), ("FP32 master", masters, copy)):
        delta, total = hans.save(tensors, base=base), sum(x.nbytes for x in tensors.values())
        check_equal(hans.load(delta, base=base), tensors)
        print(f"| {label} | {len(hans.save(tensors)) / total:.2%} | {len(delta) / total:.2%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=models.TUNED)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    tensors = first_matrices(arguments.model)
    with tempfile.TemporaryDirectory(dir=ram_folder()) as folder:
        print_chains(tensors, Path(folder), arguments.rounds)
    print_casts(tensors)


if __name__ == "__main__":
    main()
