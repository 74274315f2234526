"""Compressed sizes against entropies computed by NumPy, and against zstd."""

import ml_dtypes
import numpy as np
import pytest
import zstandard

import hans
from hans.codec import Frame
from hans.core.view import view_of
from tests.codec.samples import bell, biased, chance, samples, scaled
from tests.helpers import BF16, LEVELS, entropy_bytes, noise, round_trip, weights

SHAPE = (1024, 512)
levels = pytest.mark.parametrize("level", LEVELS)

LEEWAY = {"fastest": 1.05, "fast": 1, "small": 1}  # fixed widths cost more than rANS


def size_of(x, **options):
    return len(round_trip(x, **options)) - 128


def word_entropy(x):
    return entropy_bytes(x.view(f"u{x.itemsize}"))


@pytest.mark.parametrize(("level", "margin"), [("fastest", 1.025), ("fast", 1.012), ("small", 1.005)])
@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32, np.float64], ids=str)
def test_floats_come_near_their_entropy(dtype, level, margin):
    x = np.random.default_rng(0).normal(0, 0.02, SHAPE).astype(dtype)
    heads = x.view(np.uint16).reshape(x.size, -1)[:, -1]
    assert size_of(x, level=level) < margin * (entropy_bytes(heads) + x.size * (x.itemsize - 2))


@levels
def test_complex_and_big_endian_cost_what_their_floats_do(level):
    x = weights(SHAPE, np.float32)
    for other in (x.view(np.complex64), x.astype(">f4")):
        assert size_of(other, level=level) == pytest.approx(size_of(x, level=level), rel=0.001)


def test_small_goes_below_order_0_entropy_with_scales_and_signs():
    plain = size_of(bell(SHAPE).astype(BF16), level="small")
    assert size_of(scaled(*SHAPE).astype(BF16), level="small") < 1.015 * plain
    for x in (scaled(*SHAPE).astype(BF16), biased(*SHAPE).astype(BF16)):
        assert size_of(x, level="small") < 0.96 * word_entropy(x)


@levels
@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.int8, ml_dtypes.int4])
@pytest.mark.parametrize("spread", [100, 1500])
def test_bytes_are_within_a_percent_of_their_entropy(dtype, spread, level):
    limit = 7 if dtype is ml_dtypes.int4 else 127
    x = np.clip(weights(SHAPE, np.float32) * spread, -limit, limit).astype(dtype)
    assert size_of(x, level=level) < 1.01 * LEEWAY[level] * word_entropy(x)


@levels
@pytest.mark.parametrize("narrow", [BF16, np.float16, np.float32], ids=str)
def test_widened_values_cost_what_the_narrow_ones_do(narrow, level):
    x = weights(SHAPE, narrow)
    wide = x.astype(np.float64 if narrow is np.float32 else np.float32)
    assert size_of(wide, level=level) < 1.012 * size_of(x, level=level)
    full = np.random.default_rng(1).normal(0, 0.02, SHAPE).astype(wide.dtype)
    apart = size_of(wide, level=level) + size_of(full, level=level)
    assert size_of(np.concatenate([wide, full]), level=level) < 1.005 * apart


@levels
@pytest.mark.parametrize("percent", [5, 50, 90])
@pytest.mark.parametrize("zeros", ["positive", "signed"])
def test_pruned_weights(zeros, percent, level):
    x, keep = weights(SHAPE, np.float32), chance(SHAPE, percent)
    x = (x * keep if zeros == "signed" else np.where(keep, x, 0)).astype(BF16)
    assert size_of(x, level=level) < 1.04 * LEEWAY[level] * word_entropy(x)


@levels
def test_relu_masks_integers_and_repeats(level):
    relu = np.maximum(weights(SHAPE, np.float32), 0).astype(BF16)
    assert size_of(relu, level=level) < 1.02 * word_entropy(relu)
    for percent in (1, 20, 50):
        assert (
            size_of(chance(SHAPE, percent), level=level) < 1.01 * word_entropy(chance(SHAPE, percent)) + 500
        )
    signed = (weights(SHAPE, np.float32) * 2000).astype(np.int64)
    assert size_of(signed, level=level) < (1.2 if level == "fastest" else 1.03) * word_entropy(signed)
    for x in (np.tri(*SHAPE, dtype=bool), np.arange(500_000), np.ones(SHAPE, np.float32)):
        assert size_of(x, level=level) < 0.01 * x.nbytes
    rows = np.resize(weights((16, 512)), SHAPE)
    assert size_of(rows, level=level) < 0.1 * rows.nbytes
    heads = np.repeat(weights((1024, 64)), 8, 0)
    assert size_of(heads, level=level) < 0.12 * heads.nbytes


