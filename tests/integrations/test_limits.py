"""Forged checkpoints, chunks and frames: every field is checked, and no mere claim is allocated."""

import base64
import json
import struct

import numpy as np
import pytest
import torch

import hans
from hans.codec import checksum
from hans.integrations.numcodecs import Hans
from hans.integrations.torch.checkpoint import CheckpointReader, index, values, writer
from hans.integrations.torch.checkpoint.folder import Folder
from tests.helpers import allocating_at_most, weights
from tests.integrations.test_checkpoint import assert_fails, at_step, load, save

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def sealed(data):
    return data + struct.pack("<I", checksum(data))


def frame_claiming(segments):
    """A sound header for this many segments of 256 KiB, and none of them."""
    size = segments << 18
    shape = bytes(size >> shift & 127 | 128 * (shift < 42) for shift in range(0, 43, 7))
    start = sealed(b"\x89HNT\x01\x01\x09\x01\x01" + shape)
    return sealed(start + b"\x80\x80\x10" + struct.pack("<II", 5, 0) * min(segments, 4096))


def write_index(folder, frame):
    (folder / index.INDEX_NAME).write_bytes(index._preamble(index.VERSION, frame) + frame)


def forge(folder, path, value):
    """Saves a checkpoint, and sets one value in its index."""
    save({"x": torch.ones(2)}, folder)
    document = json.loads(hans.decompress((folder / index.INDEX_NAME).read_bytes()[index.PREAMBLE.size :]))
    holder = document
    for key in path[:-1]:
        holder = holder[key]
    if path:
        holder[path[-1]] = value
    else:
        document |= value
    write_index(folder, hans.compress(json.dumps(document).encode()))


@pytest.mark.parametrize("segments", [4096, 2**30])
def test_claims_of_a_frame_allocate_nothing(segments, tmp_path):
    frame = frame_claiming(segments)
    write_index(tmp_path, frame)
    for read in (
        lambda: hans.decompress(frame),
        lambda: Hans().decode(frame),  # zarr's codec decodes in the same way
        CheckpointReader(tmp_path).read_metadata,
        lambda: values.for_planner(json.dumps(["bytes", base64.b64encode(frame).decode()]).encode(), "x"),
    ):
        with allocating_at_most(1 << 20), pytest.raises(hans.CorruptDataError, match="truncated"):
            read()


def test_claims_of_the_operators_buffers_allocate_nothing():
    _, mantissa, fixed, var = (buffer.tobytes() for buffer in hans.encode(weights(32768)))
    summary = fixed[7 + fixed[6] + 4 :][:60]
    huge = sealed(sealed(fixed[:6] + b"\x08\x0a\x01\x80\x80\x80\x80\x80\x20") + summary).ljust(len(fixed))
    with allocating_at_most(1 << 20), pytest.raises(hans.CorruptDataError, match=f"written with {2**40}"):
        hans.decode(mantissa, huge, var)


def test_claims_of_a_place_allocate_nothing(tmp_path):
    forge(tmp_path, ("places", 0, 1, slice(2, 4)), [2**50, 2**50])
    with allocating_at_most(4 << 20):
        assert_fails(hans.CorruptDataError, "truncated", load, {"x": torch.ones(2)}, tmp_path)


def nested(depth):
    return ["list", [nested(depth - 1)]] if depth else 0


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        (("cipher",), 1, "unknown key 'cipher'"),
        (("items", "x", "layout"), 1, "unknown key 'layout'"),
        (("items", "x", "dtype"), ["constant", "float3"], "no dtype.*'float3'"),
        (("planner_data",), ["range", [1]], "unknown kind of value 'range'"),
        (("planner_data",), nested(100), "nested more than 200 deep"),
        (("items", "x", "shape"), [1] * 65, "more than 64 dimensions"),
        ((), {"base": ["..", "id"], "depth": 101}, "more than 100 earlier checkpoints"),
    ],
    ids=range(7),
)
def test_what_is_unknown_or_past_a_limit_is_named(tmp_path, path, value, words):
    forge(tmp_path, path, value)
    with pytest.raises(hans.UnsupportedFormatError, match=words):
        CheckpointReader(tmp_path).read_metadata()


@pytest.mark.parametrize(
    ("path", "value"),
    [
        *(((key,), value) for key in ("save_id", "base", "depth", "items") for value in ([], float("inf"))),
        *(((), {"base": [route, "id"], "depth": 1}) for route in (7, "\0", "\ud800")),
        (("depth",), -1),
        (("items", "x", "dtype"), ["constant", "strided"]),
        (("items", "x", "shape"), [-2]),
        (("items", "x", "chunks", 0, 0), []),
        (("places", 0, 1, 1), 0.5),
        *((("places", 0, 1, 4), key) for key in ([], ["x", [[]]], [["x"], [0]])),
        (("planner_data",), []),
    ],
    ids=ascii,
)
def test_index_with_a_wrong_type_or_number(tmp_path, path, value):
    forge(tmp_path, path, value)
    with pytest.raises(hans.CorruptDataError, match="is malformed"):
        CheckpointReader(tmp_path).read_metadata()


def test_max_output_size_caps_the_index_and_the_arrays_within_values(tmp_path):
    save({"lr": (np.zeros(600_000, "u1"), np.zeros(600_000, "u1"))}, tmp_path)
    assert_fails(hans.ParameterError, "1200000 bytes", load, {"lr": None}, tmp_path, max_output_size=10**6)
    write_index(tmp_path, hans.compress(b" " * (20 << 20)))
    with allocating_at_most(1 << 20), pytest.raises(hans.ParameterError, match="max_output_size"):
        CheckpointReader(tmp_path, max_output_size=1000).read_metadata()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index, "MAX_CHECKPOINT_INDEX", 1000)
        with pytest.raises(hans.UnsupportedFormatError, match="past a limit: it takes more than 1000 bytes"):
            CheckpointReader(tmp_path).read_metadata()


def test_index_is_checked_before_it_is_allocated(tmp_path):
    for frame, error in [
        (hans.compress(b"[" * (20 << 20)), hans.UnsupportedFormatError),
        (frame_claiming(4096) + bytes(5 * 4096), hans.CorruptDataError),
    ]:
        write_index(tmp_path, frame)
        with allocating_at_most(2 << 20), pytest.raises(error):
            CheckpointReader(tmp_path).read_metadata()


def test_nothing_is_saved_that_could_not_be_loaded(tmp_path, monkeypatch):
    deep = ()
    for _ in range(101):
        deep = (deep,)
    assert_fails(hans.ParameterError, "nested more than 200 deep", save, {"deep": deep}, tmp_path / "deep")
    monkeypatch.setattr(writer, "MAX_CHAIN", 1)
    for step in range(3):
        save(
            at_step(step),
            tmp_path / str(step),
            base=tmp_path / str(step - 1) if step else None,
            max_chain=999,
        )
    assert [index.read_index(Folder.at(tmp_path / str(step))).depth for step in range(3)] == [0, 1, 0]
