"""Compressed files and folders."""

import io
import tempfile
import warnings
from pathlib import Path

import gguf
import numpy as np
import safetensors.torch
import torch

import hans
from tests.codec.samples import bell
from tests.golden.catalog import sha256
from tests.golden.makers.entries import array_entry, content_entry, save
from tests.golden.torch_values import parts_of
from tests.helpers import noise


def write_files(folder):
    section = {}

    def add(name, original, tensors, base=None, metadata=None):
        """`tensors` is None if they cannot all be found."""
        container = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".* it is truncated")
            hans.compress_file(io.BytesIO(original), container, base=base and folder / base)
        path = save(folder, f"containers/{name}.hans", container.getvalue())
        section[name] = {
            "path": path,
            "base": base,
            "sha256": sha256(original),
            "metadata": metadata,
            "tensors": tensors,
        }
        return path

    model, metadata = _model(), {"format": "pt", "note": "naïve"}
    original = safetensors.torch.save(model, metadata)
    tensors = _entries(model)
    tensors["nibbles"]["declared"] = ["F4", [2, 8]]
    base = add("model.safetensors", original, tensors, metadata=metadata)
    add("truncated.safetensors", original[:2000], None, metadata=metadata)

    positions = model["positions"].clone()
    positions[::5000] += 3
    grown = torch.cat([model["embed"] + _weights(model["embed"].shape, 1) / 16, _weights((8, 32), 2)])
    tuned = {"positions": positions, "embed": grown}
    add("delta.safetensors", safetensors.torch.save(tuned), _entries(tuned), base)
    tied = {"embed": grown, "head": grown.clone()}
    add("tied-delta.safetensors", safetensors.torch.save(tied), _entries(tied), base)

    matrix = _weights((12, 16), 3)
    views = {"transposed": matrix.T, "sliced": matrix[2:6, 1::2], "expanded": torch.ones(1).expand(4)}
    for name, is_zip in [("zip.pt", True), ("legacy.pt", False)]:
        original = _saved(
            lambda file, z=is_zip: torch.save({"model": views}, file, _use_new_zipfile_serialization=z)
        )
        add(name, original, _entries({f"model.{key}": view for key, view in views.items()}))

    fortran, counts = np.asfortranarray(bell((12, 10)).astype(">f4")), np.arange(100, dtype=np.int32)
    add("fortran.npy", _saved(lambda file: np.save(file, fortran)), {"arr_0": array_entry(fortran)})
    add("arrays.npz", _saved(lambda file: np.savez(file, counts=counts)), {"counts": array_entry(counts)})
    add("quantised.gguf", *_gguf())
    add("unknown.txt", b"Not a model. " * 40, None)
    add("empty", b"", None)
    return section


def write_folders(folder):
    """Two files have a tensor of the same name, so a delta's base notes need their places."""
    section = {}
    for name, change, base in [("base", 0, None), ("delta", 1 / 16, "folders/base")]:
        files = {"config.json": b'{"layers": 1}\n'}
        for seed, part in enumerate(["decoder", "encoder"]):
            weight = _weights((16, 32), seed) + change * _weights((16, 32), 9)
            files[f"{part}/model.safetensors"] = safetensors.torch.save({"weight": weight})
        with tempfile.TemporaryDirectory() as source:
            for path, data in files.items():
                save(Path(source), path, data)
            (folder / "folders").mkdir(exist_ok=True)
            hans.compress_file(source, folder / "folders" / name, base=base and folder / base)
        digests = {path: sha256(data) for path, data in files.items()}
        section[name] = {"path": f"folders/{name}", "base": base, "files": digests}
    return section


def _weights(shape, seed):
    return torch.from_numpy(bell(shape, seed)).bfloat16()


def _model():
    return {
        "embed": _weights((24, 32), 0),
        "head": _weights((24, 32), 0),
        "positions": torch.arange(270_000),  # more than a record holds
        "step": torch.tensor(7),
        "nothing": torch.zeros(0, 3),
        "nibbles": torch.from_numpy(noise((2, 4))).view(torch.float4_e2m1fn_x2),
    }


def _entries(tensors):
    return {name: content_entry(*parts_of(tensor)) for name, tensor in tensors.items()}


def _saved(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def _gguf():
    norm, blocks = bell(96), noise((8, 34))
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.gguf")
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_tensor("norm", norm)
        writer.add_tensor("blocks", blocks, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        original = path.read_bytes()
    return original, {
        "norm": array_entry(norm),
        "blocks": {**array_entry(blocks), "declared": ["Q8_0", [8, 32]]},
    }
