"""Each call is made on the safetensors library and on hans, and the results are compared."""

import inspect
import io

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import hans
import hans.integrations.torch as hans_torch

ARRAYS = {"w": np.arange(120, dtype=np.float32).reshape(5, 4, 6), "n": np.array(3), "none": np.ones((0, 2))}
TENSORS = {name: torch.from_numpy(array) for name, array in ARRAYS.items()}
PACKED = hans.save(ARRAYS)
PAIRS = [(hans, safetensors.numpy, ARRAYS), (hans_torch, safetensors.torch, TENSORS)]


def assert_equal(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            assert_equal(ours[name], theirs[name])
        return
    assert (type(ours), ours.dtype, ours.shape) == (type(theirs), theirs.dtype, theirs.shape)
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize("name", ["save", "load", "save_file", "load_file", "save_model", "load_model"])
def test_torch_signatures_begin_as_the_librarys(name):
    def parameters(module):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(getattr(module, name)).parameters.values()
        ]

    theirs = parameters(safetensors.torch)
    assert parameters(hans_torch)[: len(theirs)] == theirs


@pytest.mark.parametrize(("ours", "theirs", "tensors"), PAIRS)
def test_calls_by_position_and_by_the_librarys_keywords(ours, theirs, tensors, tmp_path):
    first = next(iter(inspect.signature(theirs.save).parameters))
    plain, data = theirs.save(tensors, {"k": "v"}), ours.save(tensors, {"k": "v"})
    assert ours.save(**{first: tensors}, metadata={"k": "v"}) == data
    ours.save_file(**{first: tensors}, filename=tmp_path / "m", metadata={"k": "v"})
    assert (tmp_path / "m").read_bytes() == data
    hans.decompress_file(tmp_path / "m", tmp_path / "plain")
    expected = theirs.load(plain)
    for loaded in (
        *(ours.load(data), ours.load(data=plain), ours.load(bytearray(data))),
        *(ours.load_file(filename=tmp_path / "m", backend=backend) for backend in ("mmap", "pread")),
        theirs.load_file(tmp_path / "plain"),
    ):
        assert_equal(loaded, expected)
    assert ours.load(ours.save({})) == {}


@pytest.mark.parametrize("framework", ["np", "numpy", "pt", "torch"])
def test_every_method_of_safe_open(framework, tmp_path):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "plain")
    hans.compress_file(tmp_path / "plain", tmp_path / "m")
    theirs = safetensors.safe_open(tmp_path / "plain", framework, "cpu")
    for ours in (
        hans.safe_open(tmp_path / "m", framework, "cpu"),
        hans.safe_open(filename=tmp_path / "m", framework=framework, device=None, backend="pread"),
    ):
        with ours:
            for a, b in ((ours, theirs), (ours.get_slice("w"), theirs.get_slice("w"))):
                assert {name for name in dir(b) if not name.startswith("_")} <= set(dir(a))
            assert list(ours.get_tensors()) == theirs.offset_keys()
            assert_equal(ours.get_tensors(), theirs.get_tensors())
            assert_equal(ours.get_tensor(name="w"), theirs.get_tensor(name="w"))
            with pytest.raises(hans.SafetensorError):
                ours.get_tensor("absent")


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
def test_lists_and_tensors_index_as_in_the_library(tmp_path):
    safetensors.torch.save_file(TENSORS, tmp_path / "plain")
    theirs = safetensors.safe_open(tmp_path / "plain", "pt").get_slice("w")
    ours = hans.safe_open(io.BytesIO(PACKED), "pt").get_slice("w")
    at, mask = np.s_, TENSORS["w"] % 7 == 0
    for index in (
        *([], [3, 0, 3, -1], at[:, [2]], at[1, :, [5, 0]], at[[0, 4], 1:3, [1, 2]], at[..., []], mask),
        *(torch.tensor([[1, 2], [0, 0]]), torch.tensor([4], dtype=torch.int32), [[0, 1], [1, 2]], range(2)),
        [True, False, True, False, False],
    ):
        assert_equal(ours[index], theirs[index])


@st.composite
def indices(draw):
    positions = st.integers(-4, 4)
    arrays = st.lists(positions, max_size=2) | st.lists(
        st.lists(positions, min_size=1, max_size=1), max_size=3
    )
    masks = st.sampled_from([(), (5,), (4,), (6,), (5, 4), (4, 6)]).map(
        lambda shape: np.indices(shape).sum(0) % 3 < 1
    )
    plain = positions | st.sampled_from([None, ..., slice(None), slice(1, None, 2), slice(0, 0), False])
    items = draw(st.lists(plain | arrays | masks, max_size=3))
    items.insert(draw(st.integers(0, len(items))), draw(arrays | masks))
    return tuple(bool(item) if isinstance(item, np.bool_) else item for item in items)


@settings(max_examples=150)
@given(indices(), st.sampled_from(["np", "pt"]))
def test_any_index_gives_what_the_framework_gives(index, framework):
    part = hans.safe_open(io.BytesIO(PACKED), framework).get_slice("w")
    try:
        ARRAYS["w"][index]  # torch lets some mistakes pass, such as two ellipses
    except IndexError:
        with pytest.raises(IndexError):
            part[index]
        return
    expected = (TENSORS if framework == "pt" else ARRAYS)["w"][index]
    try:
        assert_equal(part[index], expected)
    except IndexError:  # a position out of range is refused even where nothing would be picked
        assert 0 in expected.shape
        assert any(isinstance(item, list) and 4 in np.ravel(item) for item in index)


