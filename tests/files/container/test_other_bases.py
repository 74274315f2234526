"""Bases that are mappings, or have another float type or order of axes."""

import copy
import io
import itertools
import json

import numpy as np
import pytest
import safetensors.torch
import torch

import hans
from hans.files.container import records
from hans.files.container.base_notes import parse_key
from tests.files.bases_helpers import restored, version
from tests.files.helpers import as_safetensors, assert_same_tensors, packed, raw, tensor
from tests.golden.makers import long_notes as golden
from tests.reference.container import read_base_model, read_container
from tests.reference.features import LONG_NOTE_FEATURES, features_met

FLOATS = torch.float32, torch.bfloat16, torch.float16


def pickled(value):
    torch.save(value, file := io.BytesIO())
    return file.getvalue()


def is_tiny(delta):
    return len(delta) < 1500


def has_long_notes(delta):
    return bool(delta[5] & records.HAS_LONG_NOTES)


def tied_model():
    torch.manual_seed(0)
    model = torch.nn.ModuleDict({"embed": torch.nn.Embedding(64, 48), "head": torch.nn.Linear(48, 64)})
    model["head"].weight = model["embed"].weight
    return model


def test_a_mapping_and_its_file_stand_for_each_other():
    old, new = version(0, "ab"), version(1, "ab")
    file = io.BytesIO(hans.save(old))
    for written, read in itertools.permutations([old, file]):
        file.seek(0)
        delta = hans.save(new, base=written)
        assert not has_long_notes(delta)
        assert len(delta) < 0.7 * len(hans.save(new))
        file.seek(0)
        assert all((x == new[name]).all() for name, x in hans.load(delta, base=read).items())


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: torch.from_numpy(x.copy()).permute(2, 0, 1).contiguous().permute(1, 2, 0).requires_grad_(),
    ],
)
def test_a_mapping_may_have_any_strides(form):
    x = version(0, shape=(9, 70, 120))["w"]  # two segments
    delta = hans.save({"w": x}, base={"w": form(x)}, level="fast")
    assert is_tiny(delta)
    for base in ({"w": form(x)}, {"w": x}, io.BytesIO(hans.save({"w": x}, level="fast"))):
        with hans.safe_open(io.BytesIO(delta), base=base) as file:
            assert (file.get_slice("w")[8] == x[8]).all()
            assert (file.get_tensor("w") == x).all()


def test_files_may_hold_their_axes_in_other_orders():
    x = tensor(16, 12, 1, 9, dtype=torch.float32)
    files = [pickled({"w": x.contiguous(memory_format=torch.channels_last)}), as_safetensors({"w": x})]
    for new, old in itertools.permutations(files):
        hans.compress_file(io.BytesIO(new), delta := io.BytesIO(), base=io.BytesIO(old))
        assert len(delta.getvalue()) < 2500
        for base in (io.BytesIO(old), io.BytesIO(new), {"w": x}):
            assert restored(io.BytesIO(delta.getvalue()), base) == new


def test_tied_weights_are_found_under_either_name():
    state = tied_model().state_dict()
    delta = hans.save(state, base=copy.deepcopy(state))
    assert is_tiny(delta)
    for dropped in ("embed.weight", "head.weight"):
        file = safetensors.torch.save({name: x for name, x in state.items() if name != dropped})
        assert_same_tensors(hans.load(delta, "pt", base=io.BytesIO(file)), state)
        assert is_tiny(hans.save(state, base=io.BytesIO(file)))


def test_a_nested_mapping_is_named_as_its_pytorch_file():
    state = {
        "model": {"w": tensor(64, 64)},
        "moments": [{3: tensor(64, 64, seed=1)}],
        "step": 7,
        "note": None,
    }
    state["sparse"] = torch.eye(3).to_sparse()
    data = pickled({key: state[key] for key in ("model", "moments", "step")})
    state["itself"] = state
    assert len(packed(data, base=state)) < 2500


@pytest.mark.parametrize(
    ("base", "error", "words"),
    [
        ({}, hans.MismatchError, "holds no tensors"),
        ({"w": torch.empty(3, device="meta")}, hans.MismatchError, "holds no tensors .*meta"),
        ({"x": tensor(9)}, hans.MismatchError, "lacks the float32 tensor w"),
        (version(5), hans.MismatchError, "base"),
        (torch.nn.Identity(), hans.ParameterError, "pass its state_dict"),
        (version(0)["w"], hans.ParameterError, "not ndarray"),
    ],
)
def test_a_wrong_mapping_is_refused(base, error, words):
    with pytest.raises(error, match=words):
        hans.load(hans.save(version(1), base=version(0)), base=base)


