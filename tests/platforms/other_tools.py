"""Tries `hans run` and `hans.restored` with llama.cpp and ONNX Runtime. Run by hand:

micromamba create -y -p /tmp/llama -c conda-forge llama.cpp
pip install onnx onnxruntime
PATH=/tmp/llama/bin:$PATH python tests/platforms/other_tools.py
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np
import onnx
import onnxruntime

import hans

RANDOM = np.random.default_rng(0)
WIDTH = 64


def weights(*shape):
    return RANDOM.normal(0, 0.3, shape).astype(np.float32)


def write_llama(path):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(64)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), *(f"▁w{n}" for n in range(999))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([2, 3, 3] + [6] * 256 + [1] * 999)
    for name in ("token_embd", "output"):
        writer.add_tensor(f"{name}.weight", weights(len(tokens), WIDTH))
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        writer.add_tensor(f"{name}.weight", weights(WIDTH))
    for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
        writer.add_tensor(f"blk.0.{name}.weight", weights(WIDTH, WIDTH))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def try_llama(root):
    (folder := root / "llama").mkdir()
    write_llama(folder / "model.gguf")
    hans.compress_file(folder, root / "llama.hans")

    def generate(*launcher, model):
        words = [*launcher, "llama-simple", "-m", f"{model}/model.gguf", "-n", "12", "hello"]
        return subprocess.run(words, check=True, capture_output=True).stdout

    expected = generate(model=folder)
    assert b" w" in expected
    assert generate(sys.executable, "-m", "hans", "run", root / "llama.hans", "--", model="{}") == expected
    print("llama.cpp generates the same text")


def try_onnx(root, is_external):
    (folder := root / f"onnx-{is_external}").mkdir()
    x, y = (onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, WIDTH]) for name in "xy")
    matrix = onnx.numpy_helper.from_array(weights(WIDTH, WIDTH), "w")
    graph = onnx.helper.make_graph([onnx.helper.make_node("MatMul", "xw", "y")], "g", [x], [y], [matrix])
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx", save_as_external_data=is_external, location="model.onnx_data")
    hans.compress_file(folder, f"{folder}.hans")
    inputs = {"x": weights(1, WIDTH)}

    def infer(path):
        return onnxruntime.InferenceSession(path / "model.onnx").run(None, inputs)[0]

    for parent in ("/dev/shm", None):
        with hans.restored(f"{folder}.hans", dir=parent) as path:
            assert (infer(path) == infer(folder)).all()
        print(f"ONNX Runtime gives the same result: external data {is_external}, dir={parent}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as room:
        try_llama(Path(room))
        try_onnx(Path(room), is_external=False)
        try_onnx(Path(room), is_external=True)
