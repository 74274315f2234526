import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hans
from hans.core.view import view_of
from tests import reference
from tests.codec.samples import bell, samples
from tests.golden.assembly import frame, tiers_stream
from tests.golden.catalog import sha256
from tests.golden.makers.tiers import FOLDER, of_bytes
from tests.helpers import BF16, SEGMENT, assert_same, noise, round_trip
from tests.reference.features import TIER_FEATURES

HAS_TIERS = 4
FLOATS = [BF16, np.float16, np.float32, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def has_flag(blob):
    return bool(blob[5] & HAS_TIERS)


def test_golden_frames(simd):
    paths = sorted(FOLDER.iterdir())
    with reference.features_met() as met:
        for path in paths:
            content = hans.decompress(path.read_bytes()).tobytes()
            assert sha256(content)[:16] == path.suffixes[0][1:]
            assert reference.read_frame(path.read_bytes()).content == content
    assert len(paths) == 14
    assert met >= TIER_FEATURES


def test_the_flag_is_set_just_where_tiers_are_used():
    for name, x, base in samples(70, 66):
        blob = hans.compress(x, level="fastest", base=base)
        with reference.features_met() as met:
            assert reference.read_frame(blob, None if base is None else base.tobytes()).content == x.tobytes()
        assert has_flag(blob) == (("stream", "tiers") in met), name
        assert not any(has_flag(hans.compress(x, level=level)) for level in ("fast", "small"))


def test_tiers_are_refused_without_their_flag():
    with pytest.raises(hans.UnsupportedFormatError, match="newer release"):
        hans.decompress(of_bytes(noise(300) % 3, 0, [2], flags=0))


@given(
    st.integers(1, 2500),
    st.integers(0, 7),
    st.lists(st.integers(1, 4), min_size=1, max_size=4),
    st.integers(0, 2),
)
def test_any_widths_under_words_of_any_width(simd, n, low_bits, widths, log_width):
    width, top = 1 << log_width, (bell(n, n) * 200 * 2**low_bits % 256).astype(np.uint8)
    lower = noise((width - 1, n))
    rotated = np.stack([*lower, top], 1).view(f"u{width}").reshape(-1)
    head = rotated.view(f"u{min(width, 2)}").reshape(n, -1)[:, -1]
    head[:] = head >> 1 | head << 8 * head.itemsize - 1
    streams = tiers_stream(top, low_bits, widths) + b"".join(b"\0" + plane.tobytes() for plane in lower[::-1])
    blob = frame(rotated, [bytes([2 | log_width << 3, 1 << 2]) + streams], flags=HAS_TIERS)
    assert_same(hans.decompress(blob), rotated)


@pytest.mark.parametrize("dtype", FLOATS)
def test_weights_use_tiers_and_stay_near_the_size_at_fast(dtype, simd):
    x = (bell(200_001) * 1024).astype(dtype)
    blob = round_trip(x, level="fastest")
    assert has_flag(blob)
    assert len(blob) < len(hans.compress(x)) + 0.03 * x.nbytes


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_bit_pattern_among_weights(dtype, simd):
    x = (bell(1 << 20) * 1024).astype(dtype)
    heads = x.view(f"u{min(x.itemsize, 2)}").reshape(x.size, -1)[:, -1]
    patterns = np.arange(1 << 8 * heads.itemsize)
    heads[:: x.size // patterns.size] = patterns
    assert has_flag(round_trip(x, level="fastest"))


def test_values_that_the_sample_missed_cannot_make_a_segment_grow(simd):
    x = noise(SEGMENT).view(BF16).copy()
    runs = ((np.arange(1, 257, dtype=np.uint64) * 2654435769 % 2**32) * (x.size // 16)) >> 32
    x.reshape(-1, 16)[runs] = bell((256, 16)).astype(BF16)
    assert len(round_trip(x, level="fastest")) <= x.nbytes + 64


@pytest.mark.parametrize(
    "name", ["bfloat16 pruned", "after ReLU", "widened bfloat16", "widened float16", "constant"]
)
def test_zeros_and_widened_floats_still_shrink(name):
    (x,) = (x for label, x, _ in samples() if label == name)
    assert len(round_trip(x, level="fastest")) < min(len(hans.compress(x)) + 0.02 * x.nbytes, 0.5 * x.nbytes)


def test_every_bit_flip_is_noticed_or_harmless(simd):
    x = (bell(700) * 400 % 256).astype(np.uint8)
    blob = of_bytes(x, 1, [2, 1, 3])
    refused = 0
    for bit in range(8 * len(blob)):
        damaged = bytearray(blob)
        damaged[bit // 8] ^= 1 << bit % 8
        try:
            assert view_of(hans.decompress(damaged), "x").read(0, x.size) == x.tobytes()
        except (hans.CorruptDataError, hans.UnsupportedFormatError):
            refused += 1
    assert refused > 6 * len(blob)  # all but spare fields, and values that are named in vain
