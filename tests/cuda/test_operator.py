"""encode and decode on a GPU, against the CPU's bytes."""

import itertools
import os
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import hans
from hans.codec.hans_encode import segment_values
from hans.cuda.compiler import SOURCE
from hans.cuda.opening import open_gpu
from tests.codec.samples import bell, with_outliers
from tests.cuda.arrays import CuPyArrays, pinned
from tests.cuda.weights import real_weights
from tests.helpers import BF16, assert_same, noise

N = 32768
DTYPES = [BF16, np.float16, np.float32]


def agrees(arrays, x, on_gpu=None, **options):
    expected = hans.encode(x, **options)
    found = hans.encode(arrays.to_gpu(x) if on_gpu is None else on_gpu, **options)
    for name, ours, theirs in zip(("pdf", "mantissa", "fixed", "var"), found, expected, strict=True):
        assert arrays.bytes_of(ours) == theirs.tobytes(), name
    assert_same(arrays.to_host(hans.decode(*found[1:])), x)
    assert hans.bytes_used(found[2]) == hans.bytes_used(expected[2])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("reshuff", [False, True])
def test_same_bytes_as_the_cpu(arrays, dtype, reshuff):
    agrees(arrays, with_outliers(bell((3, 64, 257))).astype(dtype), reshuff=reshuff)


