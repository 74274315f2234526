"""Inputs and comparisons that many tests share."""

import contextlib
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np

import hans
from hans.codec import simd as instruction_sets

BF16 = np.dtype(ml_dtypes.bfloat16)
SEGMENT = 256 * 1024
LEVELS = ["fastest", "fast", "small"]


def weights(shape, dtype=BF16, seed=0):
    return np.random.default_rng(seed).normal(0, 0.02, shape).astype(np.float32).astype(dtype)


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def round_trip(x, **options):
    """Checks the bits, and returns the frame."""
    blob = hans.compress(x, **options)
    restored = hans.decompress(blob, base=options.get("base"))
    if isinstance(x, np.ndarray):
        assert_same(restored, x)
    else:
        assert restored == bytes(x)
    return blob


def entropy_bytes(values):
    counts = np.unique(values, return_counts=True)[1]
    return float(counts @ np.log2(values.size / counts) / 8)


@contextlib.contextmanager
def instruction_set(name):
    before = instruction_sets.current()
    instruction_sets.select(name)
    try:
        yield
    finally:
        instruction_sets.select(before)


@contextlib.contextmanager
def allocating_at_most(size):
    """Counts what Python and NumPy ask for, whether or not they touch it."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] <= size
    finally:
        tracemalloc.stop()


def run_python(code, *arguments, env=None):
    """Runs `code` in a new interpreter, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    root = Path(hans.__file__).parent.parent
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=env, cwd=root)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
