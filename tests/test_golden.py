"""Data that an earlier release stored must stay readable. If a test here fails, fix the reader."""

import functools
import io
import json
import math

import numpy as np
import pytest

import hans
from tests import reference
from tests.golden import catalog
from tests.golden.catalog import FOLDER, Expected, as_text, sha256

MANIFEST_SHA256 = "76a390fbd0ec3a843f8e586f1c64738c491f334045a06cc474a70cb0d12980db"
MANIFEST = catalog.manifest()


def each(section):
    return pytest.mark.parametrize("name", MANIFEST[section])


def digests_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): sha256(path.read_bytes()) for path in files}


def listed(entry):
    return entry["dtype"], entry["shape"], entry["sha256"]


def digested(dtype, shape, content, *_):
    return dtype, shape, sha256(content)


def base_path(entry):
    return entry["base"] and FOLDER / entry["base"]


def test_no_file_is_missing_altered_or_added():
    assert digests_in(FOLDER) == {**MANIFEST["files"], "manifest.json": MANIFEST_SHA256}


def test_library_reads_frames(simd):
    for golden in catalog.frames():
        if len(golden.expected.shape) > 32 and np.__version__.startswith("1."):  # no such arrays, but bytes
            out = bytearray(math.prod(golden.expected.shape) * golden.expected.dtype.itemsize)
            assert sha256(hans.decompress(golden.frame, out=out)) == golden.expected.sha256
            continue
        result = hans.decompress(golden.frame, base=golden.base)
        assert Expected.of(result) == golden.expected, golden.name
        assert isinstance(result, bytes) == golden.is_raw_bytes, golden.name


def test_library_reads_operator_buffers(simd):
    for golden in catalog.operator_buffers():
        result = hans.decode(golden.mantissa, golden.fixed, golden.var)
        assert Expected.of(result) == golden.expected, golden.name


@each("containers")
def test_library_restores_container(name, simd):
    entry, original = MANIFEST["containers"][name], io.BytesIO()
    hans.decompress_file(FOLDER / entry["path"], original, base=base_path(entry))
    assert sha256(original.getvalue()) == entry["sha256"]


@pytest.mark.parametrize("name", [name for name, entry in MANIFEST["containers"].items() if entry["tensors"]])
def test_library_reads_container_in_place(name, simd):
    entry = MANIFEST["containers"][name]
    with hans.safe_open(FOLDER / entry["path"], base=base_path(entry)) as file:
        assert (file.keys(), file.metadata()) == (sorted(entry["tensors"]), entry["metadata"])
        for key, tensor in entry["tensors"].items():
            assert Expected.of(file.get_tensor(key)) == Expected.listed(tensor), key
            if "declared" in tensor:
                assert [file.get_slice(key).get_dtype(), file.get_slice(key).get_shape()] == tensor[
                    "declared"
                ]


@pytest.mark.parametrize("name", [name for name, entry in MANIFEST["containers"].items() if entry["tensors"]])
def test_a_plain_model_keeps_the_names_that_deltas_know_it_by(name):
    entry, original = MANIFEST["containers"][name], io.BytesIO()
    hans.decompress_file(FOLDER / entry["path"], original, base=base_path(entry))
    tensors = hans.load_file(io.BytesIO(original.getvalue()))
    assert {key: sha256(x.tobytes()) for key, x in tensors.items()} == {
        key: listed["sha256"] for key, listed in entry["tensors"].items()
    }


@each("folders")
def test_library_restores_folder(name, simd, tmp_path):
    entry = MANIFEST["folders"][name]
    hans.decompress_file(FOLDER / entry["path"], tmp_path / "restored", base=base_path(entry))
    assert digests_in(tmp_path / "restored") == entry["files"]


