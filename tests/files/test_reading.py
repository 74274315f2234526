import io
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from hypothesis import given
from hypothesis.extra import numpy as hnp

import hans
from tests.files.helpers import as_safetensors, assert_same_tensors, model, packed, tensor, unpacked
from tests.helpers import assert_same, weights


def saved(tensors, **options):
    hans.save_file(tensors, file := io.BytesIO(), **options)
    return file.getvalue()


CUBE = weights((12, 300, 500))
CUBE_FILE = saved({"cube": CUBE})


def test_save_file_restores_to_what_safetensors_reads():
    tensors = model() | {"transposed": tensor(70, 90).T, "mask": tensor(3) > 0, "empty": tensor(0, 4)}
    tensors |= {"tied": tensors["embed"], "double": tensor(5, dtype=torch.float64)}
    container = saved(tensors, metadata={"format": "pt"})
    assert len(container) < 0.72 * len(as_safetensors(model()))
    assert_same_tensors(safetensors.torch.load(unpacked(container)), tensors)
    assert_same_tensors(hans.load_file(io.BytesIO(container), "pt"), tensors)


def test_reader_mirrors_the_safetensors_library(tmp_path):
    safetensors.torch.save_file(model(), tmp_path / "plain", {"k": "v"})
    hans.compress_file(tmp_path / "plain", tmp_path / "packed")
    for name in ("plain", "packed"):
        with (
            hans.safe_open(tmp_path / name, "pt") as ours,
            safetensors.safe_open(tmp_path / "plain", "pt") as theirs,
        ):
            for method in ("keys", "offset_keys", "metadata"):
                assert getattr(ours, method)() == getattr(theirs, method)()
            for key in model():
                a, b = ours.get_slice(key), theirs.get_slice(key)
                assert (a.get_shape(), a.get_dtype()) == (b.get_shape(), b.get_dtype())
            assert torch.equal(ours.get_slice("mlp")[3:9, :5], theirs.get_slice("mlp")[3:9, :5])


@given(hnp.basic_indices(CUBE.shape, allow_newaxis=True))
def test_slices_equal_numpys(index):
    assert_same(hans.safe_open(io.BytesIO(CUBE_FILE)).get_slice("cube")[index], np.asarray(CUBE[index]))


def test_slices_read_only_their_segments():
    class Counting(io.BytesIO):
        total = 0

        def read(self, size=-1):
            data = super().read(size)
            self.total += len(data)
            return data

    for index, segments in [((7, 150), 1), ((slice(None, None, 6), 0), 2)]:
        file = Counting(CUBE_FILE)
        assert_same(hans.safe_open(file).get_slice("cube")[index], CUBE[index])
        assert file.total < segments * 200_000


def test_fsspec_file():
    with fsspec.open("memory://model.hans", "wb") as file:
        hans.save_file({"cube": CUBE.astype(">f4")}, file)
    with fsspec.open("memory://model.hans") as file:
        assert_same(hans.safe_open(file).get_slice("cube")[3], CUBE[3].astype(np.float32))


def test_eight_threads_share_a_reader(tmp_path):
    (tmp_path / "cube").write_bytes(CUBE_FILE)
    for source in (tmp_path / "cube", io.BytesIO(CUBE_FILE)):
        with hans.safe_open(source) as file, ThreadPoolExecutor(8) as threads:
            rows = threads.map(lambda i: file.get_slice("cube")[i % 12], range(48))
            assert_same(np.stack(list(rows)), np.tile(CUBE, (4, 1, 1)))


def test_closed_reader_raises():
    with pytest.raises(KeyError, match="no tensor 'absent'"), hans.safe_open(io.BytesIO(CUBE_FILE)) as file:  # noqa: PT012
        part = file.get_slice("cube")
        file.get_tensor("absent")
    for use in (file.keys, file.metadata, lambda: file.get_tensor("cube"), lambda: part[0]):
        with pytest.raises(hans.ParameterError, match="closed"):
            use()


def test_damage_spares_the_other_tensors():
    container = bytearray(packed(as_safetensors(model())))
    container[len(container) // 2] ^= 1
    with hans.safe_open(io.BytesIO(container), "pt") as file:
        assert torch.equal(file.get_tensor("mlp"), model()["mlp"])
        with pytest.raises(hans.CorruptDataError):
            file.get_tensor("embed")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: saved([CUBE]), "must map names"),
        (lambda: saved({1: CUBE}), "cannot name a tensor"),
        (lambda: saved({"a": np.zeros(3, "c16")}), "safetensors lacks"),
        (lambda: saved({"a": CUBE}, metadata={"step": 1}), "strings to strings"),
        (lambda: hans.load_file(io.BytesIO(CUBE_FILE), max_output_size=9), "max_output_size"),
        (lambda: hans.safe_open(io.BytesIO(CUBE_FILE)).get_slice("cube")[1.5], "integer or a slice"),
        (lambda: hans.safe_open(io.StringIO()), "binary file object"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(hans.ParameterError, match=message):
        call()


def test_compressed_tensor_comes_straight_from_the_file():
    tensors = {"w": weights((3000, 512)), "w again": weights((3000, 512)), "tiny": weights((2, 512))[:, :9]}
    container, x = saved(tensors), weights((3, 512), seed=1)
    with hans.safe_open(io.BytesIO(container)) as file:
        kept = {name: file.get_compressed(name) for name in tensors}
    for name, expected in tensors.items():
        assert_same(kept[name].decompress(), expected)
    assert all(payload.owner in container for payload in kept["w"]._frames.stored)
    linear = hans.ops.Operation(hans.ops.LinearParam(has_bias=False))
    assert_same(linear.forward([x, kept["w"]])[0], linear.forward([x, tensors["w"]])[0])


@pytest.mark.parametrize(
    "item",
    [
        *(True, False, torch.tensor(True), torch.tensor(1, dtype=torch.uint8)),
        *(np.array([2]), np.array([[2]]), torch.tensor([2]), torch.tensor([[2]])),
    ],
    ids=repr,
)
def test_masks_and_arrays_do_not_pass_for_integers(item):
    x = torch.arange(60.0).view(5, 4, 3)
    part = hans.safe_open(io.BytesIO(saved({"x": x})), "pt").get_slice("x")
    for index in (item, (0, item), (..., item)):
        assert torch.equal(part[index], x[index])


@pytest.mark.parametrize("item", [2.0, np.array(2.0), torch.tensor(2.0), [2.0], ["a"], np.ones(0)], ids=repr)
def test_floats_are_no_indices(item):
    part = hans.safe_open(io.BytesIO(CUBE_FILE)).get_slice("cube")
    for index in (item, (0, item), (..., item), ([0], item)):
        with pytest.raises(hans.ParameterError, match="integers or bools"):
            part[index]


@pytest.mark.parametrize("item", [np.int8(-2), np.uint8(2), np.array(2), torch.tensor(2)], ids=repr)
def test_integers_of_numpy_and_torch_index_as_they_do_there(item):
    x = torch.arange(60.0).view(5, 4, 3)
    part = hans.safe_open(io.BytesIO(saved({"x": x})), "pt").get_slice("x")
    for index in (item, (1, item), slice(item, None)):
        assert torch.equal(part[index], x[index])
        assert part[index].shape == x.numpy()[index].shape
