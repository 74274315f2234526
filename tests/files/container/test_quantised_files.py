"""Quantised GGUF files, alone and from their original: their sizes, and every way to read them."""

import io
import json
from pathlib import Path

import gguf
import numpy as np
import pytest

import hans
from hans.codec import frame_bound
from hans.files.container import records
from hans.files.container.index import find_index
from hans.files.container.quantised import writing
from hans.files.io.sources import open_source
from tests import reference
from tests.codec.samples import bell
from tests.damage import flipped
from tests.files.bases_helpers import run  # noqa: F401
from tests.files.helpers import Pipe, packed, unpacked
from tests.files.quantised_samples import KINDS, gguf_file, random_blocks
from tests.helpers import BF16, LEVELS, assert_same, entropy_bytes
from tests.mock_server import MockServer

X = bell((2400, 1024)).astype(BF16)  # as Q8_0, two pieces of three records each
SMALL = X[:200]


def quantised(label, x):
    return label, gguf.quantize(x.astype(np.float32), gguf.GGMLQuantizationType[label])


def size_against(base, data, **options):
    """Checks the round trip. `base` is a file's tensors."""
    base = gguf_file(base)
    hans.compress_file(io.BytesIO(data), delta := io.BytesIO(), base=io.BytesIO(base), **options)
    assert unpacked(delta.getvalue(), base=io.BytesIO(base)) == data
    return len(delta.getvalue())


FLOATS = {"big": ("BF16", X), "small": ("F16", SMALL.astype(np.float16)), "norm": ("F32", bell((1, 512)))}
TENSORS = {"big": quantised("Q8_0", X), "small": quantised("Q5_0", SMALL), "norm": FLOATS["norm"]}
TENSORS["tied"] = TENSORS["small"]
MODEL = gguf_file(TENSORS)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("quantised")
    (root / "original.gguf").write_bytes(gguf_file(FLOATS))
    (root / "alone.hans").write_bytes(packed(MODEL))
    (root / "delta.hans").write_bytes(packed(MODEL, base=root / "original.gguf"))
    return root


@pytest.fixture(params=["alone.hans", "delta.hans"])
def stored(request, root):
    """A path, and its base."""
    assert (root / request.param).read_bytes()[5] & records.HAS_BLOCKS
    return root / request.param, root / "original.gguf" if request.param == "delta.hans" else None


@pytest.mark.parametrize("label", ["Q8_0", "Q4_0", "Q5_0", "Q4_1", "Q5_1"])
def test_alone_they_come_near_the_entropy_of_their_fields(label):
    _, blocks = tensor = quantised(label, X[:600])
    kind = gguf.GGMLQuantizationType[label]
    halves = blocks.reshape(-1, gguf.GGML_QUANT_SIZES[kind][1])[:, : 4 if label[-1] == "1" else 2].view("f2")
    values = gguf.dequantize(blocks, kind).reshape(-1, 32) - (halves[:, 1:] if label[-1] == "1" else 0)
    ideal = entropy_bytes(np.round(values / halves[:, :1])) + sum(map(entropy_bytes, halves.T))
    assert len(packed(gguf_file({"w": tensor}))) < 1.008 * ideal


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("label", ["Q8_0", "Q4_0", "Q5_0", "Q4_1", "Q5_1"])
def test_from_the_original_little_is_left(label, level):
    data = gguf_file({"w": quantised(label, SMALL)})
    assert size_against({"w": ("BF16", SMALL)}, data, level=level) < 0.01 * len(data)


@pytest.mark.parametrize(
    ("base", "most"),
    [
        (quantised("Q8_0", SMALL), 0.25),
        (quantised("Q4_0", SMALL), 0.01),
        (("BF16", (SMALL + bell(SMALL.shape, 1) / 64).astype(BF16)), 0.3),
        (("BF16", X[:1000]), 0.01),
    ],
    ids=["a finer quantisation", "the same one", "a relative", "more rows"],
)
def test_other_bases_help_too(base, most):
    data = gguf_file({"w": quantised("Q4_0", SMALL)})
    assert size_against({"w": base}, data) < most * len(data)


@pytest.mark.parametrize(
    "base", [("BF16", X[200:400]), ("BF16", SMALL[:150]), ("Q6_K", random_blocks("Q6_K", 800))]
)
def test_a_useless_base_costs_next_to_nothing(base):
    data = gguf_file({"w": quantised("Q4_0", SMALL)})
    assert size_against({"w": base}, data) < len(packed(data)) + 50


@pytest.mark.parametrize("level", ["fastest", "small"])
def test_noise_and_repeats_cost_no_more_than_as_bytes(level):
    tensors = {label: (label, random_blocks(label, 120, seed)) for seed, label in enumerate(KINDS)}
    data = gguf_file(tensors)
    assert len(packed(data, level=level)) < len(data) + 100 * len(KINDS) + 500
    data = gguf_file({"w": ("Q4_0", np.tile(quantised("Q4_0", X[:7])[1], (100, 1)))})
    assert len(packed(data, level=level)) < len(packed(data, level="fast")) + 50


def test_a_record_that_grows_among_others_that_shrink_is_read(monkeypatch):
    monkeypatch.setattr(writing, "MAX_RECORD", 8 << 10)
    blocks = quantised("Q5_1", SMALL)[1]
    blocks[:40] = random_blocks("Q5_1", 160).reshape(40, -1)
    data = gguf_file({"w": ("Q5_1", blocks)})
    index = find_index(open_source(io.BytesIO(packed(data))), records.HAS_BLOCKS, None)
    assert index.lengths[1] > records.HEADER.size + frame_bound(index.sizes[1])