def test_picked_rows_are_all_that_is_read():
    class Counting(io.BytesIO):
        total = 0

        def read(self, size=-1):
            self.total += len(data := super().read(size))
            return data

    table = torch.randn(8000, 256, generator=torch.Generator().manual_seed(0)).to(torch.float8_e4m3fn)
    file, rows = Counting(hans.save({"t": table}, level="fast")), [7999, 3, 5, 90, 3]
    with hans.safe_open(file, "pt", max_output_size=4096) as reader:
        assert_equal(reader.get_slice("t")[rows].float(), table.float()[rows])
        assert file.total < len(file.getvalue()) / 3
        with pytest.raises(hans.ParameterError, match="max_output_size"):
            reader.get_slice("t")[[0] * 17]


def test_any_torch_device():
    for device, kind in (("meta", "meta"), (torch.device("meta"), "meta"), ("cpu:0", "cpu")):
        reader = hans.safe_open(io.BytesIO(PACKED), "pt", device)
        results = [*hans_torch.load_file(io.BytesIO(PACKED), device).values(), reader.get_slice("w")[[1]]]
        assert {tensor.device.type for tensor in (*results, reader.get_tensor("w"))} == {kind}
    with pytest.raises(hans.DeviceError, match="xla"):
        hans_torch.load_file(io.BytesIO(PACKED), "xla")


def test_a_gpu_that_only_torch_can_use_is_reached_through_the_host(monkeypatch):
    def no_driver(*_):
        raise hans.DeviceError("no driver")

    monkeypatch.setattr("hans.files.placing.open_gpu", no_driver)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch, "device", lambda name, real=torch.device: real("meta" if name == "cuda:1" else name)
    )
    assert hans_torch.load_file(io.BytesIO(PACKED), 1)["w"].is_meta


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hans.load_file("a", filename="a"), "only one"),
        (lambda: hans.save_file(ARRAYS), "path is required"),
        (lambda: hans.load_file("a", backend="fast"), "backend must be"),
        (lambda: hans.load("model.safetensors"), "must be bytes"),
        (lambda: hans.load(PACKED, device="meta"), "device must be"),
        (lambda: hans.load(PACKED, "pt", device="gpu"), "device must be"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(hans.ParameterError, match=message):
        call()


def network(kind):
    model, whole = torch.nn.Module(), torch.randn(6, 4)
    first, second = {
        "apart": (whole, torch.randn(6, 4)),
        "tied": (whole, whole),
        "part": (whole[2:4], whole),
        "transposed": (whole.T.contiguous().T, torch.randn(2)),
        "halves": (whole[:3], whole[3:]),
        "overlapping": (whole[:4], whole[2:]),
    }[kind]
    model.register_buffer("a", first)
    model.register_buffer("b", second)
    return model


@pytest.mark.parametrize("saved", ["apart", "tied", "part", "transposed"])
def test_save_model_and_load_model(saved, tmp_path):
    model, metadata = network(saved), {"k": "v"}
    hans_torch.save_model(model, tmp_path / "m", metadata)
    assert metadata == {"k": "v"}
    safetensors.torch.save_model(model, tmp_path / "plain", metadata)
    with (
        hans.safe_open(tmp_path / "m", "pt") as ours,
        safetensors.safe_open(tmp_path / "plain", "pt") as theirs,
    ):
        assert ours.metadata() == theirs.metadata()
        assert_equal(ours.get_tensors(), theirs.get_tensors())
    for kind in {saved, *(["apart", "tied"] if saved in ("apart", "tied") else [])}:
        a, b = network(kind), network(kind)
        b.load_state_dict(a.state_dict())
        outcome = safetensors.torch.load_model(b, tmp_path / "plain", False)
        assert hans_torch.load_model(a, tmp_path / "m", False) == outcome
        assert_equal(a.state_dict(), b.state_dict())
        if any(outcome):
            with pytest.raises(RuntimeError) as expected:
                safetensors.torch.load_model(b, tmp_path / "plain")
            with pytest.raises(RuntimeError) as raised:
                hans_torch.load_model(a, tmp_path / "m")
            assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize("kind", ["halves", "overlapping"])
def test_views_of_one_buffer_are_saved_though_the_library_refuses(kind, tmp_path):
    hans_torch.save_model(model := network(kind), tmp_path / "m")
    other = network(kind)
    assert hans_torch.load_model(other, tmp_path / "m") == (set(), [])
    assert_equal(other.state_dict(), model.state_dict())


def test_bare_memory(tmp_path):
    memory = np.arange(24, dtype=np.uint8)
    kinds = {"bfloat16": [3, 4], "float4_e2m1fn_x2": [4, 6], "float8_e4m3fn": [24], "int64": [3]}
    fields = {name: {"dtype": name, "shape": shape, "data_len": 24} for name, shape in kinds.items()}
    fields["empty"] = {"dtype": "bool", "shape": [0, 2], "data_len": 0}
    ours, theirs = (
        {name: module.TensorSpec(**each, data_ptr=memory.ctypes.data) for name, each in fields.items()}
        for module in (hans, safetensors)
    )
    for attribute in ("dtype", "shape", "data_ptr", "data_len"):
        assert all(getattr(ours[name], attribute) == getattr(theirs[name], attribute) for name in fields)
    hans.serialize_file(tensor_dict=ours, filename=tmp_path / "m", metadata={"k": "v"})
    assert (tmp_path / "m").read_bytes() == hans.serialize(ours, {"k": "v"})
    expected = dict(safetensors.deserialize(safetensors.serialize(theirs)))
    assert dict(hans.deserialize(hans.serialize(ours))) == expected
    with pytest.raises(hans.SafetensorError, match="does not take 24 bytes"):
        hans.TensorSpec(dtype="int64", shape=[4], data_ptr=memory.ctypes.data, data_len=24)


def test_every_name_of_the_library_is_here():
    names = {name for name, value in vars(safetensors).items() if callable(value) and name[0] != "_"}
    assert names <= set(hans.__all__)
