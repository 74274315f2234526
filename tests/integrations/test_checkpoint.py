"""Checkpoints in one process."""

import collections
import fractions
import inspect
import io
import pickle
import shutil

import fsspec
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from hypothesis import given
from hypothesis import strategies as st
from torch.distributed.checkpoint.api import CheckpointException

import hans
from hans.integrations.torch.checkpoint import CheckpointReader, CheckpointWriter, index, stored, ties, values
from hans.integrations.torch.checkpoint.folder import Folder
from hans.integrations.torch.checkpoint.shard_file import ShardFile
from hans.integrations.torch.checkpoint.slices import read_box
from tests.damage import bit_flips, truncations
from tests.helpers import LEVELS
from tests.integrations.states import assert_same_state, size_of

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def save(state, path, **options):
    dcp.save(state, storage_writer=CheckpointWriter(path, **options))


def load(like, path, **options):
    state = {name: torch.zeros_like(item) if torch.is_tensor(item) else None for name, item in like.items()}
    dcp.load(state, storage_reader=CheckpointReader(path, **options))
    return state


def cause_of(call, *arguments, **options):
    """torch wraps what a rank raises."""
    with pytest.raises(CheckpointException) as caught:
        call(*arguments, **options)
    return caught.value.failures[0][0]


def assert_fails(kind, words, call, *arguments, **options):
    error = cause_of(call, *arguments, **options)
    assert isinstance(error, kind), error
    assert words in str(error)


def at_step(step):
    generator = torch.Generator().manual_seed(0)
    weight, change = torch.randn(2, 300, 500, generator=generator)
    return {"weight": weight + 1e-5 * step * change, "step": step}


@pytest.mark.parametrize("level", LEVELS)
def test_every_kind_of_tensor(tmp_path, level):
    x = torch.randn(300, 257)
    dtypes = [torch.bfloat16, torch.half, torch.double, torch.float8_e4m3fn, torch.int64, torch.bool]
    state = {str(dtype): x.to(dtype) for dtype in dtypes} | {
        "plain": x,
        "transposed": x.t(),
        "strided": x[1::2, ::3],
        "one of a column": x[:1, 4],
        "broadcast": x[0].expand(5, 257),
        "channels last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "conjugate": torch.randn(9, dtype=torch.complex64).conj(),
        "needs a gradient": torch.randn(5, requires_grad=True),
        "scalar": torch.tensor(3.5),
        "empty": torch.empty(3, 0),
    }
    save(state, tmp_path / "a", level=level)
    save(state, tmp_path / "b", level=level, base=tmp_path / "a")
    for name in "ab":
        assert_same_state(load(state, tmp_path / name), state)
    assert size_of(tmp_path / "b") < 0.02 * size_of(tmp_path / "a")


def test_an_empty_state(tmp_path):
    save({}, tmp_path)
    assert CheckpointReader(tmp_path).read_metadata().state_dict_metadata == {}


def test_metadata_is_what_torch_would_store(tmp_path):
    state = {"a": {"b": torch.randn(3, 4), "c": [torch.ones(2), 5]}, "d": "text"}
    dcp.save(state, checkpoint_id=tmp_path / "plain")
    save(state, tmp_path / "ours")
    ours = CheckpointReader(tmp_path / "ours").read_metadata()
    plain = dcp.FileSystemReader(tmp_path / "plain").read_metadata()
    assert (ours.state_dict_metadata, ours.planner_data) == (plain.state_dict_metadata, plain.planner_data)
    with pytest.raises(hans.UnsupportedFormatError, match="FileSystemReader"):
        CheckpointReader(tmp_path / "plain").read_metadata()


def test_loading_casts_and_counts_as_a_write(tmp_path):
    state = at_step(0)
    save(state, tmp_path)
    for dtype in (torch.float32, torch.bfloat16):
        target = {"weight": torch.zeros(300, 500, dtype=dtype)}
        dcp.load(target, storage_reader=CheckpointReader(tmp_path))
        assert torch.equal(target["weight"], state["weight"].to(dtype))
        assert target["weight"]._version > 0


