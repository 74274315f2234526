"""One input for each way of coding. Made from integers only, so that every machine makes the same bits."""

import ml_dtypes
import numpy as np

from tests.helpers import BF16, noise


def bell(shape, seed=0):
    """Nearly normal float32 values, with a deviation of about 0.02."""
    draws = np.random.default_rng(seed).integers(-(2**20), 2**20, (4, *np.atleast_1d(shape)))
    return (draws.sum(0) / 2**26).astype(np.float32)


def chance(shape, percent, seed=1):
    return np.random.default_rng(seed).integers(0, 1000, shape) < 10 * percent


def scaled(rows, columns):
    rng = np.random.default_rng(2)
    return np.ldexp(bell((rows, columns)), rng.integers(-4, 4, (rows, 1)) + rng.integers(-4, 4, columns))


def biased(rows, columns):
    return bell((rows, columns)) + (np.arange(columns) % 9 - 4).astype(np.float32) / 64


def stepped(shape, step, dtype=BF16):
    """Weights after and before their float32 masters moved by about `step`."""
    masters = bell(shape)
    return (masters + bell(shape, 4) * np.float32(50 * step)).astype(dtype), masters.astype(dtype)


def with_outliers(x):
    x.reshape(-1)[::997] = np.resize(np.array([np.inf, 1e-30, -6e4, np.nan], np.float32), x.size // 997 + 1)[
        : len(x.reshape(-1)[::997])
    ]
    return x


def samples(rows=300, columns=250):
    """Yields (name, tensor, base)."""
    shape, n = (rows, columns), rows * columns
    x = bell(shape)
    for dtype in (BF16, np.float16, np.float32, np.float64, ">f4"):
        name = str(np.dtype(dtype))
        yield name, x.astype(dtype), None
        yield f"{name} scaled", scaled(*shape).astype(dtype), None
        yield f"{name} outliers", with_outliers(x.copy()).astype(dtype), None
        yield f"{name} pruned", (x * chance(shape, 40)).astype(dtype), None
        yield f"{name} fine-tuned", with_outliers(x + bell(shape, 3) / 16).astype(dtype), x.astype(dtype)
        yield f"{name} touched", np.where(chance(shape, 2), bell(shape, 3), x).astype(dtype), x.astype(dtype)
    yield "bfloat16 stepped", *stepped(shape, 1e-5)
    yield "float16 stepped", *stepped(shape, 1e-6, np.float16)
    yield "biased columns", biased(*shape).astype(BF16), None
    yield "after ReLU", np.maximum(x, 0).astype(BF16), None
    yield "widened bfloat16", x.astype(BF16).astype(np.float32), None
    yield "widened float16", x.astype(np.float16).astype(np.float32), None
    yield "widened delta", (x + bell(shape, 3) / 16).astype(BF16).astype("f4"), x.astype(BF16).astype("f4")
    yield "complex", x.view(np.complex64), None
    yield "float8 e4m3", (scaled(*shape) * 16).astype(ml_dtypes.float8_e4m3fn), None
    yield "float8 e5m2", (scaled(*shape) * 16).astype(ml_dtypes.float8_e5m2), None
    yield "int8", (x * 1024).astype(np.int8), None
    yield "few int8", (x * 100).astype(np.int8), None
    yield "signed int32", (x * 9999).astype(np.int32), None
    yield "sparse int64", (x * 9999).astype(np.int64) * chance(shape, 30), None
    yield "positions", np.arange(n).reshape(shape), None
    yield "counter", np.arange(n, dtype=np.uint32) + chance(n, 50), np.arange(n, dtype=np.uint32)
    yield "random mask", chance(shape, 10), None
    yield "causal mask", np.tri(*shape, dtype=bool), None
    yield "repeated rows", np.resize(x[:7], shape).astype(BF16), None
    yield "text", np.frombuffer(" ".join(map(str, noise(n // 3) ** 2)).encode(), np.uint8), None
    yield "constant", np.full(shape, 1.5, np.float32), None
    yield "noise", noise(2 * n).view(BF16), None
    for bits in range(1, 8):
        yield f"{bits} bits", noise(n) >> (8 - bits) << (bits % 2), None
