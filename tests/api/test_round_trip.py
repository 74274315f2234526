import array

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import hans
from hans.core.dtypes import BY_NAME, SAFETENSORS_NAMES
from tests.helpers import BF16, LEVELS, SEGMENT, assert_same, noise, round_trip, weights

ODD_DTYPES = [
    *map(np.dtype, [">f2", ">f8", ">i4", ">c8", "g", "G", "M8[ns]", ">m8[D]", "U3", ">U2", "S5", "V7"]),
    BF16.newbyteorder(">"),
    np.dtype([("a", "<f4"), ("b", BF16, (2,)), (("title", "c"), [("d", "u1")])]),
]
EXTENSIONS = [
    np.dtype(t) for t in vars(ml_dtypes).values() if isinstance(t, type) and issubclass(t, np.generic)
]
DTYPES = [dtype.numpy for dtype in BY_NAME.values()] + ODD_DTYPES + EXTENSIONS
levels = pytest.mark.parametrize("level", LEVELS)


@levels
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(dtype, level):
    for data in (noise(6000 * dtype.itemsize), noise(6000 * dtype.itemsize) & 3):
        round_trip(data.view(dtype).reshape(60, 100), level=level)


def test_builtin_dtypes_have_numpys_sizes():
    assert [dtype.itemsize for dtype in BY_NAME.values()] == [d.numpy.itemsize for d in BY_NAME.values()]


@levels
@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32, np.float64, np.int8, np.int64], ids=str)
def test_every_short_length_and_the_segment_boundaries(dtype, level, simd):
    per_segment = SEGMENT // np.dtype(dtype).itemsize
    x = (weights(2 * per_segment + 2, np.float32) * 300).astype(dtype)
    edges = [edge + step for edge in (per_segment // 2, per_segment, 2 * per_segment) for step in (-1, 0, 1)]
    for n in [*range(301), *edges]:
        round_trip(x[:n], level=level)


@levels
@pytest.mark.parametrize("dtype", [BF16, np.float16], ids=str)
def test_all_16_bit_patterns(dtype, level, simd):
    patterns = np.arange(65536, dtype=np.uint16).view(dtype)
    among_weights = weights((4096, 256), dtype)
    among_weights[:, 7::16] = patterns.reshape(4096, 16)
    for x in (patterns, among_weights):
        round_trip(x, level=level)
        round_trip(x, level=level, base=np.roll(x, 1, -1))


@levels
@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32], ids=str)
def test_deltas_of_extreme_values(dtype, level, simd):
    """Neighbouring bit patterns around zero, the subnormals, infinity and the last NaN."""
    word = np.dtype(f"u{np.dtype(dtype).itemsize}")
    infinity, sign = int(np.array(np.inf, dtype).view(word)), 1 << (8 * word.itemsize - 1)
    rng = np.random.default_rng(0)
    for center in (0, infinity & -infinity, infinity, sign, sign + infinity):
        base = (center + rng.integers(-300, 300, 20000)).astype(word)
        x = (base + rng.integers(-9, 9, 20000)).astype(word)
        delta = round_trip(x.view(dtype), level=level, base=base.view(dtype))
        assert len(delta) < len(hans.compress(x.view(dtype), level=level)) + 8


@levels
def test_one_exponent_with_a_ragged_tail_and_one_outlier(level, simd):
    x = (1 + np.abs(weights(1_000_003, np.float32))).astype(BF16)
    round_trip(x, level=level)
    x[765_432] = -3e38
    round_trip(x, level=level)
    zeros = np.zeros(1_000_003, np.float32)
    zeros[-1] = 1e-40
    assert len(round_trip(zeros, level=level)) < 2000


@levels
def test_compressible_and_random_segments_mixed(level, simd):
    parts = [weights(150_000), noise(300_000).view(BF16), np.zeros(150_000, BF16), weights(77)]
    round_trip(np.concatenate(parts), level=level)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,), (1,) * 32, (0, 2**40)])
def test_degenerate_shapes(shape):
    for level in LEVELS:
        round_trip(np.ones(shape, np.float32), level=level)


def test_numpy_scalar_becomes_an_array():
    assert_same(hans.decompress(hans.compress(np.float32(1.5))), np.array(1.5, np.float32))
    assert hans.decompress(hans.compress(np.ndarray((4,), "S0"))).tolist() == [b""] * 4


@levels
def test_strided_inputs_give_the_frame_of_their_copy(level):
    x = weights((6, 50, 40, 30))
    unaligned = np.frombuffer(b"\0" + x.tobytes(), BF16, offset=1).reshape(x.shape)
    views = [x.T, x[::2], x[::-1, :, ::-1], x.transpose(0, 2, 3, 1), x[..., 3:20], x.reshape(600, 600).T]
    for view in [*views, unaligned, np.asfortranarray(x), np.broadcast_to(x[0, 0], (300, 40, 30))]:
        assert round_trip(view, level=level) == hans.compress(view.copy(), level=level)


