"""Files as their own libraries write them: restored exactly, coded as tensors, and readable in place."""

import io
import json
import pickle
import struct
import warnings
import zipfile

import gguf
import numpy as np
import pytest
import torch
import zstandard

import hans
from tests.files.helpers import (
    Pipe,
    as_safetensors,
    assert_same_tensors,
    contents_of,
    model,
    packed,
    raw,
    tensor,
    unpacked,
)
from tests.helpers import assert_same, noise, weights


def load(container, framework="pt"):
    return hans.load_file(io.BytesIO(container), framework)


def torch_saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


def by_hand(header, data, padding=b""):
    text = json.dumps(header, indent=1).encode() + padding
    return len(text).to_bytes(8, "little") + text + data


def test_safetensors_of_every_dtype():
    names = (
        "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 complex64"
    )
    names += " float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu float4_e2m1fn_x2"
    tensors = {
        n: torch.from_numpy(noise((8, 512), i) & 1).view(getattr(torch, n))
        for i, n in enumerate(names.split())
    }
    tensors |= {"层.é": tensor(), "empty": tensor(3, 0)}
    data = as_safetensors(tensors, note="模型\n")
    for file in (data, packed(data)):
        assert_same_tensors(load(file), tensors)
        assert hans.safe_open(io.BytesIO(file)).metadata() == {"note": "模型\n"}


@pytest.mark.parametrize("padding", [b"", b" ", b" \n "])
def test_safetensors_with_odd_spelling_offsets_and_types(padding):
    x = tensor(256, 256)
    header = {
        "w": {"shape": [256, 256], "dtype": "BF16", "data_offsets": [3, 3 + x.nbytes]},
        "six": {"dtype": "F6_E2M3", "shape": [4], "data_offsets": [0, 3]},
        "future": {"dtype": "F3", "shape": [8], "data_offsets": [3 + x.nbytes, 6 + x.nbytes]},
        "__metadata__": None,
    }
    container = packed(by_hand(header, b"abc" + raw(x) + b"def and more", padding))
    assert len(container) < 0.68 * x.nbytes
    assert raw(load(container)["w"]) == raw(x)
    assert load(container, "np")["six"].tobytes() == b"abc"


def test_file_without_tensors():
    assert load(packed(as_safetensors({}))) == {}


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
@pytest.mark.parametrize("is_zip", [True, False])
def test_torch_checkpoints(is_zip, protocol):
    tensors = model()
    tensors |= {"tied": tensors["embed"], "rows": tensors["embed"][5:90:2], "flipped": tensors["mlp"].T}
    tensors["float8"] = (tensor(64, 64) * 100).to(torch.float8_e4m3fn)
    state = {"epoch": 3, "model": tensors, "list": [torch.nn.Parameter(tensor(9))], "set": {1}, "bytes": b"x"}
    container = packed(torch_saved(state, _use_new_zipfile_serialization=is_zip, pickle_protocol=protocol))
    assert len(container) < 1.003 * len(packed(as_safetensors(model()))) + 4096
    assert_same_tensors(
        load(container), {f"model.{k}": v for k, v in tensors.items()} | {"list.0": tensor(9)}
    )


def test_whole_module_is_named_like_its_state_dict():
    module = torch.nn.Sequential(torch.nn.Linear(30, 30), torch.nn.BatchNorm1d(30))
    module.append(module[0])
    module[0].cycle = [module]
    assert_same_tensors(load(packed(torch_saved(module))), module.state_dict())


