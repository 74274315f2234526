"""A damaged or forged container gives an error or the right data, however it is read."""

import io
import itertools
import json
import struct

import numpy as np
import pytest

import hans
from hans.cli.main import main
from hans.codec import checksum
from hans.files.container import records
from hans.files.container.base import Base
from tests.damage import bit_flips, flipped, truncations
from tests.files import forged
from tests.files.forged import copy_entry, frame_entry, load, restore
from tests.files.helpers import Pipe, packed
from tests.helpers import noise, weights

DATA = bytes(range(16))
TENSOR = ["w", "uint8", [16], 0, None, None]


def saved(tensors, **options):
    hans.save_file(tensors, file := io.BytesIO(), **options)
    return file.getvalue()


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def gguf_with_blocks():
    header = b"GGUF" + struct.pack("<IQQQ1sIQIQ", 3, 1, 0, 1, b"q", 1, 256, 8, 0)
    return header.ljust(64, b"\0") + b"block" * 54 + b"!!"


COUNTS = np.arange(130, dtype=np.int16)
BASE = saved({"a": COUNTS})
FEATURES = {
    "a delta, a repeat, a tiny tensor and metadata": lambda: saved(
        {"a": COUNTS + 1, "b": COUNTS + 1, "c": COUNTS[:2]}, metadata={"k": "v"}, base=io.BytesIO(BASE)
    ),
    "strides and a described dtype": lambda: packed(
        npy(np.asfortranarray(COUNTS.astype(">i2").reshape(10, 13)))
    ),
    "a declared type": lambda: packed(gguf_with_blocks()),
    "plain bytes": lambda: packed(b"no model"),
    "nothing": lambda: packed(b""),
}


def tensors_in_place(container, base):
    """Each tensor's bytes, or None if it is refused."""
    found = {}
    with hans.safe_open(io.BytesIO(container), base=base and io.BytesIO(base), threads=1) as file:
        for name in file.offset_keys():
            try:
                tensor = file.get_tensor(name)
                found[name] = tensor.dtype, tensor.shape, tensor.tobytes()
            except hans.CorruptDataError:
                found[name] = None
        return found, file.metadata()


@pytest.mark.parametrize("feature", FEATURES)
def test_every_bit_flip_and_truncation_when_restoring(feature, monkeypatch):
    # Fresh buffers and a thread for each call would take most of the time.
    buffers = itertools.cycle([memoryview(bytearray(8 << 20)) for _ in range(3)])
    monkeypatch.setattr("hans.files.container.batches.new_buffer", lambda _: next(buffers))
    monkeypatch.setattr("hans.files.container.batches.start_writer", lambda write, parts: write(parts))
    container = FEATURES[feature]()
    base = Base(io.BytesIO(BASE), 1)
    original, harmless = restore(container, base=base, threads=1), 0
    for damaged in bit_flips(container):
        try:
            assert restore(damaged, base=base, threads=1) == original
            harmless += 1
        except hans.CorruptDataError:
            pass
    assert harmless < 0.03 * 8 * len(container)  # padding, and fields that this data does not use
    for damaged in (*truncations(container), container + b"\0", container * 2):
        with pytest.raises(hans.CorruptDataError):
            hans.decompress_file(Pipe(damaged), Pipe(), base=base, threads=1)


@pytest.mark.parametrize("feature", list(FEATURES)[:3])
def test_every_bit_flip_and_truncation_when_reading_in_place(feature):
    container = FEATURES[feature]()
    base = BASE if "delta" in feature else None
    expected, metadata = tensors_in_place(container, base)
    assert expected
    assert None not in expected.values()
    for damaged in bit_flips(container):
        try:
            found, found_metadata = tensors_in_place(damaged, base)
        except hans.CorruptDataError:
            continue
        assert (found.keys(), found_metadata) == (expected.keys(), metadata)
        assert all(found[name] in (None, expected[name]) for name in expected)
    for damaged in (*truncations(container), container + b"\0", container * 2):
        with pytest.raises(hans.CorruptDataError if damaged else hans.UnsupportedFormatError):
            tensors_in_place(damaged, base)


def verified(path, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    status = main(["verify", str(path), "--json"])
    out, err = capsys.readouterr()
    return status, json.loads(out)["damaged_tensors"], err


def test_verify_names_exactly_the_tensors_that_cannot_be_read(tmp_path, capsys, monkeypatch):
    tensors = {"big": weights(1_200_000), "tied": weights(1_200_000), "small": weights(300, seed=1)}
    tensors |= {f"tiny {i:04}": noise(200, i) for i in range(2000)}  # these share two segments
    container, path, seen = saved(tensors), tmp_path / "model.hans", set()
    small = container.index(hans.compress(tensors["small"].tobytes())[:8], len(container) - 430_000)
    for position in (100, len(container) // 2, small + 60, len(container) - 300_000, len(container) - 60_000):
        path.write_bytes(flipped(container, 8 * position))
        status, names, _ = verified(path, capsys, monkeypatch)
        found = tensors_in_place(path.read_bytes(), None)[0]
        assert (status, sorted(names)) == (3, sorted(name for name in found if found[name] is None))
        assert all(found[name][2] == tensors[name].tobytes() for name in found.keys() - set(names))
        seen.add(min(len(names), 3))
        assert len(names) < 1400
    assert seen == {0, 1, 2, 3}


def test_damaged_index_costs_no_data(tmp_path, capsys, monkeypatch):
    container = saved({"a": weights(300), "b": weights(300)})
    (tmp_path / "model.hans").write_bytes(flipped(container, 8 * (len(container) - 30)))
    assert "cannot be named without the index" in verified(tmp_path / "model.hans", capsys, monkeypatch)[2]
    index_start = records.TRAILER.unpack(container[-records.TRAILER.size :])[0]
    for position in range(index_start, len(container), 5):
        with pytest.raises(hans.CorruptDataError):
            hans.decompress_file(Pipe(flipped(container, 8 * position)), output := Pipe())
        assert output.data.getvalue() == restore(container)


@pytest.mark.parametrize("read", [restore, load])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "format version 2"),
        *(({"flags": 1 << bit}, f"unknown flags {1 << bit:#04x}") for bit in range(5, 8)),
        *(({"entries": [(kind, *frame_entry(DATA)[1:])]}, f"unknown kind {kind}") for kind in (0, 9, 255)),
        ({"cipher": "none"}, "unknown key 'cipher'"),
        ({"tensors": [["w", "float3", [16], 0, None, None]]}, "unknown dtype 'float3'"),
    ],
)
def test_what_a_newer_release_might_write_is_named(read, changes, message):
    with pytest.raises(hans.UnsupportedFormatError, match=message):
        read(forged.container(**{"entries": [frame_entry(DATA)], "tensors": [TENSOR], **changes}))