def test_other_items_keep_their_types(tmp_path):
    state = {
        "numbers": (None, True, 2**80, -0.0, float("nan"), float("inf"), 0.1, 1 + 2j),
        "text": ["é\ud800", b"\x00\xff", ["list", "tuple"]],
        "containers": (
            {1: {2}, (3, 4): frozenset()},
            collections.Counter("aab"),
            collections.OrderedDict(a=1),
        ),
        "torch": (torch.bfloat16, torch.Size([2, 3]), torch.device("cpu"), torch.randn(3).bfloat16()),
        "numpy": (np.random.RandomState(0).get_state(), np.float32(0.1)),
    }
    save(state, tmp_path)
    assert_same_state(load(state, tmp_path), state)


def test_an_item_that_needs_a_pickle_is_refused_by_name(tmp_path):
    words = "ratio holds a fractions.Fraction"
    assert_fails(hans.ParameterError, words, save, {"ratio": fractions.Fraction(1, 3)}, tmp_path)
    assert not CheckpointReader(tmp_path).is_complete()


@pytest.mark.parametrize("stored_bytes", [pickle.dumps(3), b'["constant", "load"]', b'["other", 1]'])
def test_stored_bytes_never_reach_the_planners_unpickler(stored_bytes):
    with pytest.raises((hans.CorruptDataError, hans.UnsupportedFormatError), match=r"^lr "):
        values.for_planner(stored_bytes, "lr")


def test_a_planner_with_its_own_serializer_is_refused():
    with pytest.raises(hans.ParameterError, match="must serialize lr"):
        values.from_planner(io.BytesIO(b"0.1"), "lr")


def test_tied_tensors_are_stored_once(tmp_path):
    x = at_step(0)["weight"]
    state = {"b": x, "a": x.detach(), "c": x, "not tied": x.view(500, 300)[:1]}
    save(state, tmp_path / "sync")
    dcp.async_save(state, storage_writer=CheckpointWriter(tmp_path / "async")).result()
    for name in ("sync", "async"):
        copies = 3 if name == "async" and torch.__version__.startswith("2.8.") else 1  # it stages them apart
        assert size_of(tmp_path / name) < 0.86 * copies * x.nbytes
        assert_same_state(load(state, tmp_path / name), state)


def test_a_planner_that_reuses_one_buffer_makes_no_ties(tmp_path):
    class Staging(dcp.DefaultSavePlanner):
        buffer = torch.empty(100)

        def resolve_data(self, item):
            return self.buffer.copy_(super().resolve_data(item))

    state = {"a": torch.randn(100), "b": torch.randn(100)}
    dcp.save(state, storage_writer=CheckpointWriter(tmp_path), planner=Staging())
    assert_same_state(load(state, tmp_path), state)


def test_a_tie_to_other_values_on_another_rank_is_an_error():
    a, b = index.Key("a", (0,)), index.Key("b", (0,))
    with pytest.raises(hans.MismatchError, match="b is tied to a"):
        ties.resolve_ties({a: ties.Written(index.Place("f", 0, 9, 5, None), 1), b: ties.Written(a, 2)})


def test_one_writer_serves_many_saves_with_cached_plans(tmp_path):
    class Caching(dcp.DefaultSavePlanner):  # torch keeps one cache for each class
        pass

    writer, planner = CheckpointWriter(tmp_path), Caching(enable_plan_caching=True)
    for step in range(3):
        dcp.save(at_step(step), checkpoint_id=tmp_path / str(step), storage_writer=writer, planner=planner)
    for step in range(3):
        assert_same_state(load(at_step(0), tmp_path / str(step)), at_step(step))


