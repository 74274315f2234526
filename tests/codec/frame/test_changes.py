"""The model for deltas in which few words differ."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hans
from tests import reference
from tests.codec.samples import chance, stepped
from tests.golden.assembly import frame
from tests.helpers import BF16, LEVELS, SEGMENT, entropy_bytes, noise, round_trip, weights

HAS_CHANGES = 8
DTYPES = [BF16, np.float16, np.float32, ml_dtypes.float8_e4m3fn, np.int8, np.uint16, np.int32]


def models_in(blob, x, base):
    with reference.features_met() as met:
        assert reference.read_frame(blob, base.tobytes()).content == x.tobytes()
    return {value for topic, value in met if topic == "model"}


@given(st.sampled_from(DTYPES), st.integers(1, 3000), st.floats(0, 30), st.integers(0, 31), st.integers(0, 7))
def test_any_few_changes(simd, dtype, n, percent, reach, drop):
    base = weights(n, dtype) if np.dtype(dtype).kind not in "iu" else noise(4 * n).view(dtype)[:n]
    words = base.view(f"u{base.itemsize}")
    moves = np.random.default_rng(n).integers(-(2**reach), 2**reach + 1, n) << drop
    x = (words + (moves * chance(n, percent)).astype(words.dtype)).view(dtype)
    blob = round_trip(x, base=base, level=LEVELS[n % 3])
    assert bool(blob[5] & HAS_CHANGES) == ("changes" in models_in(blob, x, base))


@pytest.mark.parametrize("step", [3e-7, 1e-6, 1e-5])
def test_a_step_comes_near_its_entropy_given_the_exponent(simd, step):
    x, base = stepped(4 * SEGMENT, step)
    exponents, differences = base.view(np.uint16) >> 7 & 255, x.view(np.uint16) - base.view(np.uint16)
    ideal = entropy_bytes(exponents.astype(np.uint32) << 16 | differences) - entropy_bytes(exponents)
    assert len(round_trip(x, base=base)) < 1.3 * ideal


def test_classes_are_read_as_the_format_says(simd):
    x, base = stepped(30_001, 1e-5)
    assert models_in(round_trip(x, base=base), x, base) == {"changes"}


@pytest.mark.parametrize("dtype", [BF16, ">f4", np.float64, "S3"])
def test_an_unchanged_segment_takes_few_bytes(dtype):
    x = noise(12 * 20_000).view(dtype)
    assert len(round_trip(x, base=x.copy())) < 128


def test_a_tail_and_an_empty_class():
    base = noise(7)
    x = np.concatenate([base[:4], noise(3, 1)])
    blob = frame(x, [bytes([21, *x[4:], 1, 1])], base=base, flags=HAS_CHANGES)
    assert hans.decompress(blob, base=base).tobytes() == x.tobytes()
    assert models_in(blob, x, base) == {"changes"}


def test_changes_need_their_flag_and_a_base():
    x = noise(10)
    with pytest.raises(hans.UnsupportedFormatError, match="newer release"):
        hans.decompress(frame(x, [b"\5\0"], base=x), base=x)
    with pytest.raises(hans.CorruptDataError, match="malformed"):
        hans.decompress(frame(x, [b"\5\0"], flags=HAS_CHANGES))


def test_every_bit_flip_is_noticed_or_harmless(simd):
    x, base = stepped(4000, 1e-5)
    blob, refused = hans.compress(x, base=base), 0
    for bit in range(8 * len(blob)):
        damaged = bytearray(blob)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            assert hans.decompress(damaged, base=base).tobytes() == x.tobytes()
        except (hans.CorruptDataError, hans.UnsupportedFormatError):
            refused += 1
    assert refused > 8 * len(blob) - 8