def awkward_for_rans():
    rng, n = np.random.default_rng(0), 131072
    yield from ((name, x) for name, x, _ in samples(256, 512))
    for dtype in (np.uint8, BF16, np.float32):
        yield f"copy at an odd distance {dtype}", np.resize(noise(200_001), 2 * n).view(dtype)
        for part in (8192, n):
            drifting = noise(2 * n) % 64 + (np.arange(2 * n) // part % 4 * 64).astype(np.uint8)
            yield f"drifting by {part} {dtype}", drifting.view(dtype)
        for share in (0.04, 0.15):
            for length in (8, 40, 2000):
                data = noise(2 * n)
                for to in rng.integers(n // 2, 2 * n - length, int(share * 2 * n / length)):
                    source = rng.integers(0, n // 2 - length)
                    data[to : to + length] = data[source : source + length]
                yield f"{share} in copies of {length} {dtype}", data.view(dtype)
    for entries in (16, 256, 4096, 30000):
        for dtype in (BF16, np.float32, np.float64):
            yield f"codebook of {entries} {dtype}", rng.choice(rng.normal(0, 1, entries).astype(dtype), n)
    for dtype in (BF16, np.float16, np.float32):
        for columns in (16, 64, 66, 512):
            yield (
                f"repeated heads of {columns} {dtype}",
                np.repeat(weights((n // 4 // columns, columns), dtype), 4, 0),
            )
        yield f"doubled values {dtype}", np.repeat(weights((256, 256), dtype), 2, 1)
        yield f"doubled widened values {dtype}", np.repeat(weights((256, 256), dtype), 2, 1).astype("f4")
        yield f"codebook of pairs {dtype}", rng.choice(weights((4096, 2), dtype), n // 2)
        yield (
            f"rotary table {dtype}",
            np.tile(np.cos(np.outer(range(2048), 0.75 ** np.arange(32))), 2).astype(dtype),
        )
    yield "runs", np.repeat(weights(n // 3), 3)
    yield "smooth", np.sin(np.arange(n) / 999).astype(np.float16)
    yield "short and repeated", np.resize(weights(150), 1000)


def test_small_is_never_far_above_zstd():
    excesses = {}
    for name, x in awkward_for_rans():
        blob, data = round_trip(x, level="small"), x.tobytes()
        step = Frame(view_of(blob, "blob"), "blob").segment_size
        by_zstd = sum(len(zstandard.compress(data[i : i + step], 3)) for i in range(0, len(data), step))
        excesses[name] = (len(blob) - 128 - by_zstd) / len(data)
    assert {name: excess for name, excess in excesses.items() if excess > 0.02} == {}


@levels
@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32, np.float64, np.int16, np.int8], ids=str)
def test_deltas(dtype, level):
    x, other = ((weights(SHAPE, np.float64, seed) * 1000).astype(dtype) for seed in (0, 1))
    assert size_of(x, level=level, base=x) < 0.001 * x.nbytes
    assert size_of(x, level=level, base=other) <= 1.001 * size_of(x, level=level)
    if x.itemsize > 1:
        changed = np.where(chance(SHAPE, 1), noise(x.nbytes).view(dtype).reshape(SHAPE), x)
        assert size_of(changed, level=level, base=x) < 0.02 * x.nbytes


@levels
@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32], ids=str)
def test_fine_tune_saves_the_bits_that_the_base_predicts(dtype, level):
    """A change a sixteenth as large as the weights leaves four bits fewer to code, or nearly."""
    base = weights(SHAPE, np.float32)
    x = (base + weights(SHAPE, np.float32, 1) / 16).astype(dtype)
    saved = size_of(x, level=level) - size_of(x, level=level, base=base.astype(dtype))
    assert saved * 8 / x.size > 3.7


def test_wrong_or_missing_base_is_a_mismatch():
    base = weights(SHAPE)
    for x in (base, weights(SHAPE, seed=1)):
        blob = hans.compress(x, base=base)
        nearly = base.copy()
        nearly[-1, -1] *= 2
        for wrong, message in [(None, "pass it as base="), (nearly, "segment 4 of 4"), (base[1:], "bytes")]:
            with pytest.raises(hans.MismatchError, match=message):
                hans.decompress(blob, base=wrong)
        assert hans.decompress(blob, base=np.asfortranarray(base)).tobytes() == x.tobytes()
