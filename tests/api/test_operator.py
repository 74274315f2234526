import mmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hans
from hans.codec.hans_encode import pdf_from_counts
from tests.helpers import BF16, assert_same, entropy_bytes, noise, run_python, weights

DTYPES = [BF16, np.dtype(np.float16), np.dtype(np.float32)]
dtypes = pytest.mark.parametrize("dtype", DTYPES, ids=str)
both_layouts = pytest.mark.parametrize("reshuff", [False, True])


def bytes_of(x):
    return np.ascontiguousarray(x).view(np.uint8).reshape(x.size, x.itemsize)


def reference_pdf(x):
    return np.bincount(bytes_of(x)[:, -1], minlength=256)


def buffers_for(x, fixed_bytes, var_bytes, fill=0xAA):
    sizes = (x.nbytes - x.size, fixed_bytes, var_bytes)
    filled = (np.full(size + -size % x.itemsize, fill, np.uint8).view(x.dtype) for size in sizes)
    return (np.zeros((1, 256), np.int32), *filled)


@dtypes
@both_layouts
@pytest.mark.parametrize("shape", [(32768,), (513, 64), (3, 700, 320)])
def test_outputs_follow_the_contract(shape, reshuff, dtype, simd):
    x = weights(shape, dtype)
    pdf, mantissa, fixed, var = hans.encode(x, reshuff=reshuff)
    assert_same(pdf, reference_pdf(x).astype(np.int32).reshape(1, 256))
    assert mantissa.tobytes() == bytes_of(x)[:, :-1].tobytes()
    assert mantissa.dtype == fixed.dtype == var.dtype == dtype
    assert fixed.nbytes + var.nbytes < 1.04 * entropy_bytes(bytes_of(x)[:, -1]) + 512
    assert_same(hans.decode(mantissa, fixed, var, pdf, reshuff), x)
    assert_same(hans.decode(mantissa, fixed, None), x)


def test_statistic_decides_whether_the_pdf_is_written():
    x, given_pdf = weights(65536), np.arange(256, dtype=np.int32)
    for statistic in (None, False):
        assert hans.encode(x, statistic, pdf=given_pdf)[0] is given_pdf
        assert given_pdf.tolist() == list(range(256))
    copy = np.zeros((1, 256), np.int32)
    assert hans.encode(x, pdf=given_pdf, out=(copy, None, None, None))[0] is copy
    assert copy[0].tolist() == list(range(256))
    assert hans.encode(x, False, out=(copy, None, None, None))[0][0].tolist() == list(range(256))
    hans.encode(x, True, pdf=given_pdf)
    hans.encode(x, out=(copy, None, None, None))
    assert given_pdf.tolist() == copy[0].tolist() == reference_pdf(x).tolist()


def test_counts_are_scaled_only_where_they_would_overflow():
    limit = 2**31 - 1
    for counts, pdf in (([limit, 1, 0, 0], [limit, 1, 0, 0]), ([3 * limit, 3000, 1, 0], [limit, 1000, 1, 0])):
        assert np.frombuffer(pdf_from_counts(counts * 64), np.int32).tolist() == pdf * 64


@dtypes
@pytest.mark.parametrize("kind", ["zero", "stale", "single", "negative", "huge", "random"])
def test_any_pdf_is_lossless_and_within_the_bound(kind, dtype, simd):
    x = weights(200 * 640, dtype)
    pdf = {
        "zero": np.zeros(256),
        "stale": reference_pdf(weights(65536, np.float32) * 1e9),
        "single": np.eye(256)[reference_pdf(x).argmax()],
        "negative": reference_pdf(x) - 500,
        "huge": np.full(256, 2**31 - 1),
        "random": noise(1024).view(np.int32),
    }[kind].astype(np.int32)
    _, *buffers = hans.encode(x, pdf=pdf)
    assert buffers[1].nbytes + buffers[2].nbytes <= hans.encode_bound(x.size) == x.size + x.size // 64 + 512
    pdf[:] = 7
    assert_same(hans.decode(*buffers, pdf), x)