@given(st.data(), st.sampled_from(LEVELS), st.sampled_from(["u1", "i2", "f2", "f4", "f8", "c16", "S3"]))
def test_any_shape_strides_and_values(data, level, dtype):
    x = data.draw(hnp.arrays(dtype, hnp.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=12)))
    x = x.transpose(data.draw(st.permutations(range(x.ndim))))[
        tuple(data.draw(st.slices(n)) for n in x.shape[:1])
    ]
    blob = round_trip(x, level=level)
    out = np.zeros((2, *x.shape[::-1]), dtype).T[..., 1]
    assert hans.decompress(blob, out=out) is out
    assert_same(out, x)


@given(st.integers(0, 2**32), st.sampled_from(LEVELS), st.sampled_from(["u1", "i2", "f2", "f4", "f8", "i8"]))
def test_patchworks_of_distributions(seed, level, dtype):
    rng = np.random.default_rng(seed)

    def patch(size):
        alphabet = rng.integers(0, 256, rng.integers(1, 257), np.uint8)
        odds = rng.dirichlet(np.full(alphabet.size, 10 ** rng.uniform(-2, 1)))
        return np.resize(rng.choice(alphabet, rng.integers(1, 2 * size), p=odds), size)

    columns, width = int(rng.integers(1, 300)), np.dtype(dtype).itemsize
    sizes = columns * rng.integers(1, 200, rng.integers(1, 4))
    planes = [np.concatenate([patch(size) for size in sizes]) for _ in range(width)]
    x = np.stack(planes, -1).view(dtype).reshape(-1, columns)
    round_trip(x, level=level)
    round_trip(x, level=level, base=np.where(rng.random(x.shape) < rng.random(), x, x[::-1]))


@levels
@pytest.mark.parametrize("label", [None, "bfloat16", np.float32, "<f8", *SAFETENSORS_NAMES])
def test_raw_bytes_under_any_label(label, level):
    for size in (0, 1, 201, 20_001):
        round_trip(weights(size).tobytes()[:size], dtype=label, level=level)


def test_label_makes_bytes_compress_like_the_array():
    x = weights(100_000)
    assert len(round_trip(x.tobytes(), dtype="BF16")) == pytest.approx(len(hans.compress(x)), abs=8)
    assert len(round_trip(x.view(np.uint8), dtype="BF16")) == pytest.approx(len(hans.compress(x)), abs=8)


def test_buffers():
    data = bytes(range(256)) * 9
    for buffer in (bytearray(data), memoryview(data), memoryview(data)[::3]):
        assert type(hans.decompress(round_trip(buffer))) is bytes
    assert_same(hans.decompress(hans.compress(array.array("f", [1, 2]))), np.array([1, 2], np.float32))
    blob = hans.compress(data)
    assert hans.decompress(np.repeat(np.frombuffer(blob, np.uint8), 2)[::2]) == data
    assert hans.decompress(blob, out=bytearray(len(data))) == data


def test_strided_out_spanning_segments():
    x = weights((700, 900))
    out = np.zeros((900, 1400), BF16)
    hans.decompress(hans.compress(x), out=out.T[::-2])
    assert_same(out.T[::-2], x)
    assert not out.T[::2].any()


@levels
@pytest.mark.parametrize("size", [0, 1, 100, 5000, SEGMENT, 5 * SEGMENT + 2])
def test_incompressible_input_barely_grows(size, level):
    for dtype in (None, "bfloat16", "float32", "int64"):
        assert len(round_trip(noise(size).tobytes(), dtype=dtype, level=level)) <= size * 1.001 + 128


X = weights((40, 50))
BLOB = hans.compress(X)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hans.compress([1.0]), "not list"),
        (lambda: hans.compress("text"), "not str"),
        (lambda: hans.compress(np.array([{}])), "references to objects"),
        (lambda: hans.compress(np.ma.array([1], mask=[True])), "mask would be lost"),
        (lambda: hans.compress(X, level="best"), "level must be"),
        (lambda: hans.compress(X, threads=0), "threads must be"),
        (lambda: hans.compress(X, threads=1.5), "threads must be"),
        (lambda: hans.compress(X, dtype="float16"), "already has dtype"),
        (lambda: hans.compress(b"ab", dtype="float12"), "not one that hans knows"),
        (lambda: hans.compress(X, base=X[1:]), "must match x"),
        (lambda: hans.compress(X, base=X.view(np.int16)), "must match x"),
        (lambda: hans.decompress(BLOB, framework="tf"), "framework must be"),
        (lambda: hans.decompress(BLOB, out=np.empty((50, 40), BF16)), "the frame holds"),
        (lambda: hans.decompress(BLOB, out=np.empty((40, 50), np.float16)), "the frame holds"),
        (lambda: hans.decompress(BLOB, out=bytes(4000)), "read-only"),
        (lambda: hans.decompress(BLOB, out=bytearray(5)), "has 5 bytes"),
        (lambda: hans.decompress(BLOB, max_output_size=3999), "max_output_size"),
        (lambda: hans.decompress(hans.compress(X, base=X), base=X, out=X), "shares memory with base"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(hans.ParameterError, match=message) as caught:
        call()
    assert caught.value.code == 161002


def test_missing_argument_has_its_own_code():
    with pytest.raises(ValueError, match="x is required") as caught:
        hans.compress(None)
    assert caught.value.code == 161001
