"""Turns a Llama-style model from the Hub into a GGUF file, and has llama.cpp quantise that."""

import json
import subprocess
from pathlib import Path

import gguf
import numpy as np

import hans


def write_original(folder: Path, path: Path, layers: int | None = None, rows: int | None = None) -> None:
    """In BF16, with its tokenizer. `layers` and `rows` of the vocabulary cut a large model down."""
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())["model"]
    layers = layers or config["num_hidden_layers"]
    tokens = sorted(tokenizer["vocab"], key=tokenizer["vocab"].get)[:rows]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["merges"]]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_BF16)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.NORMAL] * len(tokens))
    writer.add_token_merges(merges[: len(merges) - (len(tokenizer["vocab"]) - len(tokens))])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    with hans.safe_open(folder / "model.safetensors", "np") as file:
        for key in file.keys():  # noqa: SIM118
            if name := names.get_name(key, try_suffixes=(".weight",)):
                tensor = file.get_tensor(key)[: len(tokens) if name == "token_embd.weight" else None]
                if tensor.ndim == 1:
                    writer.add_tensor(name, tensor.astype(np.float32))
                else:
                    writer.add_tensor(name, tensor.view(np.uint8), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantise(program: str, original: Path, path: Path, kind: str, *options: str) -> None:
    subprocess.run([program, *options, original, path, kind], check=True, capture_output=True)
