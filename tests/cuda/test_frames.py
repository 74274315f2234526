"""decompress and load_file into device memory."""

import numpy as np
import pytest
import torch

import hans
from hans.codec import Frame, FrameSet
from hans.core.view import view_of
from hans.cuda import frames
from hans.cuda.opening import open_gpu
from tests.codec.samples import bell, biased, chance, samples, scaled, with_outliers
from tests.cuda.weights import real_weights
from tests.golden.makers.quantised import FOLDER as QUANTISED
from tests.helpers import BF16, assert_same, noise

# A kernel that fails on an intact segment is covered for by the CPU, with a warning.
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

LEVELS = ["fastest", "fast", "small"]
FOR_THE_CPU = (">f4", "signed int32", "sparse int64", "positions", "causal mask", "repeated rows", "text")
SAMPLES = {name: (x, base) for name, x, base in samples(150, 250)}


def segments_on_cpu(blob, expected):
    """Decodes into a buffer of the exact size, and counts the segments that had no kernel."""
    data = view_of(blob, "blob")
    with open_gpu("cuda", "pt") as gpu:
        address, loader = gpu.scratch(len(expected)), frames.Loader(gpu, None)
        loader.add(FrameSet.of(data, "it"), address)
        loader.finish()
        assert gpu.download(address, len(expected)).tobytes() == expected
    return loader.on_cpu


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", SAMPLES)
def test_every_way_of_coding(pt, name, level):
    x, base = SAMPLES[name]
    if base is None:
        on_cpu = segments_on_cpu(hans.compress(x, level=level), x.tobytes())
        assert not on_cpu or name.startswith(FOR_THE_CPU)
    else:
        blob = hans.compress(x.tobytes(), level=level, dtype=x.dtype, base=base.tobytes())
        restored = hans.decompress(blob, framework="pt", device="cuda", base=pt.to_gpu(base.view(np.uint8)))
        assert pt.bytes_of(restored) == x.tobytes()


@pytest.mark.parametrize("level", LEVELS)
def test_real_weights_need_no_cpu(level):
    for x in real_weights():
        for typed in (x, x.astype(np.float32)):
            assert segments_on_cpu(hans.compress(typed, level=level), typed.tobytes()) == 0


@pytest.mark.parametrize("level", LEVELS)
def test_ragged_lengths(level):
    data = with_outliers(bell(70000)).astype(BF16).tobytes()
    for size in (*range(1, 20), 511, 513, 2051, 4097, 16385, 20001, 49155, 131073):
        assert segments_on_cpu(hans.compress(data[:size], level=level, dtype=BF16), data[:size]) == 0


def test_modes_without_a_kernel_go_to_the_cpu_without_a_warning(monkeypatch):
    monkeypatch.setattr(frames, "KERNEL_FLAGS", 1)
    x = bell(200_000).astype(BF16)
    assert segments_on_cpu(hans.compress(x, level="fastest"), x.tobytes()) == 2


def test_batches_mix_kernels_and_the_cpu(pt, monkeypatch):
    monkeypatch.setattr(frames, "MAX_BATCH", 3 << 18)
    monkeypatch.setattr(frames, "MAX_WARPS", 2)
    plain, repeated = bell(2**16), np.resize(noise(4000).view(np.float32), 2**16)
    x = np.concatenate([plain, repeated, repeated, repeated, -plain, repeated, plain[:999]])
    blob = hans.compress(x)
    assert 0 < segments_on_cpu(blob, x.tobytes()) < Frame(view_of(blob, "blob"), "it").count


def test_results_and_out(arrays):
    x = bell((100, 300)).astype(np.float16)
    blob, options = hans.compress(x), {"framework": arrays.framework, "device": "cuda"}
    assert_same(arrays.to_host(hans.decompress(blob, **options)), x)
    for out in (arrays.to_gpu(np.zeros_like(x)), arrays.to_gpu(np.zeros((300, 100), x.dtype)).T):
        assert hans.decompress(blob, out=out) is out
        assert_same(arrays.to_host(out), x)
    odd = arrays.to_gpu(np.zeros(x.nbytes + 1, np.uint8))[1:]
    assert (
        arrays.bytes_of(hans.decompress(hans.compress(x.tobytes(), dtype="float16"), out=odd)) == x.tobytes()
    )
    for empty in (np.zeros((3, 0), np.float32), np.array(1.5, np.float32)):
        assert_same(arrays.to_host(hans.decompress(hans.compress(empty), **options)), empty)
    with pytest.raises(hans.ParameterError, match="has no dtype"):
        hans.decompress(hans.compress(np.array(["text"])), **options)
    with pytest.raises(hans.ParameterError, match="the frame holds"):
        hans.decompress(blob, out=arrays.to_gpu(x[1:]))


def outcome(decompress):
    try:
        return decompress()
    except hans.HansError as error:
        return type(error), str(error)