def test_a_live_state_dict_is_no_base():
    model = torch.nn.Linear(256, 256)
    before = model.state_dict()
    with pytest.raises(hans.ParameterError, match="copy the base first"):
        hans.save(model.state_dict(), base=before)
    with pytest.warns(UserWarning, match="copy the base first"):
        hans.save(model.state_dict(), base=before | {"bias": before["bias"].clone()})


@pytest.mark.parametrize(
    "change", [lambda base: base["w"].fill(0), lambda base: base.update(version(5)), dict.clear]
)
def test_a_mapping_may_not_change_meanwhile(change):
    base = version(0)

    class Meddler(io.BytesIO):
        def write(self, data):
            if len(data) > 1000:
                change(base)
            return super().write(data)

    with pytest.raises(hans.MismatchError, match="changed while it was in use"):
        hans.save_file(version(1), Meddler(), base=base)


@pytest.mark.parametrize(("old", "new"), list(itertools.permutations(FLOATS, 2)))
def test_a_base_may_have_another_float_type(old, new):
    earlier = tensor(300, 256, dtype=old)
    model = {"w": earlier.to(new)}
    delta = hans.save(model, base=io.BytesIO(as_safetensors({"w": earlier})), level="fast")
    assert is_tiny(delta)
    assert has_long_notes(delta)
    assert_same_tensors(hans.load(delta, "pt", base={"w": earlier}), model)
    with pytest.raises(hans.MismatchError):
        hans.load(delta, base={"w": -earlier})

    frame = hans.compress(model["w"].T, base=earlier.T)
    assert frame == hans.compress(model["w"].T, base=model["w"].T)
    assert raw(hans.decompress(frame, framework="pt", base=earlier.T)) == raw(model["w"].T)
    with pytest.raises(hans.MismatchError):
        hans.decompress(frame, base=-earlier.T)


@pytest.mark.parametrize("level", ["fastest", "fast", "small"])
def test_master_weights_cost_only_the_bits_that_their_copy_lacks(level):
    master = tensor(256, 256, dtype=torch.float32)
    delta = hans.save({"w": master}, base={"w": master.bfloat16()}, level=level)
    assert len(delta) < 0.52 * master.nbytes
    # The base has since been widened, or the master stands for it.
    for base in (master.bfloat16(), master.bfloat16().float(), master):
        assert_same_tensors(hans.load(delta, "pt", base={"w": base}), {"w": master})


def test_the_same_type_is_preferred_and_integers_are_not_cast(tmp_path):
    x = tensor(64, 64)
    hans.save_file({"w": x}, tmp_path / "half")
    hans.save_file({"w": x.float()}, tmp_path / "full")
    assert not has_long_notes(hans.save({"w": x}, base=tmp_path))
    with pytest.warns(UserWarning, match="no tensor has its name"):
        hans.save({"w": x}, base={"w": x.view(torch.int16).clone()})


def test_a_frame_still_takes_its_base_under_another_type():
    x, base = tensor(999), tensor(999, seed=1)
    frame = hans.compress(x, base=base)
    assert raw(hans.decompress(frame, framework="pt", base=base.view(torch.float16))) == raw(x)
    with pytest.raises(hans.ParameterError, match="must match x"):
        hans.compress(x, base=base.float()[1:])


def test_golden_samples_use_all_of_a_long_note():
    base = None
    with features_met() as met:
        for step, path in enumerate(golden.CHAIN):
            reference = read_container(path.read_bytes(), base)
            expected = {name: x.tobytes() for name, x in golden.model(step).items()}
            assert {name: x.content for name, x in reference.tensors.items()} == expected
            assert restored(path, golden.CHAIN[:step] or None) == reference.original
            base = read_base_model(path, base)
    assert met >= LONG_NOTE_FEATURES


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"scale": 2}, hans.UnsupportedFormatError),
        ({"as": "int8"}, hans.UnsupportedFormatError),
        ({"as": "float32"}, hans.CorruptDataError),
        ({"names": []}, hans.CorruptDataError),
        ({"axes": [0, 2]}, hans.CorruptDataError),
        ({"axes": None}, hans.CorruptDataError),
    ],
)
def test_a_long_note_is_checked(fields, error):
    sound = {"dtype": "float32", "names": ["w"], "_skipped": 1}
    assert parse_key("\0\0" + json.dumps(sound)).names == ("w",)
    with pytest.raises(error):
        parse_key("\0\0" + json.dumps(sound | fields))