@given(st.data(), st.sampled_from(DTYPES), st.booleans(), st.integers(512, 12000))
def test_any_split_of_the_bound_suffices(data, dtype, reshuff, blocks):
    x = noise(64 * blocks * dtype.itemsize).view(dtype)
    x[: data.draw(st.integers(0, x.size))] = 1
    fixed_bytes = data.draw(st.integers(512, hans.encode_bound(x.size)))
    out = buffers_for(x, fixed_bytes, hans.encode_bound(x.size) - fixed_bytes)
    returned = hans.encode(x, True, reshuff, out=out, threads=data.draw(st.integers(1, 4)))
    assert all(a is b for a, b in zip(returned, out, strict=True))
    fixed_used, var_used = (size // dtype.itemsize for size in hans.bytes_used(out[2]))
    assert_same(hans.decode(out[1], out[2][:fixed_used], out[3][:var_used]), x)


@dtypes
def test_documented_callers_sizes_are_admitted(dtype):
    x = weights(131072, dtype)
    n, size = x.size, dtype.itemsize
    for fixed_bytes, var_bytes in [(n * size, n * size), (n // 2, n), (n // 2, n // 2 * size)]:
        assert_same(hans.decode(*hans.encode(x, True, out=buffers_for(x, fixed_bytes, var_bytes))[1:]), x)


def test_slots_have_zeroed_gaps_and_packing_has_none():
    x = weights(2**20)
    slots, other = (hans.encode(x, out=buffers_for(x, 2 * x.size, 0, fill))[2] for fill in (0x00, 0xFF))
    assert_same(slots, other)
    for slot in np.split(slots.view(np.uint8), 8):
        assert slot[200:2000].any()
        assert not slot[slot.size // 2 : -200].any()
    _, mantissa, packed, _ = hans.encode(x, reshuff=True, out=buffers_for(x, 2 * x.size, 0))
    used, in_var = hans.bytes_used(packed)
    assert in_var == 0
    assert used < 0.36 * x.size < hans.bytes_used(slots)[0]
    assert_same(hans.decode(mantissa, packed[: used // 2].copy(), None), x)


@both_layouts
def test_bytes_do_not_depend_on_threads(reshuff):
    x = weights(70 * 131072)  # more segments than cores
    results = [
        hans.encode(x, True, reshuff, out=buffers_for(x, x.size // 3, x.size), threads=t) for t in (1, 7)
    ]
    for one, many in zip(*results, strict=True):
        assert_same(one, many)
    assert_same(hans.decode(*results[0][1:]), x)


def test_directory_may_spill_into_var():
    x = np.broadcast_to(weights(65536, np.float32), (130, 65536))
    assert_same(hans.decode(*hans.encode(x, out=(None, None, np.empty(128, np.float32), None))[1:]), x)


@dtypes
def test_everything_may_be_strided(dtype):
    x = weights((640, 400), dtype).T[::-1]
    out = [np.repeat(buffer, 2, -1)[..., ::-2] for buffer in buffers_for(x, 30_000, 2 * x.size)]
    hans.encode(x, out=out)
    assert out[0][0].tolist() == reference_pdf(x).tolist()
    target = np.empty(x.shape[::-1], dtype).T
    assert hans.decode(*out[1:], out=target) is target
    assert_same(target, x)


def test_each_output_has_its_own_place(tmp_path):
    x = weights((512, 512))
    with mmap.mmap(-1, x.size * 2) as shared:
        places = (None, tmp_path / "mantissa", np.empty(10_000, BF16), shared)
        _, mantissa, fixed, var = hans.encode(x, out=places)
        assert isinstance(mantissa, np.memmap)
        assert (tmp_path / "mantissa").read_bytes() == bytes_of(x)[:, 0].tobytes()
        assert_same(hans.decode(mantissa, fixed, var), x)


@pytest.mark.parametrize("fixed_in_memory", [False, True])
def test_another_process_decodes_the_files(tmp_path, fixed_in_memory):
    x = weights((300, 640), np.float32)
    paths = [tmp_path / name for name in ("mantissa", "fixed", "var")]
    fixed = np.memmap(paths[1], np.float32, "w+", shape=(1000,)) if fixed_in_memory else paths[1]
    hans.encode(x, out=(None, paths[0], fixed, str(paths[2])))
    assert sorted(tmp_path.iterdir()) == sorted(paths)
    assert sum(path.stat().st_size for path in paths) < 0.84 * x.nbytes
    run_python(
        "import hans, numpy, sys; numpy.save(sys.argv[1], hans.decode(*sys.argv[2:]))", tmp_path / "x", *paths
    )
    assert_same(np.load(tmp_path / "x.npy"), x)


def test_failed_call_leaves_files_as_they_were(tmp_path):
    (tmp_path / "mantissa").write_bytes(b"earlier")
    with pytest.raises(hans.ParameterError, match="at least 512"):
        hans.encode(weights(32768), out=(None, tmp_path / "mantissa", np.empty(8, BF16), tmp_path / "var"))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_buffers_from_different_calls_are_a_mismatch():
    ours, theirs, larger = (
        hans.encode(weights(n, seed=seed), out=(None, None, np.empty(256, BF16), None))[1:]
        for n, seed in [(65536, 0), (65536, 1), (131072, 2)]
    )
    for other in (theirs, larger):
        for which in range(3):
            with pytest.raises(hans.MismatchError, match="another call"):
                hans.decode(*ours[:which], other[which], *ours[which + 1 :])


X = weights(32768)
PDF, MANTISSA, FIXED, VAR = buffers_for(X, 32768, 32768)
ENCODED = hans.encode(X)[1:]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hans.encode(X[:-64]), "at least 32768"),
        (lambda: hans.encode(weights(32800)), "multiple of 64"),
        (lambda: hans.encode(X.astype(np.float64)), "not float64"),
        (lambda: hans.encode(X.astype(">f4")), "not >float32"),
        (lambda: hans.encode(X, False), "needs a pdf"),
        (lambda: hans.encode(X, "yes"), "statistic must be"),
        (lambda: hans.encode(X, pdf=np.zeros(256, np.int64)), "pdf must be int32"),
        (lambda: hans.encode(X, pdf=np.zeros((256, 1), np.int32)), "pdf must be int32"),
        (lambda: hans.encode(X, out=(PDF, MANTISSA)), "tuple of four"),
        (lambda: hans.encode(X, out=(PDF, MANTISSA[1:], FIXED, VAR)), "exactly 32768 bytes"),
        (lambda: hans.encode(X, out=(PDF, MANTISSA, FIXED[:255], VAR)), "at least 512"),
        (lambda: hans.encode(X, out=(PDF, MANTISSA, FIXED, VAR[:511])), "33792 bytes together"),
        (lambda: hans.encode(X, out=(PDF, MANTISSA, FIXED.view(np.float16), VAR)), "tensor's dtype"),
        (lambda: hans.encode(X, out=(PDF, MANTISSA, FIXED, FIXED)), "var shares memory with fixed"),
        (lambda: hans.encode(X, out=(PDF, X[:16384], FIXED, VAR)), "shares memory with the input"),
        (
            lambda: hans.encode(X, pdf=PDF, out=(FIXED[:512].view("i4"), MANTISSA, FIXED, VAR)),
            "shares memory",
        ),
        (lambda: hans.encode(X, out=(PDF, "a", "./a", VAR)), "same file twice"),
        (lambda: hans.decode(*ENCODED, np.zeros(255, np.int32)), "pdf must be"),
        (lambda: hans.decode(*ENCODED, None, True), "reshuff is True"),
        (lambda: hans.decode(*ENCODED, out=np.empty(32768, np.float16)), "buffers hold bfloat16"),
        (lambda: hans.decode(*ENCODED, max_output_size=100), "max_output_size"),
        (lambda: hans.decode(None, *ENCODED[1:]), "mantissa is required"),
    ],
)
def test_bad_arguments_are_named_before_anything_is_written(call, message):
    with pytest.raises(hans.ParameterError, match=message):
        call()
    assert not PDF.any()
    assert set(MANTISSA.tobytes() + FIXED.tobytes() + VAR.tobytes()) == {0xAA}
