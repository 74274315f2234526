import json
from types import MappingProxyType

import numpy as np
import pytest
import torch

import hans
from hans.integrations.torch import compress_weights
from tests import reference
from tests.codec.samples import samples, stepped
from tests.golden.assembly import sealed
from tests.golden.makers.patches import FOLDER
from tests.helpers import SEGMENT, allocating_at_most, noise, weights
from tests.reference.features import CHANGES_FEATURES


def contents(tensors):
    return {name: np.asarray(x).tobytes() for name, x in tensors.items()}


def a_step(sizes=(3000, 500, 40)):
    pairs = {f"w{size}": stepped(size, 1e-4) for size in sizes}
    return ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))


def assert_refused(error, match, tensors, patch):
    before = contents(tensors)
    with pytest.raises(error, match=match):
        hans.apply_patch(tensors, patch)
    assert contents(tensors) == before


def test_the_golden_patch(simd):
    patch, base = (FOLDER / "step.patch").read_bytes(), hans.load_file(FOLDER / "base.safetensors.hans")
    result = contents(hans.load_file(FOLDER / "result.safetensors.hans"))
    with reference.features_met() as met:
        assert reference.read_patch(patch, contents(base)) == result
    assert met >= CHANGES_FEATURES
    hans.apply_patch(base, patch)
    assert contents(base) == result


def test_tensors_of_every_kind(simd):
    new, old = {}, {}
    for name, x, base in samples(30, 34):
        new[name], old[name] = x, np.roll(x, 1) if base is None else base.copy()
    patch = hans.make_patch(new, old)
    assert reference.read_patch(patch, contents(old)) == contents(new)
    hans.apply_patch(old, patch)
    assert contents(old) == contents(new)


def test_threads_and_batches_do_not_change_the_bytes():
    new, old = a_step((5 * SEGMENT + 3, 2 * SEGMENT, 11 * SEGMENT, 7))
    patch = hans.make_patch(new, old, threads=1)
    assert hans.make_patch(new, old, threads=3) == patch
    with allocating_at_most(1 << 20):
        hans.apply_patch(old, patch, threads=3)
    assert contents(old) == contents(new)


@pytest.mark.parametrize("step", [1e-5, 1e-2])
@pytest.mark.parametrize("view", [np.transpose, lambda x: x[::-1, 1::2]])
def test_strided_tensors_change_in_place_and_nothing_around_them(view, step):
    new, old = stepped((600, 700), step)
    expected = old.copy()
    view(expected)[...] = view(new)
    hans.apply_patch({"w": view(old)}, hans.make_patch({"w": view(new)}, {"w": view(old).copy()}))
    assert old.tobytes() == expected.tobytes()


@pytest.mark.parametrize("wrap", [bytearray, memoryview, lambda b: np.frombuffer(b, "u1")])
def test_a_patch_may_arrive_in_any_buffer(wrap):
    new, old = a_step()
    hans.apply_patch(old, wrap(hans.make_patch(new, old)))
    assert contents(old) == contents(new)


def test_tensors_that_the_patch_does_not_name_are_left_alone():
    new, old = a_step()
    expected = contents({**old, "w500": new["w500"]})
    hans.apply_patch(old, hans.make_patch({"w500": new["w500"]}, old))
    hans.apply_patch(old, hans.make_patch({}, {}))
    assert contents(old) == expected


def test_a_wrong_base_changes_nothing():
    new, old = a_step()
    patch = hans.make_patch(new, old)
    assert_refused(hans.MismatchError, "another base.*'w40'", {**old, "w40": weights(40)}, patch)
    assert_refused(hans.MismatchError, "'w40'.*patched already", {**old, "w40": new["w40"]}, patch)
    assert_refused(hans.MismatchError, r"'w40'.*\(5, 8\)", {**old, "w40": old["w40"].reshape(5, 8)}, patch)
    assert_refused(hans.MismatchError, "'w40'.*float16", {**old, "w40": old["w40"].view("f2")}, patch)
    assert_refused(hans.MismatchError, "none here is named 'w500'", {"w3000": old["w3000"]}, patch)


def test_a_tensor_that_does_not_change_must_be_the_base_too():
    new, old = a_step()
    patch = hans.make_patch({**new, "w40": old["w40"]}, old)
    assert_refused(hans.MismatchError, "another base.*'w40'", {**old, "w40": weights(40)}, patch)


def test_a_patch_applied_twice_changes_nothing():
    new, old = a_step()
    hans.apply_patch(old, patch := hans.make_patch(new, old))
    assert_refused(hans.MismatchError, "applied to these tensors already", old, patch)


def test_a_damaged_patch_changes_nothing():
    new, old = a_step((300, 40))
    patch = hans.make_patch(new, old)
    for at in range(len(patch)):
        flipped = patch[:at] + bytes([patch[at] ^ 1 << at % 8]) + patch[at + 1 :]
        for damaged in (flipped, patch[:at], patch + patch[: at + 1]):
            assert_refused(hans.CorruptDataError, "damaged", old, damaged)