@each("checkpoints")
@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_library_loads_checkpoint(name, simd):
    torch = pytest.importorskip("torch")  # wheels are tested without the extras
    import torch.distributed.checkpoint as dcp

    from hans.integrations.torch.checkpoint import CheckpointReader
    from tests.golden.torch_values import parts_of, tagged

    entry = MANIFEST["checkpoints"][name]
    state = dict.fromkeys(entry["values"])
    for key, tensor in entry["tensors"].items():
        state[key] = torch.full(tensor["shape"], -1, dtype=getattr(torch, tensor["dtype"]))
    dcp.load(state, storage_reader=CheckpointReader(FOLDER / entry["path"]))
    for key, tensor in entry["tensors"].items():
        assert digested(*parts_of(state[key])) == listed(tensor), key
    assert {key: as_text(tagged(state[key])) for key in entry["values"]} == entry["values"]


def test_zarr_opens_its_array(simd):
    zarr, entry = pytest.importorskip("zarr", "3.1"), MANIFEST["array chunks"]["zarr"]
    assert Expected.of(zarr.open_array(FOLDER / entry["path"], mode="r")[:]) == Expected.listed(entry)


def test_numcodecs_decodes_its_chunk(simd):
    numcodecs = pytest.importorskip("numcodecs")
    entry = MANIFEST["array chunks"]["numcodecs"]
    codec = numcodecs.get_codec(json.loads((FOLDER / entry["configuration"]).read_bytes()))
    assert Expected.of(codec.decode((FOLDER / entry["chunk"]).read_bytes())) == Expected.listed(entry)


def check_frame(name, entry):
    golden = catalog.frame(name, entry)
    frame = reference.read_frame(golden.frame, None if golden.base is None else golden.base.tobytes())
    assert digested(*frame) == listed(entry)
    assert frame.flags & 1 == golden.is_raw_bytes


def check_operator_buffers(name, entry):
    golden = catalog.buffers(name, entry)
    assert digested(*reference.read_operator_buffers(golden.mantissa, golden.fixed, golden.var)) == listed(
        entry
    )


def check_container(_, entry):
    base = entry["base"] and reference.read_base_model(base_path(entry))
    container = reference.read_container((FOLDER / entry["path"]).read_bytes(), base)
    assert (sha256(container.original), container.index["metadata"]) == (entry["sha256"], entry["metadata"])
    if entry["tensors"] is None:
        assert container.index["problem"]
    else:
        found = {key: (digested(*tensor), tensor.declared) for key, tensor in container.tensors.items()}
        assert found == {
            key: (listed(tensor), tensor.get("declared")) for key, tensor in entry["tensors"].items()
        }


def check_folder(_, entry):
    base = entry["base"] and reference.read_base_model(base_path(entry))
    files = reference.read_folder(FOLDER / entry["path"], base)
    assert {path: sha256(data) for path, data in files.items()} == entry["files"]


def check_checkpoint(_, entry):
    items = reference.read_checkpoint(FOLDER / entry["path"]).items
    assert items.keys() == entry["tensors"].keys() | entry["values"].keys()
    for key, tensor in entry["tensors"].items():
        assert digested(*items[key]) == listed(tensor), key
    assert {key: as_text(items[key]) for key in entry["values"]} == entry["values"]


def check_array_chunk(_, entry):
    assert digested(*reference.read_frame((FOLDER / entry["chunk"]).read_bytes())) == listed(entry)


REFERENCE_CHECKS = {
    "frames": check_frame,
    "operator buffers": check_operator_buffers,
    "containers": check_container,
    "folders": check_folder,
    "checkpoints": check_checkpoint,
    "array chunks": check_array_chunk,
}
ENTRIES = [(section, name) for section in MANIFEST if section != "files" for name in MANIFEST[section]]


@functools.cache
def check_with_reference(section, name):
    """Returns the features that the decoder met."""
    with reference.features_met() as met:
        REFERENCE_CHECKS[section](name, MANIFEST[section][name])
    return met


@pytest.mark.parametrize(("section", "name"), ENTRIES)
def test_reference_decoder_reads(section, name):
    assert check_with_reference(section, name) <= reference.FEATURES


def test_every_feature_has_a_golden_file():
    assert set().union(*(check_with_reference(*entry) for entry in ENTRIES)) == reference.FEATURES
