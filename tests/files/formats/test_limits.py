"""Files past a limit are refused by name, and no mere claim is allocated."""

import io
import json
import pickle
import pickletools
import struct
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hans
from hans.codec import checksum
from hans.files import saving
from hans.files.container import base, in_place, index, records
from hans.files.container._runs import record_header
from hans.files.formats._meters import JsonMeter, PickleMeter
from tests.files import forged, hostile
from tests.files.forged import load, restore
from tests.files.helpers import Pipe, contents_of, packed
from tests.helpers import allocating_at_most, noise, run_python


@pytest.mark.parametrize("case", hostile.MODELS_PAST_A_LIMIT)
def test_model_past_a_limit_is_named_and_still_round_trips(case):
    make, words = hostile.MODELS_PAST_A_LIMIT[case]
    data = make()
    with allocating_at_most(16 << 20), pytest.raises(hans.UnsupportedFormatError, match=f"limit: .*{words}"):
        load(data)
    with pytest.raises(hans.UnsupportedFormatError, match=words):
        load(packed(data, level="fast"))


@pytest.mark.parametrize("read", [restore, load])
@pytest.mark.parametrize("case", hostile.CONTAINERS_PAST_A_LIMIT)
def test_container_past_a_limit_is_named(case, read):
    make, words = hostile.CONTAINERS_PAST_A_LIMIT[case]
    data = make()
    with allocating_at_most(4 << 20), pytest.raises(hans.UnsupportedFormatError, match=f"limit: .*{words}"):
        read(data)


def test_what_is_at_a_limit_is_read():
    deep = np.dtype("f4")
    for _ in range(32):
        deep = np.dtype([("a", deep)])
    arrays = [np.ones(100, deep), np.ones((1,) * (64 if np.__version__ >= "2" else 32))]
    for array in arrays:
        np.save(file := io.BytesIO(), array)
        for restored in (load(packed(file.getvalue()))["arr_0"], hans.decompress(hans.compress(array))):
            assert (restored.dtype, restored.shape) == (array.dtype, array.shape)
    assert len(load(packed(hostile.pickled(hostile.torch_tensor() + b"\x85" * 200)))) == 1
    with pytest.raises(hans.ParameterError, match="nested more than 32 deep"):
        hans.compress(np.ones(1, [("a", deep)]))


def test_nothing_is_written_that_could_not_be_read(monkeypatch):
    tensors = {str(i): np.ones(1) for i in range(20)}
    monkeypatch.setattr(index, "MAX_INDEX", 400)
    with pytest.warns(UserWarning, match="list of its tensors takes more than 400 bytes"):
        hans.save_file(tensors, file := io.BytesIO())
    assert len(load(restore(file.getvalue()))) == 20
    monkeypatch.setattr(saving, "MAX_TENSORS", 19)
    with pytest.raises(hans.ParameterError, match="may hold 19 tensors"):
        hans.save_file(tensors, io.BytesIO())


def index_record_claiming(size):
    return records.preamble(0) + record_header(records.Kind.INDEX, b"", size, 0, 0, checksum(b""))


@pytest.mark.parametrize(
    "data",
    [
        index_record_claiming(1 << 28),
        forged.container(index=hostile.zstd_claim(1 << 28)),
        forged.container(
            [forged.frame_entry(b"1")], sizes=[2**45], tensors=[["w", "int8", [2**45], 0, None, None]]
        ),
    ],
    ids=["record", "zstd", "sizes"],
)
def test_claims_of_a_container_allocate_nothing(data):
    for read in (load, restore, lambda data: hans.decompress_file(Pipe(data), Pipe())):
        with allocating_at_most(1 << 20), pytest.raises(hans.CorruptDataError):
            read(data)


@pytest.mark.parametrize(
    "data",
    [
        struct.pack("<Q", 99_000_000) + b'{"w"',
        hostile.gguf_array(0, 99_000_000),
        hostile.gguf(1, 0, struct.pack("<Q", 99_000_000)),
        b"L119547037146038801333356L\n.B" + struct.pack("<I", 99_000_000),
    ],
    ids=["safetensors", "GGUF array", "GGUF name", "pickle"],
)
def test_claims_of_a_model_allocate_nothing(data):
    for source in (io.BytesIO, Pipe):
        with allocating_at_most(1 << 20), pytest.warns(UserWarning, match="truncated"):
            hans.compress_file(source(data), Pipe())


def test_max_output_size_caps_what_is_truly_huge():
    long_index = hostile.with_index((b" ", 20 << 20))
    broadcast = hostile.pickled(
        hostile.torch_tensor(b"K\x00\x85").replace(b"K\x00K\x00\x85", b"K\x00J\xff\xff\xff\x7f\x85")
    )
    for read, data in [
        (load, long_index),
        (restore, long_index),
        (load, broadcast),
        (load, packed(broadcast)),
    ]:
        with allocating_at_most(1 << 20), pytest.raises(hans.ParameterError, match="max_output_size=1000"):
            read(data, max_output_size=1000)