def test_other_data_and_newer_patches_are_named():
    new, old = a_step()
    patch, empty = hans.make_patch(new, old), hans.make_patch({}, {})
    with_key = sealed(empty[:6] + hans.compress(json.dumps({"names": [], "order": 1}).encode()))
    assert_refused(hans.UnsupportedFormatError, "is a frame", old, hans.compress(old["w40"]))
    assert_refused(hans.UnsupportedFormatError, "not written by", old, noise(50))
    assert_refused(hans.UnsupportedFormatError, "upgrade hans", old, sealed(patch[:5] + b"\1" + patch[6:-4]))
    assert_refused(hans.UnsupportedFormatError, "unknown key 'order'", old, with_key)
    with pytest.raises(hans.UnsupportedFormatError, match="apply_patch"):
        hans.decompress(patch)


def test_a_tensor_that_cannot_be_written_changes_nothing():
    new, old = a_step()
    patch = hans.make_patch(new, old)
    old["w40"].flags.writeable = False
    assert_refused(hans.ParameterError, "'w40'.*read-only", old, patch)


def test_tensors_that_partly_overlap_are_refused():
    new, old = stepped((40, 40), 1e-4)
    patch = hans.make_patch({"all": new, "row": new[3]}, {"all": old, "row": old[3]})
    assert_refused(hans.ParameterError, "share part of their memory", {"all": old, "row": old[3]}, patch)


def test_columns_of_one_matrix_do_not_overlap():
    new, old = stepped((40, 40), 1e-4)
    halves = {"q": old[:, :20], "k": old[:, 20:]}
    hans.apply_patch(halves, hans.make_patch({"q": new[:, :20], "k": new[:, 20:]}, halves))
    assert old.tobytes() == new.tobytes()


def test_tied_tensors_are_stored_once_and_move_once():
    new, old = stepped(20_000, 1e-4)
    once = hans.make_patch({"a": new}, {"a": old})
    patch = hans.make_patch({"a": new, "b": new}, {"a": old, "b": old.copy()})
    assert len(patch) < len(once) + 10
    tied = old.copy()
    for worker in ({"a": tied, "b": tied[:]}, {"a": old.copy(), "b": old.copy()}, {"b": old.copy()}):
        hans.apply_patch(worker, patch)
        assert set(contents(worker).values()) == {new.tobytes()}
    untied = hans.make_patch({"a": new, "b": old}, {"a": old, "b": old})
    assert_refused(hans.MismatchError, "tied, but differ", {"a": old, "b": old}, untied)


def test_making_refuses_what_a_patch_cannot_say():
    x = weights(10)
    for tensors, base, message in [
        ({"a": x}, {}, "no tensor named 'a'"),
        ({"a": x}, {"a": x[:5]}, "neither dtype nor shape"),
        ({"a": x}, {"a": x.astype("f4")}, "neither dtype nor shape"),
        ({1: x}, {1: x}, "must be a string"),
        (torch.nn.Linear(1, 1), {}, r"state_dict\(\)"),
    ]:
        with pytest.raises(hans.ParameterError, match=message):
            hans.make_patch(tensors, base)


def tied_model():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(90, 32), torch.nn.BatchNorm1d(32), torch.nn.Linear(32, 90))
    model[2].weight = model[0].weight
    return model.bfloat16()


def test_a_live_model_follows_a_trained_one():
    trained, worker, tokens = tied_model(), tied_model().eval(), torch.arange(90)
    optimizer = torch.optim.SGD(trained.parameters(), 0.1)
    for _ in range(3):
        base = {name: x.clone() for name, x in trained.state_dict().items()}
        torch.nn.functional.cross_entropy(trained.train()(tokens), tokens.flip(0)).backward()
        optimizer.step()
        assert not torch.equal(trained.eval()(tokens), worker(tokens))
        hans.apply_patch(worker.state_dict(), hans.make_patch(trained.state_dict(), base))
        assert torch.equal(trained(tokens), worker(tokens))
    assert worker[2].weight is worker[0].weight


def test_autograd_notices_that_a_parameter_was_patched():
    layer = torch.nn.Linear(4, 4)
    loss = layer(torch.ones(4, requires_grad=True)).sum()
    parameters = dict(layer.named_parameters())
    hans.apply_patch(parameters, hans.make_patch({"weight": torch.zeros(4, 4)}, parameters))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_compressed_weights_follow_a_patch_and_stay_compressed():
    worker, trained = (torch.nn.Linear(256, 256).bfloat16() for _ in range(2))
    kind, x = type(compress_weights(worker, exact=True).weight), torch.ones(256).bfloat16()
    hans.apply_patch(worker.state_dict(), hans.make_patch(trained.state_dict(), worker.state_dict()))
    assert torch.equal(worker(x), trained(x))
    assert type(worker.weight) is kind
    assert worker.weight._view.store.packed


def test_a_base_that_is_the_tensors_own_memory_is_refused():
    live = {"a": np.ones(9), "none": np.ones(0)}
    with pytest.raises(hans.ParameterError, match="copy the base"):
        hans.make_patch(live, {"a": live["a"][:], "none": np.ones(0)})


def test_a_mapping_that_hands_out_copies_is_refused(tmp_path):
    np.savez(tmp_path / "old.npz", a=np.zeros(9))
    patch = hans.make_patch({"a": np.ones(9)}, held := {"a": np.zeros(9)})
    with np.load(tmp_path / "old.npz") as lazy, pytest.raises(hans.ParameterError, match="a new copy"):
        hans.apply_patch(lazy, patch)
    hans.apply_patch(MappingProxyType(held), patch)
    assert held["a"].all()
