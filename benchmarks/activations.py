"""Real activations and real AdamW moments, made by running a small language model on English text."""

from pydoc_data.topics import topics

import ml_dtypes
import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.models import TUNED

TOKENS = 512
LAYERS = (3, 15, 27)
STEPS = 4


def _model_and_tokens() -> tuple[torch.nn.Module, torch.Tensor]:
    """The text is Python's own reference manual, which every installation has."""
    text = " ".join(topics["objects"].split() + topics["execmodel"].split() + topics["exceptions"].split())
    tokens = AutoTokenizer.from_pretrained(TUNED)(text, return_tensors="pt").input_ids
    return AutoModelForCausalLM.from_pretrained(TUNED, dtype=torch.float32), tokens


def activations() -> dict[str, list[np.ndarray]]:
    """Computed in float32 and rounded to bfloat16."""
    model, tokens = _model_and_tokens()
    found: dict[str, list[np.ndarray]] = {"attention keys": [], "MLP up": [], "residual": []}

    def keep(name: str, module: torch.nn.Module) -> None:
        def hook(_module: object, _inputs: object, output: torch.Tensor) -> None:
            found[name].append(output.numpy().astype(ml_dtypes.bfloat16))

        module.register_forward_hook(hook)

    for layer in (model.model.layers[index] for index in LAYERS):
        keep("attention keys", layer.self_attn.k_proj)
        keep("MLP up", layer.mlp.up_proj)
        keep("residual", layer)
    with torch.no_grad():
        cache = model(tokens[:, :TOKENS], use_cache=True).past_key_values
    found["cached keys, after RoPE"] = [
        cache.layers[i].keys.numpy().astype(ml_dtypes.bfloat16) for i in LAYERS
    ]
    return found


def adamw_moments() -> list[np.ndarray]:
    """Both moments, in float32, of three layers trained for a few steps."""
    model, tokens = _model_and_tokens()
    model.requires_grad_(False)
    trained = [p.requires_grad_() for index in LAYERS for p in model.model.layers[index].parameters()]
    optimizer = torch.optim.AdamW(trained, lr=1e-4)
    for batch in tokens.split(128, dim=1)[:STEPS]:
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return [state[key].numpy() for state in optimizer.state.values() for key in ("exp_avg", "exp_avg_sq")]
