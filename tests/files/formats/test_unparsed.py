"""Weights in formats that hans does not parse."""

import io
import json
import pickle
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import hans
from hans.files.formats import floats
from hans.files.formats.floats import holds_weights
from hans.files.io.sources import open_source
from tests.files.helpers import Pipe, packed, unpacked

BF16 = np.dtype(ml_dtypes.bfloat16)
LEVELS = ["fast", "small"]


def matrix(rows, columns, dtype, seed=0, scale=0.02):
    """As in trained weights, rows and columns have scales of their own."""
    rng = np.random.default_rng(seed)
    scales = np.exp2(rng.normal(0, 0.6, (rows, 1)) + rng.normal(0, 0.6, columns))
    return (rng.normal(0, scale, (rows, columns)) * scales).astype(dtype)


def model(dtype):
    shapes = [(1900, 576), (96, 1536), (1, 577), (300, 384)]
    return {f"w{i}" + "x" * i: matrix(*shape, dtype, i, 0.3 / 3**i) for i, shape in enumerate(shapes)}


def as_tar(tensors):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, x in tensors.items():
            member = tarfile.TarInfo(name)
            member.size = x.nbytes
            archive.addfile(member, io.BytesIO(x.tobytes()))
    return file.getvalue()


def as_zip(tensors):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, x in tensors.items():
            archive.writestr(name, x.tobytes())
    return file.getvalue()


def end_to_end(tensors):
    return b"?" + b"".join(x.tobytes() for x in tensors.values())


def size_as_safetensors(tensors, level):
    file = io.BytesIO()
    hans.save_file(tensors, file, level=level)
    return len(file.getvalue())


def assert_within_a_point(data, tensors, level):
    total = sum(x.nbytes for x in tensors.values())
    assert len(packed(data, level=level)) < size_as_safetensors(tensors, level) + total / 100


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    ("dtype", "write"),
    [
        *((BF16, write) for write in (pickle.dumps, as_tar, as_zip, end_to_end)),
        *((dtype, pickle.dumps) for dtype in ("f2", "f4", "f8")),
        (">f4", end_to_end),
    ],
)
def test_weights_are_as_small_as_in_safetensors(dtype, write, level):
    tensors = model(dtype)
    assert_within_a_point(write(tensors), tensors, level)


def pruned(x, share):
    return np.where(np.random.default_rng(1).random(x.shape) < share, x.dtype.type(0), x)


VARIANTS = {
    "bfloat16 as float32": lambda: {"w": matrix(500, 512, BF16).astype("f4")},
    "float16 as float32": lambda: {"w": matrix(500, 512, "f2").astype("f4")},
    "float32 as float64": lambda: {"w": matrix(500, 512, "f4").astype("f8")},
    "half pruned": lambda: {"w": pruned(matrix(500, 512, BF16), 0.5)},
    "mostly pruned": lambda: {"w": pruned(matrix(500, 512, "f4"), 0.9)},
    "second moments": lambda: {"w": matrix(500, 512, "f4", scale=1e-5) ** 2},
    "mixed types": lambda: {
        f"w{i}": matrix(200, 256, dtype, i) for i, dtype in enumerate([BF16, "f2", "f4", BF16, "f8", "f4"])
    },
    "many small": lambda: {f"w{i}": matrix(50 + i % 7, 64, BF16, i, 0.5 ** (i * 3 % 8)) for i in range(100)},
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", VARIANTS)
def test_less_usual_weights(name, level):
    tensors = VARIANTS[name]()
    assert_within_a_point(end_to_end(tensors), tensors, level)


@pytest.mark.parametrize("dtype", [BF16, "f2", "f4", ">f4", "f8"])
def test_type_phase_and_rows_are_found(dtype):
    x = matrix(400, 576, dtype)
    for skipped in range(x.itemsize):
        data = memoryview(x.tobytes()[288 * x.itemsize + skipped :])
        part = max(floats.split(data, with_rows=True), key=lambda part: part.end - part.start)
        assert (part.dtype.numpy, part.shape[1], (part.start + skipped) % x.itemsize) == (x.dtype, 576, 0)


def test_the_bytes_do_not_depend_on_threads_or_on_a_pipe():
    data, piped = pickle.dumps(model("f4")), io.BytesIO()
    hans.compress_file(Pipe(data), piped, threads=3)
    assert piped.getvalue() == packed(data, threads=1)


def test_a_zip_from_a_pipe_and_the_tail_of_a_parsed_file():
    x = matrix(500, 512, BF16)
    npy = io.BytesIO()
    np.save(npy, np.arange(301, dtype="u1"))
    for data in as_zip({"w": x}), npy.getvalue() + x.tobytes():
        piped = io.BytesIO()
        hans.compress_file(Pipe(data), piped)
        assert unpacked(piped.getvalue()) == data
        assert len(piped.getvalue()) < 0.68 * x.nbytes


def ordinary_files():
    rng, steps = np.random.default_rng(0), np.arange(200_000)
    text = b"".join(path.read_bytes() for path in sorted(Path(hans.__file__).parent.glob("files/**/*.py")))
    nested = {"leaf": list(range(40))}
    for _ in range(20):
        nested = {"rule": [nested]}
    grey = rng.integers(0, 256, len(steps))
    words = [word.decode() for word in text.split()]
    return {
        "empty": b"",
        "text": text,
        "UTF-16": "".join(map(chr, 0x4E00 + rng.zipf(1.3, 100_000) % 3000)).encode("utf-16"),
        "indented JSON": json.dumps([nested] * 20, indent=4).encode(),
        "vocabulary": b"".join(b"\n" + w.encode() + b"\x15" + rng.bytes(3) + b"\xc1" for w in words),
        "executable": Path(sys.executable).read_bytes()[: 1 << 20],
        "deflated": zlib.compress(text),
        "int8": rng.normal(0, 30, len(steps)).astype("i1").tobytes(),
        "sound": (8000 * np.sin(steps / 30) + rng.normal(0, 300, len(steps))).astype("i2").tobytes(),
        "pixels": np.stack([grey, grey, grey, np.full_like(grey, 64)], 1).astype("u1").tobytes(),
        "counters": (steps + (1 << 28)).astype("u4").tobytes(),
    }


def repetitive_floats():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 1, 20_000).astype("f4")
    return {
        "short repeats": (values[:1000].tobytes() + b"x") * 100,
        "long repeats": (values.tobytes() + b"x") * 8,
        "palette": values[rng.integers(0, 16, 100_000)].tobytes(),
    }


