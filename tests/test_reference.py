"""docs/format.md is true of today's library: a decoder that follows it reads and refuses the same data."""

import ast
import io
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp

import hans
from hans.integrations.torch.checkpoint import CheckpointWriter
from tests import reference
from tests.codec.samples import bell, samples, with_outliers
from tests.files.helpers import packed, tensor
from tests.golden import assembly, catalog
from tests.golden.catalog import as_text
from tests.golden.dtypes import BY_TEXT, spelling_of
from tests.golden.torch_values import parts_of, tagged
from tests.helpers import BF16, LEVELS, noise
from tests.reference.conventions import crc

# The encoder chooses more lanes, and contexts, only for more values.
LARGE_SAMPLES = ["bfloat16", "float16", "float16 fine-tuned", "float32 scaled", "biased columns", "positions"]


def assert_decodes(x, base=None, **options):
    blob = hans.compress(x, base=base, **options)
    frame = reference.read_frame(blob, None if base is None else base.tobytes())
    assert frame[:3] == (spelling_of(x.dtype), list(x.shape), x.tobytes())


def test_the_decoder_shares_no_code_with_the_library():
    imported = set()
    for path in Path(reference.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                imported.add(node.module)
    assert imported - sys.stdlib_module_names == {"google_crc32c", "zstandard"}


def test_frames_of_every_mode():
    with reference.features_met() as met:
        for level in LEVELS:
            for shape in [(23, 42), (100, 96)]:
                for _, x, base in samples(*shape):
                    assert_decodes(x, base, level=level)
            for name, x, base in samples():
                if name in LARGE_SAMPLES:
                    assert_decodes(x, base, level=level)
    assert {feature for feature in reference.FEATURES if feature[0] in ("model", "stream", "fills")} <= met


@pytest.mark.parametrize("dtype", BY_TEXT.values(), ids=str)
def test_frames_of_described_dtypes(dtype):
    assert_decodes(np.zeros((2, 3), dtype))


@pytest.mark.parametrize("capacity", [None, 512, 20_000, 200_000])
@pytest.mark.parametrize("reshuff", [False, True])
@pytest.mark.parametrize(("dtype", "n"), [(BF16, 32768), (np.float16, 32832), (np.float32, 131_136)])
def test_operator_buffers(dtype, n, reshuff, capacity):
    x = with_outliers(bell(n)).astype(dtype)
    fixed = None if capacity is None else np.zeros(capacity, np.uint8)
    _, *buffers = hans.encode(x, reshuff=reshuff, out=(None, None, fixed, None))
    decoded = reference.read_operator_buffers(*(buffer.tobytes() for buffer in buffers))
    assert decoded == (x.dtype.name, [n], x.tobytes())


@pytest.mark.parametrize("level", LEVELS)
def test_container_with_copies_and_a_base(level, tmp_path):
    earlier = {"embed": tensor(40, 64)}
    hans.save_file(earlier, tmp_path / "base.hans")
    embed = torch.cat([earlier["embed"] + tensor(40, 64, seed=1) / 16, tensor(8, 64, seed=2)])
    tensors = {"embed": embed, "head": embed.clone(), "noise": torch.from_numpy(noise(2**21 + 1000))}
    original = safetensors.torch.save(tensors, {"step": "2"})
    data = packed(original, level=level, base=tmp_path / "base.hans")
    with reference.features_met() as met:
        container = reference.read_container(data, reference.read_base_model(tmp_path / "base.hans"))
    assert (container.original, container.index["metadata"]) == (original, {"step": "2"})
    assert {name: x[:3] for name, x in container.tensors.items()} == {
        name: parts_of(x) for name, x in tensors.items()
    }
    assert {("record kind", 2), ("model", "delta")} <= met


def test_container_of_views():
    matrix, file = tensor(30, 20), io.BytesIO()
    views = {"transposed": matrix.T, "sliced": matrix[3:9, ::3]}
    torch.save(views, file)
    container = reference.read_container(packed(file.getvalue()))
    assert container.original == file.getvalue()
    assert {name: x[:3] for name, x in container.tensors.items()} == {
        name: parts_of(x) for name, x in views.items()
    }


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_checkpoint_with_a_base(tmp_path):
    weight, other = tensor(30, 20), (1.5, b"bytes", {"key": [None]}, torch.float16)
    dcp.save({"weight": weight}, storage_writer=CheckpointWriter(tmp_path / "first"))
    weight += tensor(30, 20, seed=1) / 16
    writer = CheckpointWriter(tmp_path / "second", base=tmp_path / "first")
    dcp.save({"weight": weight, "other": other}, storage_writer=writer)
    checkpoint = reference.read_checkpoint(tmp_path / "second")
    assert (checkpoint.index["depth"], checkpoint.items["weight"]) == (1, parts_of(weight))
    assert as_text(checkpoint.items["other"]) == as_text(tagged(other))


def test_the_decoder_notices_damage_to_any_byte():
    blob = (catalog.FOLDER / "frames/bfloat16-24x40-fast.frame").read_bytes()
    for position in range(len(blob)):
        damaged = bytearray(blob)
        damaged[position] ^= 1 << position % 8
        with pytest.raises((reference.Invalid, reference.Unknown)):
            reference.read_frame(damaged)


ZEROS = np.zeros(32768, BF16)
CONSTANT = assembly.constant_stream(0)


def frame_of(*segment):
    return assembly.frame(ZEROS, [bytes(segment) + CONSTANT], base=ZEROS)


def described(magic, flags=0, code=10, version=1):
    return assembly.description(magic, flags, code, ZEROS.shape, version) + bytes(64)


def container_of(version=1, flags=0, kind=3):
    fields = struct.pack("<BHIII", kind, 0, 0, 0, 0)
    preamble = assembly.sealed(b"\x89HNS" + bytes([version, flags]))
    return preamble + fields + struct.pack("<I", crc(fields + bytes(8)))


def unknown_descriptions(magic):
    return [
        (described(magic, version=2), "version 2", "version 2"),
        (described(magic, flags=0x80), "flags 0x80", "flags 128"),
        (described(magic, code=32), "dtype code 32", "dtype code 32"),
    ]


UNKNOWN_STREAM_HEADERS = [5, 6, 7, 0x08, 0x09, 0x0C, 0x20, 0x22, 0x1B, 0x23]
UNKNOWN_FRAMES = [
    *unknown_descriptions(b"\x89HNT"),
    *((frame_of(b, 0), f"model {b:#04x}", f"model byte {b}") for b in (5, 6, 7, 0x08, 0x09, 0xC2, 0x4C)),
    *(
        (frame_of(model, b), f"options {b:#04x}", f"options byte {b}")
        for model, b in [(2, 0x20), (2, 0x80), (3, 0x04), (0x0C, 0x04)]
    ),
    *((frame_of(2, 0, b), f"stream mode {b:#04x}", f"stream header {b}") for b in UNKNOWN_STREAM_HEADERS),
    *(
        (frame_of(3, 0, 8, 1, b, 0, 0, 0, 0), f"grid flags {b:#04x}", f"grid flags {b}")
        for b in (0x20, 0x40, 0x80)
    ),
]
UNKNOWN_BUFFERS = [
    *(((b"", fixed, b""), *names) for fixed, *names in unknown_descriptions(b"\x89HNO")),
    *(
        (
            assembly.operator_buffers(ZEROS, [bytes([b])], 0, 512),
            f"stream mode {b:#04x}",
            f"stream header {b}",
        )
        for b in UNKNOWN_STREAM_HEADERS
    ),
]
UNKNOWN_CONTAINERS = [
    (container_of(version=2), "version 2", "version 2"),
    (container_of(flags=0x80), "flags 0x80", "flags 128"),
    (container_of(kind=9), "kind 9", "record kind 9"),
]


def each_unknown(cases):
    return pytest.mark.parametrize(("data", "name", "reference_name"), cases, ids=[case[1] for case in cases])


@each_unknown(UNKNOWN_FRAMES)
def test_unknown_frames_are_refused_by_name(data, name, reference_name):
    with pytest.raises(hans.UnsupportedFormatError, match=name):
        hans.decompress(data, base=ZEROS)
    with pytest.raises(reference.Unknown, match=reference_name):
        reference.read_frame(data, ZEROS.tobytes())


@each_unknown(UNKNOWN_BUFFERS)
def test_unknown_operator_buffers_are_refused_by_name(data, name, reference_name):
    with pytest.raises(hans.UnsupportedFormatError, match=name):
        hans.decode(*data)
    with pytest.raises(reference.Unknown, match=reference_name):
        reference.read_operator_buffers(*data)


@each_unknown(UNKNOWN_CONTAINERS)
def test_unknown_containers_are_refused_by_name(data, name, reference_name):
    with pytest.raises(hans.UnsupportedFormatError, match=name):
        hans.decompress_file(io.BytesIO(data), io.BytesIO())
    with pytest.raises(reference.Unknown, match=reference_name):
        reference.read_container(data)
