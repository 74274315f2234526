"""The public models that the benchmarks use, as NumPy arrays."""

import json
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from hans.core.dtypes import from_label

Tensors = dict[str, np.ndarray]

TUNED, BASE = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M"
MODELS = [
    TUNED,
    "EleutherAI/pythia-70m",
    "timm/resnet50.a1_in1k",
    "sentence-transformers/all-MiniLM-L6-v2",
    "openai/whisper-tiny",
]


def weights_path(model: str) -> Path:
    """`model` is a Hub id, or the path of a safetensors file."""
    return Path(model) if Path(model).is_file() else Path(hf_hub_download(model, "model.safetensors"))


def load(model: str) -> Tensors:
    data = np.fromfile(weights_path(model), np.uint8)
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:start].tobytes())
    header.pop("__metadata__", None)
    return {
        name: data[start:][slice(*entry["data_offsets"])]
        .copy()
        .view(from_label(entry["dtype"]).numpy)
        .reshape(entry["shape"])
        for name, entry in header.items()
    }
