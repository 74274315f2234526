"""Real weights, where a model is at hand."""

import os

import pytest

import hans

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NAMES = ["model.layers.3.self_attn.k_proj.weight", "model.layers.27.self_attn.q_proj.weight"]


def real_weights():
    """`make gpu-check` must need no network, so there the model is used only if it is cached."""
    hub = pytest.importorskip("huggingface_hub")
    try:
        path = hub.hf_hub_download(MODEL, "model.safetensors", local_files_only="HANS_TEST_GPU" in os.environ)
    except OSError as error:
        pytest.skip(f"{MODEL} is not at hand: {error}")
    with hans.safe_open(path) as file:
        return [file.get_tensor(name) for name in NAMES]