def test_real_weights(pt):
    for x, dtype in itertools.product(real_weights(), DTYPES):
        agrees(pt, x.astype(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("n", [N, N + 64, N + 1024 - 64, 2**17 + 64, 5 * 2**17 - 192])
def test_ragged_tails(pt, dtype, n):
    agrees(pt, bell(n).astype(dtype))


@pytest.mark.skipif("HANS_TEST_EMULATED" in os.environ, reason="too large to emulate")
@pytest.mark.parametrize("dtype", [BF16, np.float16])
@pytest.mark.parametrize(("n", "last"), [(133956160, 576), (130027840, 4416), (125051968, 9280)])
def test_large_tensors_whose_last_segment_has_fewer_lanes(pt, dtype, n, last):
    assert n % segment_values(n, 2) == last
    agrees(pt, np.resize(bell(100_003).astype(dtype), n))


def test_inputs_that_do_not_shrink_or_hardly_vary(pt):
    mixed = np.concatenate([bell(2**17).astype(BF16), noise(2**18).view(BF16), bell(2**17).astype(BF16)])
    for x in (noise(2 * N).view(BF16), np.arange(65536, dtype=np.uint16).view(np.float16), mixed):
        agrees(pt, x)
    agrees(pt, np.zeros(N, np.float32), reshuff=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_pdf_is_lossless(pt, dtype):
    x = bell(N + 64).astype(dtype)
    stale = [hans.encode((bell(N) * scale).astype(dtype))[0] for scale in (16, 2**12)]
    for pdf in (*stale, np.zeros(256, np.int32), np.full(256, 2**31 - 1, np.int32)):
        agrees(pt, x, pdf=pdf)


def test_random_pdfs_get_the_cpus_plans(pt):
    """Kernels repeat the CPU's planner, so each of its choices and ties must come out the same."""
    x, rng = bell(N).astype(BF16), np.random.default_rng(0)
    on_gpu = pt.to_gpu(x)
    for _ in range(24):
        shape = np.exp(-(np.abs((np.arange(256) - 60) / 2 ** rng.uniform(-3, 6)) ** rng.choice([1, 2])))
        pdf = (shape * rng.integers(-1, rng.choice([2, 9]), 256) / 8 * 2 ** rng.uniform(4, 31)).astype(
            np.int32
        )
        assert pt.bytes_of(hans.encode(on_gpu, pdf=pdf)[2]) == hans.encode(x, pdf=pdf)[2].tobytes()


def test_pdf_is_read_counted_and_copied_on_either_side(pt):
    x = bell(N).astype(BF16)
    expected = hans.encode(x)[0]
    on_host, on_gpu = np.zeros((1, 256), np.int32), pt.to_gpu(np.zeros((1, 256), np.int32))
    assert hans.encode(pt.to_gpu(x), True, pdf=on_host)[0] is on_host
    assert hans.encode(pt.to_gpu(x), pdf=on_host, out=(on_gpu, None, None, None))[0] is on_gpu
    assert_same(pt.to_host(on_gpu), expected)
    assert pt.bytes_of(hans.encode(pt.to_gpu(x), pdf=on_gpu)[2]) == hans.encode(x)[2].tobytes()


PLACES = {
    "device": lambda pt, size: pt.to_gpu(np.full(size, 7, np.uint8)),
    "pinned": lambda pt, size: pinned(size).fill_(7),
    "pageable": lambda pt, size: np.full(size, 7, np.uint8),
    "odd address": lambda pt, size: pt.to_gpu(np.full(size + 1, 7, np.uint8))[1:],
    "strided device": lambda pt, size: pt.to_gpu(np.full(2 * size, 7, np.uint8))[::2],
    "strided host": lambda pt, size: np.full(2 * size, 7, np.uint8)[::2],
}


@pytest.mark.parametrize(
    "places",
    [*itertools.product(["device", "pinned"], repeat=3), *((place,) * 3 for place in list(PLACES)[2:])],
)
def test_each_output_may_lie_anywhere(pt, places):
    x = with_outliers(bell(2**16 + 64))
    sizes = 3 * x.size, 4099, hans.encode_bound(x.size)  # both segments run over into var
    reshuff = places[0] == "pinned"
    expected = hans.encode(x, reshuff=reshuff, out=(None, *(np.full(size, 7, np.uint8) for size in sizes)))[
        1:
    ]
    buffers = [PLACES[place](pt, size) for place, size in zip(places, sizes, strict=True)]
    found = hans.encode(pt.to_gpu(x), reshuff=reshuff, out=(None, *buffers))[1:]
    for buffer, ours, theirs in zip(buffers, found, expected, strict=True):
        assert ours is buffer
        assert pt.bytes_of(ours) == theirs.tobytes()
    assert_same(pt.to_host(hans.decode(*buffers, framework="pt", device="cuda")), x)


@pytest.mark.parametrize("reshuff", [False, True])
@pytest.mark.parametrize("room", [512, 200_000])
def test_the_callers_fixed_is_filled_as_on_the_cpu(pt, reshuff, room):
    x = bell(3 * 2**16)
    expected = hans.encode(x, reshuff=reshuff, out=(None, None, np.full(room, 7, np.uint8), None))
    found = hans.encode(pt.to_gpu(x), reshuff=reshuff, out=(None, None, PLACES["device"](pt, room), None))
    assert [pt.bytes_of(buffer) for buffer in found] == [buffer.tobytes() for buffer in expected]


def test_outputs_may_be_files(pt, tmp_path):
    x, paths = bell(N).astype(BF16), [tmp_path / name for name in ("mantissa", "fixed", "var")]
    hans.encode(pt.to_gpu(x), out=(None, *paths))
    assert [path.read_bytes() for path in paths] == [buffer.tobytes() for buffer in hans.encode(x)[1:]]
    assert_same(pt.to_host(hans.decode(*paths, framework="pt", device=0)), x)


def test_strided_and_misaligned_tensors(arrays):
    x = bell((258, 512)).astype(np.float16)
    for view in (lambda a: a.T, lambda a: a[2:, ::4], lambda a: a[:, 1:257]):
        agrees(arrays, view(x), view(arrays.to_gpu(x)))
    flat = x.reshape(-1)[: N + 1]
    agrees(arrays, flat[1:], arrays.to_gpu(flat)[1:])
    out = arrays.to_gpu(np.zeros((512, 258), np.float16)).T
    assert hans.decode(*hans.encode(x)[1:], out=out) is out
    assert_same(arrays.to_host(out), x)


def test_the_result_may_go_to_the_host(arrays):
    x = bell(N).astype(np.float16)
    buffers = hans.encode(arrays.to_gpu(x))[1:]
    assert_same(hans.decode(*buffers, device="cpu", framework="np"), x)
    assert_same(hans.decode(*buffers, out=np.empty_like(x)), x)


def test_work_follows_the_callers_stream(arrays):
    x = bell(N).astype(np.float16)
    with arrays.new_stream():  # the copy to the GPU is queued there, and nowhere else
        agrees(arrays, x)


def test_torch_buffers_are_awaited_when_cupy_takes_the_result(pt):
    x, cupy = bell(N).astype(np.float16), CuPyArrays()
    with pt.new_stream():
        restored = hans.decode(*map(pt.to_gpu, hans.encode(x)[1:]), framework="np")
    assert_same(cupy.to_host(restored), x)


def test_threads_share_a_gpu(pt):
    def work(seed):
        with pt.new_stream():
            agrees(pt, bell(N, seed).astype(BF16))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize("dtype", [BF16, np.float16])
def test_damage_is_caught_as_on_the_cpu(pt, dtype):
    x = with_outliers(bell(N)).astype(dtype)
    mantissa, fixed, _ = (buffer.view(np.uint8) for buffer in hans.encode(x)[1:])
    used, rng = hans.bytes_used(fixed)[0] - 1, np.random.default_rng(0)
    on_gpu = pt.to_gpu(mantissa)
    for position in [*range(70, 130), *rng.integers(0, used, 30), *range(used - 4, used)]:
        damaged = fixed.copy()
        damaged[position] ^= 1 << rng.integers(8)
        with pytest.raises(hans.CorruptDataError) as on_cpu:
            hans.decode(mantissa, damaged, None)
        with pytest.raises(on_cpu.type, match=re.escape(str(on_cpu.value))):
            hans.decode(on_gpu, pt.to_gpu(damaged[: used + 1]), None)
    mantissa[-1] ^= 1
    with pytest.raises(hans.CorruptDataError, match="segment 1 of 1 fails its checksum"):
        hans.decode(pt.to_gpu(mantissa), pt.to_gpu(fixed), None)
    with pytest.raises(hans.MismatchError, match="another call"):
        hans.decode(pt.to_gpu(noise(N)), pt.to_gpu(fixed), None)
    with pytest.raises(hans.CorruptDataError, match="truncated"):
        hans.decode(on_gpu, pt.to_gpu(fixed[:2000]), None)


def test_bad_arguments_are_named(pt):
    x = pt.to_gpu(bell(N))
    buffers = hans.encode(x)[1:]
    calls = {
        "multiple of 64": lambda: hans.encode(x[:-1]),
        "exactly": lambda: hans.encode(x, out=(None, pinned(5), None, None)),
        "together": lambda: hans.encode(x, out=(None, None, pinned(512), pinned(1))),
        "shares memory": lambda: hans.encode(x, out=(None, None, x, None)),
        "on device cuda:0": lambda: hans.encode(bell(N), out=(None, None, x, None)),
        "not in host memory": lambda: hans.CompressedTensor(x),
        "the buffers hold": lambda: hans.decode(*buffers, out=x.view(torch.float16)),
        "reshuff is True": lambda: hans.decode(*buffers, reshuff=True),
        "threads": lambda: hans.encode(x, threads=-3),
        "max_output_size": lambda: hans.decode(*buffers, max_output_size=N),
        "one call uses one GPU": lambda: hans.decode(*buffers, device="cuda:1"),
        "out is on cuda:0": lambda: hans.decode(*buffers, out=x, device="cpu"),
    }
    for message, call in calls.items():
        with pytest.raises(hans.ParameterError, match=message):
            call()
    with pytest.raises(hans.DeviceError, match="there is no cuda:99"):
        hans.decode(*hans.encode(bell(N))[1:], framework="pt", device=99)


def test_a_faulty_gpu_fails_the_self_test(pt, emulator, monkeypatch):
    monkeypatch.setattr("hans.cuda.opening._tested", {})
    emulator.emulator_break(1)
    try:
        with pytest.raises(hans.DeviceError, match="failed hans's self-test"):
            hans.encode(pt.to_gpu(bell(N)))
    finally:
        emulator.emulator_break(0)


def test_the_self_test_runs_every_kernel(arrays, emulator, monkeypatch):
    sources = "".join(path.read_text() for path in SOURCE.parent.iterdir())
    kernels = re.findall(r"__launch_bounds__\(.*?\)\s+(\w+)", sources)
    before = {kernel: emulator.emulator_launches(kernel.encode()) for kernel in kernels}
    monkeypatch.setattr("hans.cuda.opening._tested", {})
    with open_gpu("cuda", arrays.framework):
        pass
    assert before
    assert not [kernel for kernel in kernels if emulator.emulator_launches(kernel.encode()) == before[kernel]]
