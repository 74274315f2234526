"""What a solid archive stores once, and which bases it chooses."""

import io
import itertools
import os

import numpy as np
import pytest
import safetensors.numpy
import torch

import hans
from hans.files.solid import twins
from hans.files.solid.lending import MAX_DEPTH
from tests.files.folder_helpers import disk_use, listing, make
from tests.files.helpers import packed
from tests.files.quantised_samples import gguf_file
from tests.files.solid.helpers import archived, assert_holds, depth, lenders, model, series, size, tensors
from tests.golden.makers.solid import quantised
from tests.helpers import BF16, LEVELS, noise

save = safetensors.numpy.save
WIDE = {"shape": (128, 256)}


def as_pytorch(arrays):
    torch.save({name: torch.from_numpy(x) for name, x in arrays.items()}, file := io.BytesIO())
    return file.getvalue()


def test_a_tensor_is_stored_once_across_formats_shards_and_names(tmp_path):
    whole = tensors(**WIDE)
    files = {
        "one.safetensors": save(whole),
        "two.pt": as_pytorch({"x": whole["b"], "y": whole["a"], "tied": whole["a"].copy()}),
        "shards/1.safetensors": save({"a": whole["a"]}),
        "shards/2.safetensors": save({"b": whole["b"]}),
    }
    archive = archived(tmp_path, files)
    assert_holds(archive, files)
    assert size(archive) < len(packed(files["one.safetensors"])) + 4000
    assert depth(archive) == 0


def test_files_of_unknown_layout_and_tokenizers_are_stored_once(tmp_path):
    blob, text = noise(300_000).tobytes(), b"token " * 20_000
    files = {f"{m}/{name}": data for m in "xy" for name, data in {"m.onnx": blob, "vocab.txt": text}.items()}
    archive = archived(tmp_path, files | {"x/config.json": b"{}", "y/config.json": b"{}"})
    assert disk_use(archive) < len(blob) + len(text) + 3000
    assert not (archive / "x/config.json").samefile(archive / "y/config.json")
    hans.decompress_file(archive, back := tmp_path / "back")
    assert listing(back) == listing(tmp_path / "source")
    assert not (back / "x/vocab.txt").samefile(back / "y/vocab.txt")


def test_equal_checksums_prove_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(twins, "checksum", lambda *_: 0)
    first, second = noise(5 << 20), noise(5 << 20)
    second[-9] ^= 1
    files = {"1.safetensors": save({"w": first}), "2.safetensors": save({"w": second})}
    archive = archived(tmp_path, files, level="fast")
    assert_holds(archive, files)
    assert size(archive) < 1.5 * first.nbytes  # the records that are equal are still repeats


def test_content_chooses_the_base_and_names_do_not(tmp_path):
    files = {
        "model.safetensors": model(0, seed=1),
        "model-tuned.safetensors": model(1, seed=2),
        "x.safetensors": model(1, seed=1, names=("p", "q")),
        "y.pt": as_pytorch(tensors(0, seed=2, names=("z", "a"))),
    }
    archive = archived(tmp_path, files)
    assert_holds(archive, files)
    pairs = {frozenset([name, *its]) for name, its in lenders(archive).items() if its}
    assert pairs == {
        frozenset(["model.safetensors", "x.safetensors"]),
        frozenset(["model-tuned.safetensors", "y.pt"]),
    }


def test_the_bases_are_as_good_as_the_best_by_hand(tmp_path):
    steps = [13, 0, 30, 2, 12, 1]
    files = {f"{number}.safetensors": model(step, names="a", **WIDE) for number, step in enumerate(steps)}
    archive, source = archived(tmp_path, files), tmp_path / "source"
    sizes = [[len(packed(files[f], base=None if f == b else source / b)) for b in files] for f in files]
    best = min(
        sum(min(s for b, s in enumerate(row) if b == f or ranks[b] < ranks[f]) for f, row in enumerate(sizes))
        for ranks in itertools.product(range(MAX_DEPTH + 1), repeat=len(files))
    )
    assert sum(map(size, archive.glob("*.hans"))) < 1.02 * best