def test_max_output_size_counts_a_whole_folder(tmp_path):
    (tmp_path / "model").mkdir()
    for name in ("a.bin", "b.bin", "config.json"):
        (tmp_path / "model" / name).write_bytes(bytes(1000))
    hans.compress_file(tmp_path / "model", tmp_path / "packed")
    for limit in (1999, 2999):
        with pytest.raises(
            hans.ParameterError, match=f"{limit + 1} bytes, more than max_output_size={limit}"
        ):
            hans.decompress_file(tmp_path / "packed", tmp_path / str(limit), max_output_size=limit)


def test_what_would_crash_or_hang_a_parser_is_plain_bytes(tmp_path):
    """In a process of its own: NumPy divides by the zero, and Python hashes a tuple with no depth check."""
    legacy = b"L119547037146038801333356L\n.N.N.N.]"
    cases = [
        hostile.npy("'<M8[s/0]'"),
        hostile.npy("[('a', '<m8[s/0]')]"),
        hostile.npy("('<f4', (2,))", "(3,)") + bytes(24),
        hostile.npy("'<f4'", (2**62, 0, 2**62)),
        legacy + b")" + b"\x85" * 300_000 + b"a.",
        legacy + b")" + b"2\x86" * 100 + b"a.",
        hostile.pickled(hostile.torch_tensor(key=b")" + b"2\x86" * 100).replace(b"storage", b"another")),
        hostile.pickled(b"Np%d\n" % (2**61 - 1)),
    ]
    for number, data in enumerate(cases):
        (tmp_path / str(number)).write_bytes(data)
    code = """
        import pathlib, sys
        from hans.files import formats
        from hans.files.io import sources
        for path in pathlib.Path(sys.argv[1]).iterdir():
            print(formats.read_contents(sources.open_source(path)).format)
    """
    assert run_python(code, tmp_path).splitlines() == ["plain bytes"] * len(cases)


def test_members_and_names_cannot_be_shared():
    data = bytearray(hostile.zipped({"a.npy": hostile.npy("'<f4'"), "b.npy": hostile.npy("'<f4'")}))
    struct.pack_into("<I", data, data.rindex(b"PK\x01\x02") + 42, 0)
    assert "overlap" in contents_of(bytes(data)).problem
    with pytest.raises(hans.UnsupportedFormatError, match="the same name"):
        load(hostile.zipped({"a.npy": hostile.npy("'<f4'"), "a": hostile.npy("'<f4'")}))


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: (calls.append(1), function(*arguments))[1])
    return calls


def test_tiny_tensors_share_one_decoding_of_their_segment(monkeypatch):
    tensors = {f"{i:04}": noise(16, i) for i in range(1000)}
    hans.save_file(tensors, file := io.BytesIO())
    frames_opened = count_calls(monkeypatch, in_place.Records, "_open_frame")
    with hans.safe_open(io.BytesIO(file.getvalue())) as reader:
        assert all((reader.get_tensor(name) == x).all() for name, x in tensors.items())
    assert len(frames_opened) == 1


def test_each_file_of_a_base_is_parsed_and_resolved_once(tmp_path, monkeypatch):
    tensors, shards = {f"{i:03}": noise(300, i) for i in range(200)}, 40
    (tmp_path / "base").mkdir()
    for shard in range(shards):
        hans.save_file(dict(list(tensors.items())[shard::shards]), tmp_path / "base" / f"{shard}.hans")
    hans.decompress_file(tmp_path / "base", tmp_path / "new")
    parsed, resolved = (count_calls(monkeypatch, base, name) for name in ("open_model", "_entry"))
    hans.save_file(tensors, file := io.BytesIO(), base=tmp_path / "base")
    assert len(parsed) == shards
    assert len(file.getvalue()) < 0.5 * 200 * 300
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        hans.compress_file(tmp_path / "new", tmp_path / "delta", base=tmp_path / "base")
    assert len(resolved) == 2 * shards


VALUES = st.recursive(
    st.none() | st.integers() | st.text('"\\[{,é\n'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('"\\[,'), inner),
)


def lists_by_depth(value, depth=1):
    if isinstance(value, list | dict):
        yield depth, len(value) if isinstance(value, list) else None
        for item in value.values() if isinstance(value, dict) else value:
            yield from lists_by_depth(item, depth + 1)


def feed(meter, data, step):
    for start in range(0, len(data), step):
        meter.feed(data[start : start + step])
    return meter


@given(VALUES, st.integers(1, 9), st.integers(0, 5))
def test_meters_agree_with_the_parsers(value, step, protocol):
    meter, found = feed(JsonMeter(), json.dumps(value).encode(), step), list(lists_by_depth(value))
    assert meter.deepest == max((depth for depth, _ in found), default=0)
    assert meter.lists_at(2) == sum(depth == 2 and length is not None for depth, length in found)
    lengths = [length for depth, length in found if 2 <= depth < 8 and length and length > 1]
    assert meter.longest_list_from(2) == max(lengths, default=0)
    data = pickle.dumps([value, b"\n." * 200, bytearray(b"."), 1.5, print], protocol)
    meter = feed(PickleMeter(), data + b"NN.", step)
    assert (meter.has_ended, meter.opcodes) == (True, len(list(pickletools.genops(data))))
