"""What the benchmarks of a GPU and of threads share: their options, their tensor and their clock."""

import argparse
import time
from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

MEBIBYTE = 2**20
DISTINCT_VALUES = 2**23  # far more than a segment, so that repeating them changes no result
MIN_ROUNDS = 2


def parse_options(description: str | None, mebibytes: Sequence[float]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--mebibytes", type=float, nargs="+", default=mebibytes, help="the tensors' sizes")
    parser.add_argument("--seconds", type=float, default=0.1, help="for which each call is repeated")
    return parser.parse_args()


def normal_weights(mebibytes: float) -> np.ndarray:
    count = int(mebibytes * MEBIBYTE) // 2
    values = np.random.default_rng(0).standard_normal(min(count, DISTINCT_VALUES), np.float32) / 50
    return np.resize(values.astype(ml_dtypes.bfloat16), count)


def best_seconds(call: Callable[[], object], seconds: float) -> float:
    times, end = [], time.perf_counter() + seconds
    while len(times) < MIN_ROUNDS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_head(title: str, *columns: object) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" * len(columns) + "|", flush=True)
