"""A language model on hans's Operations, from plain and compressed weights, beside transformers."""

import json
import multiprocessing
import pickle
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.memory import MIB, status_mib
from benchmarks.models import load
from benchmarks.paged_llama import PagedLlama
from hans.codec.compressed_tensor import CompressedTensor

QUESTION = "Explain, step by step, how a lossless compressor can make a file smaller."
NEW_TOKENS, PROMPT_TOKENS, TIMED_STEPS, ROUNDS = 32, 128, 16, 3


class Reference:
    """transformers, behind PagedLlama's interface."""

    def __init__(self, model: str, dtype: str) -> None:
        from transformers import AutoModelForCausalLM

        self.model = AutoModelForCausalLM.from_pretrained(model, dtype=dtype).eval()
        self.cache: Any = None

    def start(self, prompt: Sequence[int]) -> np.ndarray:
        self.cache = None
        return self._advance(prompt)

    def step(self, token: int) -> np.ndarray:
        return self._advance([token])

    def _advance(self, tokens: Sequence[int]) -> np.ndarray:
        import torch

        with torch.inference_mode():
            output = self.model(torch.tensor([tokens]), cache=self.cache, logits_to_keep=1)
        self.cache = output.cache
        return output.logits[0, -1].float().numpy()


def greedy_logits(model: PagedLlama | Reference, prompt: Sequence[int]) -> np.ndarray:
    logits = [model.start(prompt)]
    while len(logits) < NEW_TOKENS:
        logits.append(model.step(int(logits[-1].argmax())))
    return np.stack(logits)


def compress_matrices(weights: dict[str, np.ndarray], level: str) -> dict[str, Any]:
    return {
        name: CompressedTensor(array, level=level) if array.ndim == 2 else array
        for name, array in weights.items()
    }


def _growth_mib(config: dict[str, Any], path: Path, threads: int) -> tuple[float, float]:
    """Run in a fresh process: its growth once the weights are loaded, and once it has generated."""
    before = status_mib("VmRSS")
    with path.open("rb") as file:
        weights = pickle.load(file)
    loaded = status_mib("VmRSS") - before
    greedy_logits(PagedLlama(config, weights, 2 * NEW_TOKENS, threads), [1])
    return loaded, status_mib("VmRSS") - before


def seconds(call: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def report(model: str, threads: int) -> None:
    from transformers import AutoTokenizer

    config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    tokenizer, plain = AutoTokenizer.from_pretrained(model), load(model)
    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=True)["input_ids"]
    compressed = compress_matrices(plain, "fastest")

    def ours(weights: dict[str, Any]) -> PagedLlama:
        return PagedLlama(config, weights, PROMPT_TOKENS + NEW_TOKENS, threads)

    wide = greedy_logits(ours({name: array.astype(np.float32) for name, array in plain.items()}), prompt)
    expected = greedy_logits(Reference(model, "float32"), prompt)
    if (wide.argmax(1) != expected.argmax(1)).any():
        raise AssertionError("in float32, the greedy output differs from transformers'")
    if (
        greedy_logits(ours(plain), prompt).tobytes()
        != greedy_logits(ours(compress_matrices(plain, "fast")), prompt).tobytes()
    ):
        raise AssertionError("plain and compressed weights give different logits")
    print(f"\n## {model}\n")
    print(
        f"- In float32, all {NEW_TOKENS} greedy tokens match transformers, with logits within "
        f"{np.abs(wide - expected).max():.1e}: {tokenizer.decode(wide.argmax(1))!r}\n"
        "- In BF16, plain weights and those at level fast give identical logits."
    )
    report_memory(config, compressed, threads)
    models = {
        "transformers": Reference(model, "bfloat16"),
        "hans, plain": ours(plain),
        "hans, compressed": ours(compressed),
    }
    report_speed(models, (prompt * PROMPT_TOKENS)[:PROMPT_TOKENS])


def report_memory(config: dict[str, Any], weights: dict[str, Any], threads: int) -> None:
    total = sum(tensor.nbytes for tensor in weights.values()) / MIB
    held = sum(getattr(tensor, "compressed_nbytes", tensor.nbytes) for tensor in weights.values()) / MIB
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(1) as fresh:
        path = Path(folder, "weights.pickle")
        with path.open("wb") as file:
            pickle.dump(weights, file)
        loaded, used = fresh.apply(_growth_mib, (config, path, threads))
    print("\n| memory | MiB | of the plain weights | goal |\n|---|---|---|---|")
    for name, size, goal in [
        ("compressed weights", held, "68%"),
        ("a fresh process's growth, once loaded", loaded, "68%"),
        ("the same after generating, with cache and scratch", used, ""),
    ]:
        print(f"| {name} | {size:.1f} | {size / total:.1%} | {goal} |")


def report_speed(models: dict[str, PagedLlama | Reference], prompt: Sequence[int]) -> None:
    """The best of interleaved rounds. The first model is the baseline."""
    prompts, steps = {name: [] for name in models}, {name: [] for name in models}
    for _ in range(ROUNDS):
        for name, model in models.items():
            prompts[name].append(seconds(model.start, prompt))
            steps[name].append(
                sum(seconds(model.step, token) for token in prompt[:TIMED_STEPS]) / TIMED_STEPS
            )
    baseline = next(iter(models))
    print(f"\n| BF16 | tokens/s | ratio (goal 0.75x) | {len(prompt)}-token prompt, ms | ratio (goal 2x) |")
    print("|---|---|---|---|---|")
    for name in models:
        step, whole = min(steps[name]), min(prompts[name])
        print(
            f"| {name} | {1 / step:.1f} | {min(steps[baseline]) / step:.2f}x | {whole * 1e3:.0f} "
            f"| {min(prompts[baseline]) / whole:.2f}x |"
        )
