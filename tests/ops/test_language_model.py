"""The benchmark's model, shrunk, with random weights."""

import numpy as np

from benchmarks.paged_llama import PagedLlama
from hans.codec.compressed_tensor import CompressedTensor
from tests.helpers import BF16, assert_same, weights

CONFIG = {
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": 48,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
}
LAYER = {
    "input_layernorm": (48,),
    "post_attention_layernorm": (48,),
    "self_attn.q_proj": (48, 48),
    "self_attn.k_proj": (16, 48),
    "self_attn.v_proj": (16, 48),
    "self_attn.o_proj": (48, 48),
    "mlp.gate_proj": (80, 48),
    "mlp.up_proj": (80, 48),
    "mlp.down_proj": (48, 80),
}
TOKENS = [7 * i % 50 for i in range(20)]


def random_weights(dtype):
    shapes = {f"layers.{layer}.{name}": shape for layer in range(2) for name, shape in LAYER.items()}
    shapes |= {"embed_tokens": (50, 48), "norm": (48,)}
    return {
        f"model.{name}.weight": (weights(shape, np.float32, seed) * 10 + (len(shape) == 1)).astype(dtype)
        for seed, (name, shape) in enumerate(shapes.items())
    }


def last_logits(tensors, prompt_length, threads=1):
    model = PagedLlama(CONFIG, tensors, len(TOKENS), threads)
    logits = model.start(TOKENS[:prompt_length])
    for token in TOKENS[prompt_length:]:
        logits = model.step(token)
    return logits


def test_stepping_through_the_cache_matches_one_prompt():
    tensors = random_weights(np.float32)
    np.testing.assert_allclose(last_logits(tensors, 3), last_logits(tensors, len(TOKENS)), atol=1e-4)


def test_compressed_weights_give_identical_logits():
    plain = random_weights(BF16)
    compressed = {name: CompressedTensor(x) if x.ndim == 2 else x for name, x in plain.items()}
    assert_same(last_logits(compressed, 12, threads=3), last_logits(plain, 12))