@pytest.mark.parametrize("shape", [(1, 32), (1000, 32), (333, 96), (2, 1 << 19)])
def test_rows_of_any_length(shape):
    x = X.ravel()[: shape[0] * shape[1]].reshape(shape)
    data = gguf_file({"w": quantised("Q8_0", x), "other": TENSORS["small"]})
    assert size_against({"w": ("BF16", x), "other": ("BF16", SMALL)}, data) < 0.01 * len(data)


def test_level_fast_keeps_to_the_first_releases_format():
    with reference.features_met() as met:
        reference.read_container(packed(gguf_file({"w": quantised("Q4_0", X[:20])}), level="fast"))
    assert met <= reference.FEATURES


def test_the_reference_reads_copies_of_blocks():
    data = gguf_file(dict.fromkeys("ab", quantised("Q4_0", X[:20])))
    with reference.features_met() as met:
        assert reference.read_container(packed(data)).original == data
    assert {("record kind", 2), ("record kind", 4)} <= met


def test_pipes_and_thread_counts(stored):
    path, base = stored
    hans.decompress_file(Pipe(path.read_bytes()), restored := Pipe(), base=base, threads=1)
    assert restored.data.getvalue() == MODEL
    hans.compress_file(Pipe(MODEL), piped := Pipe(), base=base)
    assert unpacked(piped.data.getvalue(), base=base) == MODEL
    hans.compress_file(io.BytesIO(MODEL), again := io.BytesIO(), base=base, threads=3)
    assert again.getvalue() == path.read_bytes()


def test_a_truncated_file_is_kept_as_it_is(stored):
    with pytest.warns(UserWarning, match="truncated"):
        assert len(packed(MODEL[:2_000_001], base=stored[1])) < 2_000_001


def test_tensors_and_slices(stored):
    path, base = stored
    loaded = hans.load_file(path, base=base)
    with hans.safe_open(path, base=base) as file:
        assert (file.get_slice("big").get_dtype(), file.get_slice("big").get_shape()) == (
            "Q8_0",
            [2400, 1024],
        )
        for name, (_, x) in TENSORS.items():
            assert_same(loaded[name], x)
            assert_same(file.get_tensor(name), x)
            assert_same(file.get_compressed(name).decompress(), x)
            for index in (np.s_[3:5], np.s_[::-170, 33:70], np.s_[190:1300]):
                assert_same(file.get_slice(name)[index], x[index])


def test_as_a_file(stored):
    path, base = stored
    with hans.open(path, base=base) as file:
        for start, size in np.random.default_rng(0).integers(0, (len(MODEL), 600_000), (10, 2)):
            file.seek(start)
            assert file.read(size) + file.read(7) == MODEL[start : start + size + 7]
    with hans.restored(path, base=base) as restored:
        assert Path(restored).read_bytes() == MODEL


def test_written_as_a_file(stored):
    with hans.open(written := io.BytesIO(), "wb", base=stored[1]) as file:
        file.write(MODEL)
    assert written.getvalue()[5] & records.HAS_BLOCKS
    assert unpacked(written.getvalue(), base=stored[1]) == MODEL


def test_from_a_url(stored):
    path, base = stored
    with MockServer(path.parent) as server:
        url, base_url = f"{server.url}/{path.name}", base and f"{server.url}/{base.name}"
        with hans.safe_open(url, base=base_url) as file:
            assert_same(file.get_slice("big")[1000:1002], TENSORS["big"][1][1000:1002])
        assert sum(server.sent) < X.nbytes // 3
        assert_same(hans.load_file(url, base=base_url)["tied"], TENSORS["tied"][1])
        server.shutdown()


def test_rebasing_in_both_directions(root):
    hans.compress_file(root / "delta.hans", moved := io.BytesIO(), old_base=root / "original.gguf")
    assert moved.getvalue() == (root / "alone.hans").read_bytes()
    chain = [root / "original.gguf", root / "delta.hans"]
    coarser = gguf_file({"small": quantised("Q4_0", SMALL), "big": quantised("Q4_0", X[:600])})
    delta = packed(coarser, base=chain)
    assert len(delta) < 0.3 * len(coarser)
    assert unpacked(delta, base=root / "alone.hans") == coarser


def test_a_wrong_or_missing_base_is_named(root):
    wrong = X.copy()
    wrong[-1, -1] *= 2
    delta = (root / "delta.hans").read_bytes()
    for base, message in [({"big": ("BF16", wrong)}, "weights differ"), ({"big": ("BF16", SMALL)}, "lacks")]:
        with pytest.raises(hans.MismatchError, match=message):
            unpacked(delta, base=io.BytesIO(gguf_file(FLOATS | base)))
    with pytest.raises(hans.MismatchError, match=r"original\.gguf"):
        unpacked(delta)


def test_verify_names_the_damaged_tensor(stored, run):  # noqa: F811
    path, base = stored
    data, option = path.read_bytes(), f" --base {base}" * bool(base)
    Path("copy.hans").write_bytes(data)
    assert run(f"verify copy.hans -q{option}")[0] == 0
    assert "Q8_0" in run("info copy.hans --json")[1]
    Path("copy.hans").write_bytes(flipped(data, 8 * (data.index(b"\x89HNT", 300) + 1)))
    status, out, _ = run(f"verify copy.hans --json{option}")
    assert (status, json.loads(out)["damaged_tensors"]) == (3, ["big"])
