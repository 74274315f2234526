"""A Llama-style language model, computed by hans's Operations alone, with a paged key/value cache."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hans import ops

BLOCK_SIZE = 16


class PagedLlama:
    """`config` is the model's config.json. Any matrix in `weights` may be a CompressedTensor."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Any], max_tokens: int, threads: int):
        if config["model_type"] != "llama" or config.get("rope_scaling") or config["hidden_act"] != "silu":
            raise ValueError("only plain Llama models are supported")
        self.weights, self.threads, self.length = weights, threads, 0
        heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
        size = config.get("head_dim") or config["hidden_size"] // heads
        dtype, blocks = weights["model.norm.weight"].dtype, -(-max_tokens // BLOCK_SIZE)
        self.caches = np.zeros((config["num_hidden_layers"], 2, blocks, BLOCK_SIZE, kv_heads, size), dtype)
        # Blocks are handed out from the end, so that the table is really followed.
        self.block_table = np.arange(blocks, dtype=np.int32)[None, ::-1].copy()
        self.slots = (self.block_table.T * BLOCK_SIZE + np.arange(BLOCK_SIZE, dtype=np.int32)).ravel()
        frequencies = float(config["rope_theta"]) ** (-np.arange(0, size, 2) / size)
        angles = np.outer(np.arange(max_tokens), np.tile(frequencies, 2))
        self.cos, self.sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

        rms, elewise, attention = ops.RmsNormParam, ops.ElewiseParam, ops.SelfAttentionParam
        shared = {"head_num": heads, "kv_head_num": kv_heads, "qk_scale": size**-0.5}
        params = {
            "embed": ops.GatherParam(),
            "norm": rms(
                layer_type=rms.RmsNormType.RMS_NORM_NORM,
                norm_param=rms.NormParam(epsilon=config["rms_norm_eps"]),
            ),
            "add_and_norm": rms(
                layer_type=rms.RmsNormType.RMS_NORM_PRENORM,
                pre_norm_param=rms.PreNormParam(epsilon=config["rms_norm_eps"]),
            ),
            "linear": ops.LinearParam(has_bias=False),
            "logits": ops.LinearParam(has_bias=False, out_data_type=ops.AclDataType.ACL_FLOAT),
            "rope": ops.RopeParam(rotary_coeff=2, head_size=size),
            "cache": ops.ReshapeAndCacheParam(),
            "attend_prompt": attention(
                calc_type=attention.CalcType.PA_ENCODER,
                mask_type=attention.MaskType.MASK_TYPE_CAUSAL_MASK,
                **shared,
            ),
            "attend_cache": ops.PagedAttentionParam(**shared),
            "silu": ops.ActivationParam(activation_type=ops.ActivationType.ACTIVATION_SWISH),
            "multiply": elewise(elewise_type=elewise.ElewiseType.ELEWISE_MUL),
        }
        self.operations = {name: ops.Operation(param) for name, param in params.items()}

    def start(self, prompt: Sequence[int]) -> np.ndarray:
        """Begin a new text, and return the logits of its next token."""
        self.length = 0
        return self._advance(prompt)

    def step(self, token: int) -> np.ndarray:
        return self._advance([token])

    def _run(self, name: str, *inputs: Any) -> list[np.ndarray]:
        return self.operations[name].forward(inputs, threads=self.threads)

    def _linear(self, x: np.ndarray, name: str) -> np.ndarray:
        return self._run("linear", x, self.weights[f"{name}_proj.weight"])[0]

    def _advance(self, tokens: Sequence[int]) -> np.ndarray:
        weights, layers, table = self.weights, len(self.caches), self.weights["model.embed_tokens.weight"]
        (residual,) = self._run("embed", table, tokens)
        (x,) = self._run("norm", residual, weights["model.layers.0.input_layernorm.weight"])
        for layer in range(layers):
            name = f"model.layers.{layer}"
            x = self._attend(x, f"{name}.self_attn", *self.caches[layer])
            x, residual = self._run(
                "add_and_norm", x, residual, weights[f"{name}.post_attention_layernorm.weight"]
            )
            (gate,) = self._run("silu", self._linear(x, f"{name}.mlp.gate"))
            (x,) = self._run("multiply", gate, self._linear(x, f"{name}.mlp.up"))
            norm = f"model.layers.{layer + 1}.input_layernorm" if layer + 1 < layers else "model.norm"
            x = self._linear(x, f"{name}.mlp.down")
            x, residual = self._run("add_and_norm", x, residual, weights[f"{norm}.weight"])
        self.length += len(tokens)
        return self._run("logits", x[-1:], weights.get("lm_head.weight", table))[0][0]

    def _attend(self, x: np.ndarray, name: str, keys: np.ndarray, values: np.ndarray) -> np.ndarray:
        new = slice(self.length, self.length + len(x))
        q, k, v = (self._linear(x, f"{name}.{part}") for part in "qkv")
        q, k = self._run("rope", q, k, self.cos[new], self.sin[new], [len(x)])
        self._run("cache", k, v, keys, values, self.slots[new])
        if self.length:
            (y,) = self._run("attend_cache", q, keys, values, self.block_table, [new.stop])
        else:
            (y,) = self._run("attend_prompt", q, k, v, [len(x)])
        return self._linear(y, f"{name}.o")
