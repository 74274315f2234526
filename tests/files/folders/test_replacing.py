"""Overwriting a folder deletes only what would be loaded with the new weights, or in their place."""

import pickle

import numpy as np
import pytest

import hans
from tests.files.folder_helpers import MANIFEST, listing, make, shard, sharded

pytestmark = pytest.mark.filterwarnings("ignore:.*(not from this source|added since)")
A, B, C = shard(1), shard(2), shard(3)
FIRST, SECOND = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
INDEX, CONFIG = {"model.safetensors.index.json": b"{}"}, {"config.json": b"{}"}


def written_in_turn(root, first, second, is_restoring, overwrite=True):
    target = root / "target"
    for name, entries in (("first", first), ("second", second)):
        source = make(root / name, entries)
        if is_restoring:
            hans.compress_file(source, root / f"{name}.hans", level="fast")
            hans.decompress_file(root / f"{name}.hans", target, overwrite=overwrite)
        else:
            hans.compress_file(source, target, level="fast", overwrite=overwrite)
    if is_restoring:
        return listing(target)
    hans.decompress_file(target, root / "back")
    return listing(root / "back")


@pytest.mark.parametrize("is_restoring", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"cat.safetensors": A, "cat.txt": b"cat"}, {"dog.safetensors": B}),
        ({"a/model.safetensors": A, "a/config.json": b"a"}, {"b/model.safetensors": B}),
        (
            {"latest.pt": A, "step1.pt": A, "log1.txt": b"1"},
            {"latest.pt": B, "step2.pt": B, "log2.txt": b"2"},
        ),
        ({FIRST: A} | INDEX, {SECOND: B}),
        ({"model.safetensors": A, "tokenizer.json": b"{}"} | CONFIG, {"model.safetensors": B}),
        ({"model.safetensors": A}, {"pytorch_model.bin": B}),
        ({"model.fp16.safetensors": A, "model.onnx": C}, {"model.safetensors": B} | CONFIG),
    ],
    ids=["models", "folders", "a run", "shard by shard", "new weights only", "no config", "variants"],
)
def test_what_is_gathered_in_one_folder_stays(tmp_path, first, second, is_restoring):
    assert written_in_turn(tmp_path, first, second, is_restoring) == first | second


def test_folders_are_gathered_without_overwriting(tmp_path):
    first, second = {"a/model.safetensors": A}, {"b/model.safetensors": B}
    with pytest.warns(UserWarning, match="no longer in the manifest: a/model"):
        assert written_in_turn(tmp_path, first, second, False, overwrite=False) == first | second


@pytest.mark.parametrize("is_restoring", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (sharded(1, 3) | INDEX, sharded(2, 2) | INDEX),
        (sharded(1, 3) | INDEX, {"model.safetensors": B} | CONFIG),
        ({"model.safetensors": A}, sharded(2, 2) | INDEX),
        (sharded(1, 2) | INDEX, {"pytorch_model.bin": B} | CONFIG),
    ],
    ids=["fewer shards", "one file", "shards", "another format"],
)
def test_what_would_be_loaded_with_or_for_the_new_weights_goes(tmp_path, first, second, is_restoring):
    with pytest.warns(UserWarning, match="went with"):
        assert written_in_turn(tmp_path, first, second, is_restoring) == second


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"model.safetensors": A, "sub/best": "../model.safetensors"}, sharded(2, 2)),
        ({"weights": A}, {"weights": b"text"}),
        ({"weights": b"text"}, {"weights": A}),
    ],
    ids=["a link to what goes", "a container becomes a copy", "a copy becomes a container"],
)
def test_no_broken_link_or_second_form_of_a_member_is_left(tmp_path, first, second):
    assert written_in_turn(tmp_path, first, second, False) == second


def test_a_container_replaces_the_first_releases_copy_of_the_same_file(tmp_path):
    old, new = (pickle.dumps(np.random.default_rng(seed).normal(size=20_000).astype("f4")) for seed in (1, 2))
    target = make(tmp_path / "target", {"weights.pkl": old})
    hans.compress_file(make(tmp_path / "new", {"weights.pkl": new}), target, overwrite=True)
    assert listing(target).keys() == {"weights.pkl.hans", MANIFEST}
