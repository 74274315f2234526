import itertools

import ml_dtypes
import numpy as np
import pytest

from hans.core.casting import CASTABLE, can_cast, cast_into, read_cast
from hans.core.dtypes import BY_NAME
from tests.reference.cast import cast as reference_cast

PAIRS = list(itertools.permutations(CASTABLE, 2))


def numpy_type(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def patterns(name):
    """Every one, of a narrow type. Of a wide one: each narrow float and each tie, with their neighbours."""
    dtype = numpy_type(name)
    word = f"u{dtype.itemsize}"
    if dtype.itemsize <= 2:
        return np.arange(1 << 8 * dtype.itemsize).astype(word).view(dtype)
    rng = np.random.default_rng(0)
    singles = np.arange(1 << 20, dtype="u4")[::3] << 12
    with np.errstate(invalid="ignore"):
        exact = singles.view("f4").astype(dtype).view(word)
    ties = exact[::5] + np.array(1 << 28, word)  # between float32 values, for a float64
    return np.concatenate(
        [exact, exact[::5] - 1, exact[::5] + 1, ties, rng.integers(0, 256, 1 << 16, "u1").view(word)]
    ).view(dtype)


def cast(values, new):
    result = np.empty(values.shape, numpy_type(new))
    cast_into(values, BY_NAME[values.dtype.name], result, BY_NAME[new])
    return result


@pytest.mark.parametrize("old", CASTABLE)
def test_casts_agree_with_numpy_and_the_reference(old):
    values = patterns(old)
    for new in (name for name in CASTABLE if name != old):
        with np.errstate(all="ignore"):
            single = values.astype("f4")
            expected = (single.clip(-448, 448) if new == "float8_e4m3fn" else single).astype(numpy_type(new))
            result, word, is_nan = cast(values, new), f"u{expected.itemsize}", np.isnan(single)
            assert (result.view(word) == expected.view(word))[~is_nan].all(), new
            assert np.isnan(result[is_nan].astype("f4")).all(), new
        some = np.concatenate([np.random.default_rng(0).choice(values, 100), values[is_nan][[0, -1]]])
        assert cast(some, new).tobytes() == reference_cast(some.tobytes(), old, new), new


def test_flushing_subnormals_changes_nothing():
    torch = pytest.importorskip("torch")
    inputs = {name: patterns(name)[:40_000] for name in CASTABLE}
    expected = [cast(inputs[old], new).tobytes() for old, new in PAIRS]
    torch.set_flush_denormal(True)
    try:
        assert [cast(inputs[old], new).tobytes() for old, new in PAIRS] == expected
    finally:
        torch.set_flush_denormal(False)


def test_a_source_may_have_strides():
    values = np.random.default_rng(0).normal(size=(70, 90)).astype("f4").T[::-2]
    assert cast(values, "float16").tobytes() == values.astype("f2").tobytes()


@pytest.mark.parametrize(("old", "new"), [("float32", "float16"), ("float16", "float64")])
def test_a_read_may_split_floats(old, new):
    values = np.linspace(-3, 3, 12).astype("f2").astype(old)
    whole = values.astype(new).tobytes()

    def read(offset, buffer):
        buffer[:] = values.tobytes()[offset : offset + len(buffer)]

    for offset, size in itertools.product(range(10), range(12)):
        read_cast(read, BY_NAME[old], BY_NAME[new], offset, buffer := memoryview(bytearray(size + 1))[1:])
        assert buffer == whole[offset : offset + size]


def test_only_other_floats_of_the_same_count_are_cast():
    assert [can_cast(BY_NAME["float32"], BY_NAME[name]) for name in ("float16", "float32", "int32")] == [
        True,
        False,
        False,
    ]
    with pytest.raises(ValueError, match="as many floats"):
        cast_into(bytes(16), BY_NAME["float32"], bytearray(6), BY_NAME["float16"])