@pytest.mark.parametrize("level", LEVELS)
def test_no_file_is_larger_than_as_plain_bytes(level, monkeypatch):
    files = ordinary_files() | repetitive_floats()
    sizes = {name: len(packed(data, level=level)) for name, data in files.items()}
    monkeypatch.setattr(floats, "split", lambda *_, **__: [])
    assert [name for name, data in files.items() if sizes[name] > len(packed(data, level=level))] == []


def test_only_weights_make_a_weight_file():
    assert [name for name, x in ordinary_files().items() if holds_weights(open_source(io.BytesIO(x)))] == []
    for dtype in BF16, "f2", "f4":
        assert holds_weights(open_source(io.BytesIO(as_tar(model(dtype)))))
        assert holds_weights(open_source(Pipe(pickle.dumps({"w": matrix(30, 64, dtype)}))))


def test_any_jumble_is_covered_exactly():
    rng = np.random.default_rng(0)
    stock = [matrix(64, 512, t, scale=s).tobytes() for t in (BF16, "f2", ">f4", "f8") for s in (1e-3, 1)]
    stock += [bytes(1 << 16), rng.bytes(1 << 16)]
    for _ in range(100):
        lengths = np.exp2(rng.uniform(0, 16, rng.integers(1, 12))).astype(int)
        data = b"".join(stock[rng.integers(len(stock))][rng.integers(8) : length] for length in lengths)
        parts = floats.split(memoryview(data), with_rows=True)
        if parts:
            assert [0, *(part.end for part in parts)] == [*(part.start for part in parts), len(data)]
        packed(data)


def test_in_a_folder_weights_are_compressed_and_tokenizers_stay_plain(tmp_path):
    tensors, ordinary = {"w": matrix(200, 256, BF16)}, ordinary_files()
    weights = {
        "state": pickle.dumps(tensors),
        "export.tar": as_tar(tensors),
        "graph.data": end_to_end(tensors),
    }
    plain = {"spiece.model": ordinary["vocabulary"], "tokenizer.json": ordinary["indented JSON"]}
    (tmp_path / "model").mkdir()
    for name, data in (weights | plain).items():
        (tmp_path / "model" / name).write_bytes(data)
    hans.compress_file(tmp_path / "model", tmp_path / "out")
    assert {name: unpacked((tmp_path / f"out/{name}.hans").read_bytes()) for name in weights} == weights
    assert {name: (tmp_path / "out" / name).read_bytes() for name in plain} == plain
