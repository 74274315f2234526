"""compress on a GPU, against the CPU's bytes, and the teams that decode them."""

import ml_dtypes
import numpy as np
import pytest

import hans
from hans.codec import Frame
from hans.core.view import view_of
from hans.cuda import gpu as gpu_module
from hans.cuda import teams
from hans.cuda.frame_encoding import encode_with_teams
from hans.cuda.opening import open_gpu
from tests.codec.samples import bell, chance, samples, scaled, with_outliers
from tests.cuda.test_frames import outcome, segments_on_cpu
from tests.cuda.weights import real_weights
from tests.helpers import BF16, noise

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # the CPU covered for a kernel

FLOATS = {
    name: x for name, x, base in samples(64, 256) if base is None and teams.can_encode(view_of(x, "x").dtype)
}


def normal(n):
    """Unlike `bell`, it fills all the bits of a float32."""
    return np.random.default_rng(0).normal(0, 0.02, n).astype(np.float32)


def left_to_the_cpu(x):
    """Codes it both ways, and counts the segments that the CPU had to encode."""
    view = view_of(x, "x")
    with open_gpu("cuda", "pt") as gpu:
        blob, left = encode_with_teams(gpu, view, view.dtype, view.shape, None)
    assert blob == hans.compress(x, level="fastest")
    assert left or not segments_on_cpu(blob, x.tobytes())
    return left


@pytest.mark.parametrize("name", FLOATS)
def test_every_kind_of_float(name):
    is_dense = name.removesuffix(" outliers") in ("bfloat16", "float16", "widened bfloat16")
    assert not (left_to_the_cpu(FLOATS[name]) and is_dense)


@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32, ml_dtypes.float8_e4m3fn])
def test_every_dtype_over_several_segments(dtype):
    assert not left_to_the_cpu((with_outliers(normal(140_001)) * 64).clip(-400, 400).astype(dtype))


def test_real_weights_need_no_cpu():
    for x in real_weights():
        assert not left_to_the_cpu(x)
    assert not left_to_the_cpu(x[:64].astype(np.float32))


@pytest.mark.parametrize("n", [1, 4096, 4097, 4111, 4352, 8191, 8192, 8193, 20001])
def test_ragged_lengths(n):
    assert left_to_the_cpu(with_outliers(bell(20001))[:n].astype(BF16)) == (n <= 4096)


def test_random_distributions_get_the_cpus_plans():
    """Exponents of any spread, so that one to four tiers of each width are chosen, and low bits."""
    rng, headers = np.random.default_rng(0), set()
    for _ in range(40):
        n, spread = rng.integers(4097, 10000), 2 ** rng.uniform(-2, 4)
        octaves = [rng.normal, rng.laplace, rng.gumbel][rng.integers(3)](rng.integers(256), spread, n)
        words = (octaves.astype(int) % 256 << 7 | rng.integers(0, 65536, n) & 0x807F).astype(np.uint16)
        if not left_to_the_cpu(words.view(BF16)):
            blob = hans.compress(words.view(BF16), level="fastest")
            headers.add(blob[Frame(view_of(blob, "blob"), "it").start_of(0) + 2])
    assert len({header >> 6 for header in headers}) >= 3
    assert len({header >> 3 & 7 for header in headers}) >= 3


def test_what_a_sample_misses_is_left_to_the_cpu():
    widened = bell(8192).astype(BF16).astype(np.float32)
    assert not left_to_the_cpu(widened)
    widened.view(np.uint32)[5001] |= 1
    assert left_to_the_cpu(widened)


def test_kernels_and_the_cpu_share_a_frame(monkeypatch):
    monkeypatch.setattr(teams, "FULL_GPU", 3)  # two batches
    dense = normal(2**16)
    x = np.concatenate([dense, dense * chance(2**16, 50), np.resize(dense[:999], 2**16), -dense])
    assert left_to_the_cpu(x) == 2
    assert left_to_the_cpu(noise(2**15).view(BF16)) == 1


def test_compress_takes_any_tensor_on_a_gpu(arrays):
    x = bell((70, 256)).astype(np.float16)
    for pick in (lambda a: a, lambda a: a.T, lambda a: a[1:, 1::2], lambda a: a[:0], lambda a: a[3:4, 5]):
        for level in ("fastest", "small"):
            assert hans.compress(pick(arrays.to_gpu(x)), level=level) == hans.compress(pick(x), level=level)
    for other in (x.astype(np.float64), (x * 999).astype(np.int32), x > 0):
        assert hans.compress(arrays.to_gpu(other), level="fastest") == hans.compress(other, level="fastest")
    raw, labelled = x.reshape(-1).view(np.uint8)[:-2], {"level": "fastest", "dtype": "float16"}
    for part in (np.s_[:], np.s_[:-1], np.s_[2:]):
        assert hans.compress(arrays.to_gpu(raw)[part], **labelled) == hans.compress(raw[part], **labelled)


def test_a_base_may_lie_on_either_side(pt):
    base = bell(5000)
    x = np.where(chance(5000, 1), base * 2, base)
    expected = hans.compress(x, base=base, level="fastest")
    for ours, theirs in ((pt.to_gpu(x), base), (x, pt.to_gpu(base)), (pt.to_gpu(x), pt.to_gpu(base))):
        assert hans.compress(ours, base=theirs, level="fastest") == expected


def test_a_large_result_is_not_pinned(pt, monkeypatch):
    monkeypatch.setattr(gpu_module, "MAX_PINNED", 1000)
    x = bell(32768).astype(BF16)
    for level in ("fastest", "fast"):
        assert hans.compress(pt.to_gpu(x), level=level) == hans.compress(x, level=level)
    assert hans.decode(*hans.encode(pt.to_gpu(x))[1:], framework="np", device="cpu").tobytes() == x.tobytes()


def test_bad_arguments_are_named(pt):
    x = pt.to_gpu(bell(5000))
    bad = {"level must be": {"level": "best"}, "threads": {"threads": -3}, "labels raw": {"dtype": "float16"}}
    for message, options in (bad | {"must match x": {"base": x[1:]}}).items():
        with pytest.raises(hans.ParameterError, match=message):
            hans.compress(x, **{"level": "fastest"} | options)


@pytest.mark.parametrize("is_pruned", [False, True])
def test_damage_gives_the_cpus_error_or_the_right_data(pt, is_pruned):
    """A GPU does not look at the spare fields of a tier."""
    x = (with_outliers(scaled(36, 250)) * chance((36, 250), 70 if is_pruned else 100)).astype(BF16)
    blob, rng = hans.compress(x, level="fastest"), np.random.default_rng(0)
    start = Frame(view_of(blob, "blob"), "it").start_of(0)
    for position in [*range(start, start + 12), *rng.integers(start, len(blob) // 2, 20)]:
        damaged = bytearray(blob)
        damaged[position] ^= 1 << rng.integers(8)
        on_gpu = outcome(lambda: pt.bytes_of(hans.decompress(damaged, framework="pt", device="cuda")))  # noqa: B023
        assert on_gpu in (outcome(lambda: hans.decompress(damaged).tobytes()), x.tobytes())  # noqa: B023
