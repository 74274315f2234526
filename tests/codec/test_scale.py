"""Large inputs, many calls, many threads."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hans
from tests.helpers import LEVELS, noise, round_trip, weights


@pytest.mark.parametrize("size", [2**31 + 1, 2**32 + 1])
def test_sizes_beyond_32_bits(size):
    x = np.zeros(size, np.uint8)
    marks = [0, 2**31 - 5000, size - 5000]
    for seed, start in enumerate(marks):
        x[start : start + 5000] = noise(5000, seed)
    restored = hans.decompress(hans.compress(x))
    assert restored.shape == x.shape
    assert all((restored[start : start + 5000] == x[start : start + 5000]).all() for start in marks)
    assert np.count_nonzero(restored) == np.count_nonzero(x)


def test_round_trips_hold_on_to_nothing():
    data = bytearray(weights(20_000).tobytes())
    round_trip(data, dtype="bfloat16")
    tracemalloc.start()
    for _ in range(1000):
        round_trip(data, dtype="bfloat16")
    gc.collect()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 20_000
    data.extend(b"resizable again")


def test_eight_threads_at_once():
    def work(seed):
        x = np.concatenate([weights(400_000, seed=seed), np.resize(weights(500), 200_000)])
        return {round_trip(x, level=LEVELS[seed % 2], threads=3) for _ in range(6)}

    with ThreadPoolExecutor(8) as callers:
        assert [len(blobs) for blobs in callers.map(work, range(8))] == [1] * 8