@pytest.fixture(scope="module")
def delta_item(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slices")
    base = torch.randn(3, 40, 5000, generator=torch.Generator().manual_seed(0))
    save({"x": base}, folder / "base", level="fast")
    save({"x": base * 1.001}, folder / "delta", level="small", base=folder / "base")
    checkpoint = stored.StoredCheckpoint(Folder.at(folder / "delta"))
    return stored.StoredItem(checkpoint, index.Key("x", (0, 0, 0))), base * 1.001


@given(st.data())
def test_any_box_equals_the_same_slice(delta_item, data):
    item, whole = delta_item
    box = tuple(slice(*sorted(data.draw(st.tuples(*[st.integers(0, n)] * 2)))) for n in whole.shape)
    target = torch.zeros(whole[box].shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "WINDOW", data.draw(st.sampled_from([1, 600_000, stored.WINDOW])))
        read_box(item, [part.start for part in box], target, None)
    assert torch.equal(target, whole[box])


def test_a_box_of_columns_skips_the_segments_between_its_rows(tmp_path, monkeypatch):
    whole, sizes, read_range = torch.randn(3, 600_000), [], Folder.read_range
    save({"x": whole}, tmp_path, level="fast")
    monkeypatch.setattr(Folder, "read_range", lambda *given: (sizes.append(given[-1]), read_range(*given))[1])
    item = stored.StoredItem(stored.StoredCheckpoint(Folder.at(tmp_path)), index.Key("x", (0, 0)))
    target = torch.zeros(3, 1000)
    read_box(item, (0, 300_000), target, None)
    assert torch.equal(target, whole[:, 300_000:301_000])
    assert sum(sizes) < 0.25 * size_of(tmp_path)


def test_chains_are_bounded_and_can_be_moved(tmp_path):
    run = tmp_path / "run"
    for step in range(5):
        save(at_step(step), run / str(step), base=run / str(step - 1) if step else None, max_chain=2)
    sizes = [size_of(run / str(step)) for step in range(5)]
    assert [size > 0.6 * sizes[0] for size in sizes] == [True, False, False, True, False]
    moved = run.rename(tmp_path / "moved")
    for step in range(3):
        assert_same_state(load(at_step(0), moved / str(step)), at_step(step))
    shutil.rmtree(moved / "2")
    (moved / "3").rename(tmp_path / "elsewhere")
    assert_fails(hans.MismatchError, "needs its base", load, at_step(0), moved / "4")
    assert_same_state(load(at_step(0), moved / "4", base=tmp_path / "elsewhere"), at_step(4))
    assert_fails(hans.MismatchError, "is not the base", load, at_step(0), moved / "4", base=moved / "0")


def test_a_list_says_where_each_link_has_gone(tmp_path):
    for step in range(3):
        save(at_step(step), tmp_path / str(step), base=tmp_path / str(step - 1) if step else None)
    chain = [(tmp_path / str(step)).rename(tmp_path / f"moved-{step}") for step in range(2)]
    assert_same_state(load(at_step(0), tmp_path / "2", base=chain), at_step(2))
    assert_fails(hans.MismatchError, "from the oldest on", load, at_step(0), tmp_path / "2", base=chain[::-1])
    chain.append(tmp_path / "2")
    save(at_step(3), tmp_path / "3", base=chain)
    assert_same_state(load(at_step(0), tmp_path / "3", base=chain), at_step(3))
    options = {"base": chain, "overwrite": True}
    assert_fails(hans.ParameterError, "needs as a base", save, at_step(4), chain[0], **options)


def test_a_full_chain_still_guards_its_bases(tmp_path):
    save(at_step(0), tmp_path / "0")
    save(at_step(1), tmp_path / "1", base=tmp_path / "0")
    options = {"base": tmp_path / "1", "max_chain": 1, "overwrite": True}
    assert_fails(hans.ParameterError, "needs as a base", save, at_step(2), tmp_path / "0", **options)
    assert_same_state(load(at_step(0), tmp_path / "1"), at_step(1))


def test_a_base_given_by_a_link_outlasts_the_link(tmp_path):
    save(at_step(0), tmp_path / "0")
    (tmp_path / "latest").symlink_to("0")
    save(at_step(1), tmp_path / "1", base=tmp_path / "latest")
    (tmp_path / "latest").unlink()
    assert_same_state(load(at_step(0), tmp_path / "1"), at_step(1))


def test_a_base_with_other_tensors_is_not_needed_afterwards(tmp_path):
    save({"weight": torch.randn(7), "step": torch.ones(())}, tmp_path / "base")
    save(at_step(1), tmp_path / "new", base=tmp_path / "base")
    shutil.rmtree(tmp_path / "base")
    assert_same_state(load(at_step(0), tmp_path / "new"), at_step(1))


def test_a_save_never_replaces_its_own_base(tmp_path):
    save(at_step(0), tmp_path / "a")
    save(at_step(1), tmp_path / "b", base=tmp_path / "a")
    for base in "ab":
        options = {"base": tmp_path / base, "overwrite": True}
        assert_fails(hans.ParameterError, "needs as a base", save, at_step(2), tmp_path / "a", **options)
    assert_same_state(load(at_step(0), tmp_path / "b"), at_step(1))


def test_overwriting_is_asked_for_and_is_all_or_nothing(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    save(at_step(0), tmp_path)
    assert_fails(FileExistsError, "overwrite=True", save, at_step(1), tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(ShardFile, "append", lambda *_: open(tmp_path))  # noqa: SIM115
        assert_fails(OSError, "directory", save, at_step(1), tmp_path, overwrite=True)
    assert_same_state(load(at_step(0), tmp_path), at_step(0))
    save(at_step(2), tmp_path, overwrite=True)
    assert_same_state(load(at_step(0), tmp_path), at_step(2))
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".hans-index", ".hans-shards", ".txt"]


def test_urls_go_through_fsspec(tmp_path):
    root = f"memory://{tmp_path.name}"
    save(at_step(0), f"{root}/0")
    save(at_step(1), f"{root}/1", base=f"{root}/0")
    assert_same_state(load(at_step(0), f"{root}/1"), at_step(1))
    assert len(fsspec.filesystem("memory").find(root)) == 4
    assert_fails(hans.ParameterError, "same file system", save, at_step(2), tmp_path, base=f"{root}/0")
    assert CheckpointWriter.validate_checkpoint_id(root)
    assert not CheckpointReader.validate_checkpoint_id("no-such-protocol://x")
    fsspec.filesystem("memory").rm(root, recursive=True)


def test_damage_to_the_index_is_found(tmp_path):
    save({"x": torch.ones(2)}, tmp_path)
    file = tmp_path / index.INDEX_NAME
    data = file.read_bytes()
    for damaged in (*truncations(data), *bit_flips(data)):
        file.write_bytes(damaged)
        with pytest.raises(hans.CorruptDataError):
            CheckpointReader(tmp_path).read_metadata()


def test_a_newer_format_is_named(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(index, "VERSION", 2)
        save({}, tmp_path)
    with pytest.raises(hans.UnsupportedFormatError, match="version 2"):
        CheckpointReader(tmp_path).read_metadata()


@pytest.mark.parametrize("damage", ["flipped", "truncated", "missing"])
def test_damage_to_the_shards_is_found(tmp_path, damage):
    save(at_step(0), tmp_path)
    (file,) = tmp_path.glob("*.hans-shards")
    data = file.read_bytes()
    file.unlink()
    if damage != "missing":
        file.write_bytes(data[:-1] if damage == "truncated" else data[:9000] + b"oops" + data[9004:])
    assert_fails(hans.CorruptDataError, str(tmp_path), load, at_step(0), tmp_path)


def test_shards_of_the_same_size_from_another_save_are_found(tmp_path):
    for name, value in (("a", 1.0), ("b", 2.0)):
        save({"x": torch.tensor(value)}, tmp_path / name)
    (ours,), (other,) = ((tmp_path / name).glob("*.hans-shards") for name in "ab")
    assert ours.stat().st_size == other.stat().st_size
    other.replace(ours)
    assert_fails(hans.CorruptDataError, "another", load, {"x": torch.zeros(())}, tmp_path / "a")


def test_misuse_is_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        CheckpointReader(tmp_path / "absent").read_metadata()
    for options in ({"level": "best"}, {"max_chain": -1}, {"threads": -1}):
        with pytest.raises(hans.ParameterError, match=next(iter(options))):
            CheckpointWriter(tmp_path, **options)
    if "use_collectives" in inspect.signature(dcp.save).parameters:
        with pytest.raises(hans.ParameterError, match="use_collectives"):
            dcp.save({}, storage_writer=CheckpointWriter(tmp_path), use_collectives=False)
    save(at_step(0), tmp_path)
    assert_fails(hans.ParameterError, "max_output_size", load, at_step(0), tmp_path, max_output_size=1000)