@pytest.mark.parametrize("read", [restore, load])
@pytest.mark.parametrize(
    "fields",
    [
        *({key: value} for key in ("format", "problem", "metadata", "tensors") for value in (0.5, ["a"])),
        *({"metadata": {"k": 1}}, {"tensors": {}}, {"checks": [None]}, {"checks": []}, {"lengths": [1.5]}),
        {"tensors": [["w", "uint8", [17], 0, None, None]]},
        {"tensors": [["w", "uint8", [2**62, 0, 2**62], 0, None, None]]},
        {"tensors": [["w", "uint8", [16], 0, [], None]]},
        {"tensors": [["w", "uint8", [16], 0, None, ["Q", [None]]]]},
        {"tensors": [["w", "uint8", [16], 0, None, [7, [16]]]]},
        {"tensors": [[7, "uint8", [16], 0, None, None]]},
    ],
    ids=str,
)
def test_index_with_a_wrong_type_or_number(read, fields):
    with pytest.raises(hans.CorruptDataError, match="malformed index"):
        read(forged.container([frame_entry(DATA)], **fields))


def test_restoring_and_reading_in_place_refuse_the_same_records(tmp_path):
    frame, copy = frame_entry(DATA), copy_entry(DATA, 0)
    first, second = (records.HEADER.size + len(entry[1]) + len(entry[4]) for entry in (frame, copy))
    delta = frame_entry(DATA, hans.compress(DATA, base=DATA))
    (tmp_path / "base").write_bytes(saved({"w": np.frombuffer(DATA, np.uint8)}))
    for entries, options in [
        ([frame, copy], {"flags": 0}),
        ([frame, copy, copy_entry(DATA, 8)], {"flags": records.HAS_COPIES}),
        ([frame, copy], {"flags": records.HAS_COPIES, "lengths": [first - 1, second + 1]}),
        ([(delta[0], bytes(8) + b"base\0uint8\0w", *delta[2:])], {"flags": 0}),
    ]:
        tensors = [["all", "uint8", [16 * len(entries)], 0, None, None]]
        container = forged.container(entries, tensors=tensors, **options)
        for read in (restore, load):
            with pytest.raises(hans.CorruptDataError):
                read(container, base=tmp_path / "base")
        with pytest.raises(hans.CorruptDataError):
            hans.decompress_file(io.BytesIO(container), tmp_path / "out", base=tmp_path / "base")


def test_odd_but_valid_containers_are_read_in_place():
    """A frame's header may be long, and an axis of one element may have any stride."""
    piece, count = b"x" * 4096, 200
    header = b"\x89HNT\x01\x01\x05\x01\x01\x80\x80\x32"  # 819,200 raw bytes
    segment = b"\x02\x00\x01\x00x"  # planes of single bytes, packed to a constant
    header += struct.pack("<I", checksum(header)) + b"\x80\x20"
    header += struct.pack("<II", len(segment), checksum(piece)) * count
    frame = header + struct.pack("<I", checksum(header)) + segment * count
    tensors = [["w", "uint8", [1, 4], 0, [2**63 - 1, 2], None]]
    container = forged.container([frame_entry(piece * count, frame)], tensors=tensors)
    assert restore(container) == piece * count
    assert hans.safe_open(io.BytesIO(container)).get_slice("w")[::3].tobytes() == b"xxxx"


@pytest.mark.parametrize("text", ['"<M8[s/0]"', '["<f4",[2]]', '"<f3"'])
def test_a_dtype_that_numpy_cannot_build_does_not_stop_a_restore(text):
    data = forged.container([forged.frame_entry(bytes(16))], tensors=[["w", [text], [2], 0, None, None]])
    assert forged.restore(data) == bytes(16)
    with pytest.raises(hans.UnsupportedFormatError, match="cannot build the stored dtype"):
        forged.load(data)


def test_verify_goes_through_a_whole_folder_and_counts_what_it_cannot_check(tmp_path, capsys):
    for name in "abc":
        hans.save_file({name: weights(5000)}, tmp_path / f"{name}.hans")
    (tmp_path / "config.json").write_text("{}")
    assert main(["verify", str(tmp_path)]) == 0
    assert "1 other file(s) have no checksum" in "".join(capsys.readouterr())
    for name in "ac":
        (tmp_path / f"{name}.hans").write_bytes(flipped((tmp_path / f"{name}.hans").read_bytes(), 8 * 3000))
    (tmp_path / "b.hans").write_bytes(bytes(100))
    assert main(["verify", "--json", str(tmp_path)]) == 3
    output, errors = capsys.readouterr()
    assert json.loads(output)["damaged_tensors"] == ["a", "c"]
    assert "b.hans is not a file compressed by hans" in errors