def rezipped(data, change=lambda name, content: content, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(file, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return file.getvalue()


def test_big_endian_checkpoint():
    def swap(name, content):
        if "/data/" in name:
            return np.frombuffer(content, "u2").byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else content

    data = rezipped(torch_saved({"w": tensor(300, 300)}), swap)
    assert len(packed(data)) < 0.68 * len(data)
    assert_same_tensors(load(packed(data)), torch.load(io.BytesIO(data)))


def test_pickle_is_never_executed(tmp_path):
    class MakesAFile:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    for is_zip in (True, False):
        data = torch_saved({"w": tensor(40), "other": MakesAFile()}, _use_new_zipfile_serialization=is_zip)
        assert list(load(packed(data))) == ["w"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("odd", [torch.eye(3).to_sparse(), torch.ones(3, dtype=torch.complex64).conj()])
def test_tensors_that_only_torch_can_rebuild_are_not_passed_over(odd):
    with pytest.raises(hans.UnsupportedFormatError, match="only torch can rebuild tensor 'odd'"):
        load(packed(torch_saved({"w": tensor(40), "odd": odd})))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("variant", [np.asarray, np.asfortranarray, lambda x: x.astype(">f4")])
def test_npy(variant, version):
    x, file = variant(weights((300, 200), np.float32)), io.BytesIO()
    np.lib.format.write_array(file, x, version)
    container = packed(file.getvalue())
    assert len(container) < 0.84 * x.nbytes
    assert_same(load(container, "np")["arr_0"], x)


def test_npz():
    arrays = {"w": weights((300, 200), np.float16), "step": np.array(7), "rows": np.zeros(50, "i2,S3")}
    file = io.BytesIO()
    np.savez(file, **arrays)
    container = packed(file.getvalue())
    assert len(container) < 0.86 * arrays["w"].nbytes
    for name, x in load(container, "np").items():
        assert_same(x, arrays.pop(name))
    assert not arrays


def gguf_file(path, data, kind, endianess=gguf.GGUFEndian.LITTLE):
    writer = gguf.GGUFWriter(path, "llama", endianess=endianess)
    writer.add_custom_alignment(64)
    writer.add_token_list(["<s>", "é"])
    writer.add_array("nested", [[1, 2], [3]])
    writer.add_tensor("norm", np.ones(7, np.float32))
    writer.add_tensor("w", data, raw_dtype=gguf.GGMLQuantizationType[kind])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.read_bytes()


@pytest.mark.parametrize("endianess", list(gguf.GGUFEndian))
def test_gguf_floats(tmp_path, endianess):
    x = weights((300, 256), np.float16)
    container = packed(gguf_file(tmp_path / "model", x, "F16", endianess))
    assert len(container) < 0.86 * x.nbytes
    assert raw(load(container)["w"]) == x.tobytes()


@pytest.mark.parametrize("level", ["fast", "small"])
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q5_1", "TQ2_0"])
def test_gguf_blocks_are_as_small_as_zstd_makes_them(tmp_path, kind, level):
    blocks = gguf.quantize(weights((2048, 1024), np.float32), gguf.GGMLQuantizationType[kind])
    data = gguf_file(tmp_path / "model", blocks, kind)
    container = packed(data, level=level)
    assert len(container) <= len(zstandard.compress(data, 3)) + 512
    assert_same(load(container, "np")["w"], blocks)


def test_gguf_block_sizes_are_the_librarys():
    from hans.files.formats.gguf import _QUANTISED_TYPES

    # The gguf package lags behind llama.cpp, whose ggml-common.h and ggml.c give these.
    newer = {9: ("Q8_1", 32, 36), 42: ("Q2_0", 64, 18), 43: ("F8_E4M3", 1, 1)}
    known = {
        kind.value: (kind.name, *sizes)
        for kind, sizes in gguf.GGML_QUANT_SIZES.items()
        if sizes[0] > 1 and kind.value <= max(newer)
    }
    assert known | newer == _QUANTISED_TYPES


def gguf_by_hand(kind, shape, data, is_last=False):
    """The tensor "w", followed by another unless it `is_last`."""
    data += bytes(-len(data) % 32)
    entries = [(b"w", shape, kind, 0), (b"z", (8,), 0, len(data))][: 2 - is_last]
    header = b"GGUF" + struct.pack("<IQQ", 3, len(entries), 0)
    for name, sizes, number, offset in entries:
        header += struct.pack(f"<Q1sI{len(sizes)}QIQ", 1, name, len(sizes), *sizes[::-1], number, offset)
    return header + bytes(-len(header) % 32) + data + bytes(0 if is_last else 32)


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("rows", [1, 3, 101])
@pytest.mark.parametrize(
    ("kind", "name", "row_size"), [(9, "Q8_1", 72), (9, "Q8_1", 80), (42, "Q2_0", 18), (43, "F8_E4M3", 64)]
)
def test_gguf_newer_types_have_their_names_and_rows(kind, name, row_size, rows, is_last):
    blocks = noise(rows * row_size).reshape(rows, row_size)
    container = packed(gguf_by_hand(kind, (rows, 64), blocks.tobytes(), is_last))
    with hans.safe_open(io.BytesIO(container)) as file:
        assert (file.get_slice("w").get_dtype(), file.get_slice("w").get_shape()) == (name, [rows, 64])
        assert_same(file.get_tensor("w"), blocks)


@pytest.mark.parametrize(("rows", "is_last"), [(1, False), (101, True)])
def test_a_pipe_does_not_guess_the_size_of_q8_1(rows, is_last):
    data, container = gguf_by_hand(9, (rows, 64), noise(rows * 80).tobytes(), is_last), io.BytesIO()
    hans.compress_file(Pipe(data), container)
    assert unpacked(container.getvalue()) == data
    with pytest.raises(hans.HansError, match="Q8_1, whose size a pipe does not tell"):
        load(container.getvalue())


def test_a_base_serves_although_it_was_compressed_before_its_type_had_a_name(monkeypatch):
    base, old = gguf_by_hand(42, (1001, 64), noise(1001 * 18).tobytes()), io.BytesIO()
    with monkeypatch.context() as patch:
        patch.delitem(hans.files.formats.gguf._QUANTISED_TYPES, 42)
        hans.compress_file(io.BytesIO(base), old)
    tuned, delta = base[:5000] + b"changed" + base[5007:], io.BytesIO()
    hans.compress_file(io.BytesIO(tuned), delta, base=io.BytesIO(base))
    assert len(delta.getvalue()) < 1000
    assert unpacked(delta.getvalue(), base=io.BytesIO(old.getvalue())) == tuned


def object_npy():
    file = io.BytesIO()
    np.save(file, np.array([{}]))
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "not safetensors"),
        (noise(5000).tobytes(), "not safetensors"),
        (pickle.dumps({"a": 1}), "not safetensors"),
        (rezipped(torch_saved({"w": tensor(99)}), compression=zipfile.ZIP_DEFLATED), "deflated"),
        (object_npy(), "pickled objects"),
        (b"GGUF\x09\0\0\0" + bytes(30), "version is 9"),
        (by_hand({"w": {"dtype": "F32", "shape": [3], "data_offsets": [0, 8]}}, bytes(8)), "does not match"),
        (by_hand({"w": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 8]}}, bytes(8)), "impossible"),
        (by_hand({"w": 5}, b""), "malformed"),
    ],
    ids=range(9),
)
def test_other_files_round_trip_and_say_why(data, reason):
    with pytest.raises(hans.UnsupportedFormatError, match=reason):
        load(packed(data))