def test_a_long_series_keeps_its_chains_short(tmp_path):
    archive = archived(tmp_path, files := series(24, names="a"))
    assert_holds(archive, files)
    assert depth(archive) == MAX_DEPTH
    assert sum(not its for its in lenders(archive).values()) <= 2


@pytest.mark.parametrize("level", LEVELS)
def test_it_is_never_larger_than_without(tmp_path, level):
    rng, start = np.random.default_rng(0), tensors()["a"]
    files = {
        f"{n}.safetensors": save({"w": start + rng.normal(0, 0.005 * n, start.shape).astype("f4")})
        for n in range(5)
    }
    small = {"ones": np.ones(200, "f4"), "counts": np.arange(999), "tiled": np.tile(start[0, :8], 500)}
    files |= {"empty.bin": b"", "s.safetensors": save(small), "t.safetensors": save(small | {"x": start[:1]})}
    archive = archived(tmp_path, files, level=level)
    hans.compress_file(tmp_path / "source", plain := tmp_path / "plain", level=level)
    assert_holds(archive, files)
    assert listing(archive).keys() == listing(plain).keys()
    assert all(len(data) <= size(plain / name) for name, data in listing(archive).items() if ".hans" in name)
    assert size(archive) <= size(plain)


def test_strangers_make_an_ordinary_folder(tmp_path):
    archive = archived(tmp_path, {f"{seed}.safetensors": model(seed=seed) for seed in range(3)})
    hans.compress_file(tmp_path / "source", tmp_path / "plain")
    assert listing(archive) == listing(tmp_path / "plain")


def test_another_float_type_and_a_grown_vocabulary(tmp_path):
    master = tensors(names="w", shape=(160, 256))["w"]
    grown = np.concatenate([master, tensors(seed=1, shape=(3, 256))["a"]])
    files = {
        "master.safetensors": save({"w": master}),
        "copy.safetensors": save({"w": master.astype(BF16)}),
        "grown.safetensors": save({"w": grown}),
    }
    archive = archived(tmp_path, files)
    assert_holds(archive, files)
    assert size(archive) < 1.06 * len(packed(files["grown.safetensors"]))


def test_quants_are_predicted_from_their_own_original_even_when_added_later(tmp_path):
    weights = [tensors(seed=seed, names="w", **WIDE)["w"].clip(-0.03, 0.03) for seed in range(2)]
    files = {f"{n}.gguf": gguf_file({"blk": ("F32", x)}) for n, x in enumerate(weights)}
    make(tmp_path / "source", {"hf.safetensors": save({"w": weights[1]})})
    os.utime(tmp_path / "source/hf.safetensors", (1, 1))  # so that it is the one to hold them
    archived(tmp_path, files)
    archive = archived(tmp_path, added := {"q.gguf": gguf_file({"blk": ("Q8_0", quantised(weights[1]))})})
    assert_holds(archive, files | added)
    assert lenders(archive)["q.gguf"] == {"hf.safetensors"}
    assert size(archive / "q.gguf.hans") < 0.1 * len(added["q.gguf"])


@pytest.mark.parametrize("dtype", [">f4", "c8", "f8", "i8", "?", "V3", [("x", "f2"), ("y", "u1")]], ids=str)
def test_any_dtype_can_be_compared(tmp_path, dtype):
    files, data = {}, noise(24_000) & (1 if dtype == "?" else 255)
    for step in range(3):
        data[step::97] ^= 1
        np.save(file := io.BytesIO(), data.view(dtype))
        files[f"{step}.npy"] = file.getvalue()
    archive = archived(tmp_path, files)
    assert_holds(archive, files)
    assert sum(map(bool, lenders(archive).values())) == 2


def test_the_result_does_not_depend_on_the_threads(tmp_path):
    archive = archived(tmp_path, series(5), threads=1)
    hans.compress_file(tmp_path / "source", tmp_path / "again", solid=True, threads=3)
    assert listing(archive) == listing(tmp_path / "again")