DAMAGED = {
    "narrow": lambda: hans.compress(with_outliers(bell(2000)).astype(BF16)),
    "one lane": lambda: hans.compress(bell(300).astype(np.float16), level="small"),
    "packed": lambda: hans.compress(noise(300) >> 5),
    "pruned": lambda: hans.compress((bell(600) * chance(600, 30)).astype(BF16)),
    "scaled": lambda: hans.compress(with_outliers(scaled(64, 64)).astype(BF16), level="small"),
    "contexts": lambda: hans.compress(biased(256, 36).astype(BF16), level="small"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_damage_gives_what_the_cpu_gives(pt, name):
    blob, rng = DAMAGED[name](), np.random.default_rng(0)
    start = Frame(view_of(blob, "blob"), "it").start_of(0)
    for position in [*range(start, start + 60), *rng.integers(start, len(blob), 40)]:
        damaged = bytearray(blob)
        damaged[position] ^= 1 << rng.integers(8)
        on_gpu = outcome(lambda: pt.bytes_of(hans.decompress(damaged, framework="pt", device="cuda")))  # noqa: B023
        assert on_gpu == outcome(lambda: hans.decompress(damaged).tobytes())  # noqa: B023


@pytest.fixture
def model():
    embedding = scaled(1100, 500)  # two records
    return {
        "embedding": embedding,
        "tied": embedding,
        "weight": biased(64, 100).astype(np.float16),
        "tiny": np.arange(3),
        "none": np.zeros((0, 4), np.float32),
    }


def test_load_file(arrays, model, tmp_path):
    hans.save_file(model, tmp_path / "m.hans")
    hans.decompress_file(tmp_path / "m.hans", tmp_path / "plain")
    hans.save_file(model, tmp_path / "delta.hans", base=tmp_path / "plain")
    for name, base in (("m.hans", None), ("plain", None), ("delta.hans", tmp_path / "plain")):
        loaded = hans.load_file(tmp_path / name, arrays.framework, device="cuda:0", base=base)
        assert loaded.keys() == model.keys()
        for key, x in model.items():
            assert_same(arrays.to_host(loaded[key]), x)


def test_a_base_of_another_float_type(pt):
    base = bell(9000).astype(np.float32)
    x = (base * 1.001).astype(BF16)
    blob = hans.compress(pt.to_gpu(x), base=pt.to_gpu(base))
    assert blob == hans.compress(x, base=base.astype(BF16))
    assert_same(pt.to_host(hans.decompress(blob, framework="pt", device=0, base=pt.to_gpu(base))), x)


def test_quantised_blocks_are_joined_on_the_cpu(pt):
    expected = hans.load_file(QUANTISED / "alone.hans")
    for name, base in (("alone.hans", None), ("from-floats.hans", QUANTISED / "floats.hans")):
        loaded = hans.load_file(QUANTISED / name, "pt", device="cuda", base=base)
        for key, x in expected.items():
            assert_same(pt.to_host(loaded[key]), x)


def test_slices_and_other_layouts(pt, model, tmp_path):
    hans.save_file(model, tmp_path / "m.hans", level="fast")
    with hans.safe_open(tmp_path / "m.hans", "pt", device=torch.device("cuda")) as file:
        for index in (np.s_[5:], np.s_[3, 7], np.s_[::-9, 2:4]):
            assert_same(pt.to_host(file.get_slice("embedding")[index]), model["embedding"][index])
        assert file.get_compressed("tiny").shape == (3,)
    np.save(tmp_path / "big.npy", np.asfortranarray(model["weight"].astype(">f4")))
    (loaded,) = hans.load_file(tmp_path / "big.npy", "pt", device=0).values()
    assert_same(pt.to_host(loaded), model["weight"].astype(np.float32))


def test_lists_as_indices(arrays, model, tmp_path):
    np.save(tmp_path / "big.npy", model["weight"].astype(">f4"))
    with hans.safe_open(tmp_path / "big.npy", arrays.framework, "cuda") as file:
        for index in ([9, 2, 9], np.s_[3:, [7]], []):
            picked = arrays.to_host(file.get_slice("arr_0")[index])
            assert_same(picked, model["weight"].astype(np.float32)[index])


def test_compressed_bytes_cross_the_link(emulator, tmp_path):
    x = bell((300, 1000)).astype(BF16)
    hans.save_file({"x": x}, tmp_path / "m.hans")
    with hans.safe_open(tmp_path / "m.hans", "pt", device="cuda") as file:
        before = emulator.emulator_bytes_copied()
        file.get_tensor("x")
    assert 0.6 * x.nbytes < emulator.emulator_bytes_copied() - before < 0.7 * x.nbytes


def test_a_damaged_file_is_named(tmp_path):
    hans.save_file({"x": bell(50000)}, tmp_path / "m.hans")
    data = bytearray((tmp_path / "m.hans").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "m.hans").write_bytes(data)
    with pytest.raises(hans.CorruptDataError, match=r"m\.hans.*fails its checksum"):
        hans.load_file(tmp_path / "m.hans", "pt", device="cuda")