@pytest.mark.parametrize("length", [30, 200_001])
def test_truncated_models_and_lfs_pointers_warn(length):
    for data in (as_safetensors(model()), torch_saved(model())):
        with pytest.warns(UserWarning, match="truncated"):
            packed(data[:length])
    with pytest.raises(hans.CorruptDataError, match="truncated"):
        load(as_safetensors(model())[:length])
    with pytest.warns(UserWarning, match="Git LFS pointer"):
        packed(b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n")


def test_any_damage_to_a_model_still_round_trips(tmp_path):
    rng, tensors = np.random.default_rng(0), {"a": tensor(20, 16), "b": tensor(200, dtype=torch.float32)}
    npz = io.BytesIO()
    np.savez(npz, a=weights(300, np.float16))
    files = [
        as_safetensors(tensors),
        torch_saved(tensors),
        torch_saved(tensors, _use_new_zipfile_serialization=False),
    ]
    for data in [*files, npz.getvalue(), gguf_file(tmp_path / "model", weights((8, 32), np.float16), "F16")]:
        assert contents_of(data).tensors
        for _ in range(200):
            damaged = np.frombuffer(data, np.uint8).copy()
            damaged[rng.integers(-200, 500, 2)] = rng.choice(list(b'\0\xff09[({"KJ.') + list(noise(8)), 2)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                packed(damaged.tobytes())


def test_the_names_of_a_pickles_tensors_never_change():
    """Deltas refer to their base by them."""
    state = {object_key: {"mean": torch.ones(2)} for object_key in (1.5, 2.5, 3.5)}
    value = {"state": state, "pair": (torch.ones(1), [7, torch.ones(1)]), 3: torch.nn.Linear(2, 2)}
    expected = ["3.bias", "3.weight", "pair.0", "pair.1.1", "state.mean", "state.mean#2", "state.mean#3"]
    assert sorted(load(torch_saved(value))) == expected


def test_a_large_table_that_every_module_shares_is_no_obstacle():
    labels = {number: f"label {number}" for number in range(20_000)}
    layers = [{"labels": labels, "weight": torch.ones(2)} for _ in range(100)]
    assert len(load(torch_saved(layers))) == 100


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_tensors_that_have_no_name_are_not_passed_over():
    parameter = torch.nn.Parameter(torch.ones(2))
    parameter.scale = torch.ones(3)
    torch.jit.save(torch.jit.freeze(torch.jit.script(torch.nn.Linear(4, 4).eval())), frozen := io.BytesIO())
    for file in (torch_saved({"weight": parameter}), frozen.getvalue()):
        with pytest.raises(hans.UnsupportedFormatError, match=r"only torch can rebuild|TorchScript"):
            load(file)


def test_a_newer_gguf_type_is_no_base_and_has_no_size_in_a_pipe(tmp_path):
    header = b"GGUF" + struct.pack("<IQQQ1sIQIQ", 3, 1, 0, 1, b"w", 1, 999, 200, 0)
    data = header.ljust(64, b"\0") + noise(2304).tobytes()
    assert hans.load_file(io.BytesIO(packed(data)))["w"].tobytes() == data[64:]
    hans.compress_file(Pipe(data), piped := io.BytesIO())
    assert unpacked(piped.getvalue()) == data
    with pytest.raises(hans.UnsupportedFormatError, match="a pipe does not tell"):
        hans.load_file(io.BytesIO(piped.getvalue()))
    (tmp_path / "base").write_bytes(data)
    with pytest.raises(hans.MismatchError, match="holds no tensors"):
        packed(data, base=tmp_path / "base")
