"""The corners of the vector loops that ordinary weights do not reach."""

import numpy as np
import pytest

import hans
from tests import reference
from tests.codec.samples import bell, chance
from tests.golden.assembly import frame, rans_stream
from tests.helpers import BF16, assert_same, instruction_set, noise, round_trip
from tests.reference.rans import WIDE


@pytest.mark.parametrize("symbols", [2, 64, 65, 127, 128, 129, 255])
def test_wide_tables_of_any_size(symbols, simd):
    x = (noise(3000).astype(int) % symbols + 200).astype(np.uint8)
    x[::301] = 199
    assert_same(hans.decompress(frame(x, [bytes([2, 0]) + rans_stream(x, WIDE, 64, 200, symbols)])), x)


@pytest.mark.parametrize("level", ["fast", "small"])
@pytest.mark.parametrize(("dtype", "kept"), [(BF16, 0xFFFF), (BF16, 0xFFF8), ("f2", 0xFFFF), ("f2", 0xFFF8)])
def test_deltas_with_runs_of_escapes_and_zeros(dtype, kept, level, simd):
    base = bell(6000).astype(dtype)
    x = (bell(6000) + bell(6000, 3) / 8).astype(dtype)
    x[1000:1100], base[2000:2100] = noise(200).view(dtype), noise(200, 1).view(dtype)
    x[3000:3050], base[3025:3075] = 0, -0.0
    for tensor in (x, base):
        tensor.view("u2")[:] &= kept
    blob = round_trip(x, level=level, base=base)
    with reference.features_met() as met:
        assert reference.read_frame(blob, base.tobytes()).content == x.tobytes()
    assert {("delta", "escape"), ("delta", "zero")} <= met
    with instruction_set("portable"):
        assert hans.compress(x, level=level, base=base) == blob


@pytest.mark.parametrize("dtype", [BF16, np.float32])
@pytest.mark.parametrize("n", [32768, 38400, 70_016])
def test_counting_with_strays_and_a_last_part(dtype, n, simd):
    x = np.where(chance(n, 0.3), np.float32(1e20), bell(n)).astype(dtype)
    tops = x.view(np.uint8)[x.itemsize - 1 :: x.itemsize]
    assert hans.encode(x)[0].ravel().tolist() == np.bincount(tops, minlength=256).tolist()
