"""Language models from compressed weights, beside plain transformers: python -m benchmarks.weights"""

import argparse
import copy
import gc
import multiprocessing
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

import hans
from benchmarks.memory import MIB, peak_growth_mib, status_mib
from hans.integrations.torch import compress_weights
from hans.integrations.torch.weights import products
from hans.integrations.torch.weights.processor import kernel_for
from hans.integrations.transformers import from_pretrained

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"]
PROMPT = torch.arange(100, 612)[None]
SHORT_PROMPT = PROMPT[:, :8]
STEPS = 8
TOKEN_SECONDS, PROMPT_SECONDS = 12, 10  # for each comparison; a round that has begun is finished


def row(name: str, measured: str, goal: str) -> None:
    print(f"| {name} | {measured} | {goal} |", flush=True)


def generate(model: Any) -> None:
    model.generate(SHORT_PROMPT, max_new_tokens=STEPS, min_new_tokens=STEPS, do_sample=False)


def memory_mib(loader: Callable[[Path], Any], small: Path, folder: Path, threads: int) -> tuple[float, float]:
    """Run in a fresh process: its peak while loading, and its growth once it has generated."""
    prepare(threads)
    generate(loader(small))  # imports, and the pages of their code, are no weights
    gc.collect()
    compress_weights(torch.nn.Identity())  # returns that model's memory, and hans's scratch, to the system
    before = status_mib("VmRSS")
    peak, model = peak_growth_mib(lambda: loader(folder))
    generate(model)
    return peak, status_mib("VmRSS") - before


def load_and_compress(folder: Path) -> Any:
    return compress_weights(load(folder))


def load(folder: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)


def token_seconds(model: Any) -> float:
    """The median time between the tokens of a call of `generate`."""
    moments = []

    def note(_tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        moments.append(time.perf_counter())
        return scores

    model.generate(
        SHORT_PROMPT, max_new_tokens=STEPS, min_new_tokens=STEPS, do_sample=False, logits_processor=[note]
    )
    return torch.tensor(moments, dtype=torch.float64).diff().median().item()


def prompt_seconds(model: Any) -> float:
    start = time.perf_counter()
    with torch.no_grad():
        model(PROMPT, logits_to_keep=1)
    return time.perf_counter() - start


def best_of_rounds(measure: Callable[[Any], float], models: list[Any], seconds: float) -> list[float]:
    rounds, deadline = [], time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        rounds.append([measure(model) for model in models])
    return [min(times) for times in zip(*rounds, strict=True)]


def lora_losses(base: Any) -> list[float]:
    import peft

    torch.manual_seed(0)
    # Only the last layers, as torch's BF16 backward pass is slow on many CPUs.
    last = list(range(base.config.num_hidden_layers))[-3:]
    model = peft.get_peft_model(
        base, peft.LoraConfig(target_modules=["q_proj", "v_proj"], layers_to_transform=last)
    )
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad])
    losses = []
    for _ in range(3):
        loss = model(SHORT_PROMPT[:, :4], labels=SHORT_PROMPT[:, :4]).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses


def report_memory(folder: Path, total: float, threads: int) -> None:
    with (
        tempfile.TemporaryDirectory() as temporary,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh,
    ):
        small, small_packed, packed = (
            Path(temporary, name) for name in ("small", "small.hans", "model.hans")
        )
        config = transformers.AutoConfig.from_pretrained(folder, num_hidden_layers=1, vocab_size=1024)
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(small)
        for source, target in ((small, small_packed), (folder, packed)):
            hans.compress_file(source, target, level="fast", threads=threads)
        loader = partial(from_pretrained, keep_compressed=True)
        peak, held = fresh.apply(memory_mib, (loader, small_packed, packed, threads))
        row("peak while loading compressed", f"{peak:.0f} MiB, {peak / total:.1%}", "75%, for 1.7B")
        row("growth after generating, `keep_compressed`", f"{held:.0f} MiB, {held / total:.1%}", "70%")
        _, held = fresh.apply(memory_mib, (load_and_compress, small, folder, threads))
        row("growth after generating, `compress_weights`", f"{held:.0f} MiB, {held / total:.1%}", "70%")


def report(name: str, parts: list[str], threads: int) -> None:
    folder = Path(snapshot_download(name, allow_patterns=["*config.json", "model*.safetensors*"]))
    plain = copy.deepcopy(load(folder))  # out of the mapped file
    total = sum(weight.nbytes for weight in plain.parameters()) / MIB
    print(f"\n| {name}, {total:.0f} MiB | measured | goal |\n|---|---|---|")
    if "memory" in parts:
        report_memory(folder, total, threads)
    quick, exact = (compress_weights(load(folder), exact=exact) for exact in (False, True))
    if "tokens" in parts:
        base, *ours = best_of_rounds(token_seconds, [plain, quick, exact], TOKEN_SECONDS)
        row("tokens a second, plain", f"{1 / base:.2f}", "")
        for label, seconds, goal in zip(["compressed", "`exact=True`"], ours, ["1x", "0.6x"], strict=True):
            row(f"tokens a second, {label}", f"{1 / seconds:.2f}, {base / seconds:.2f}x", goal)
    if "prompt" in parts:
        base, *ours = best_of_rounds(prompt_seconds, [plain, quick, exact], PROMPT_SECONDS)
        row("512-token prompt, plain", f"{base:.2f} s", "")
        for label, seconds in zip(["compressed", "`exact=True`"], ours, strict=True):
            row(f"512-token prompt, {label}", f"{seconds:.2f} s, {seconds / base:.2f}x", "1.1x")
    if "exact" in parts:
        with torch.no_grad():
            is_equal = torch.equal(plain(SHORT_PROMPT).logits, exact(SHORT_PROMPT).logits)
        row("logits, `exact=True`", "equal" if is_equal else "DIFFERENT", "equal")
        is_equal = lora_losses(plain) == lora_losses(exact)
        row("LoRA's losses, `exact=True`", "equal" if is_equal else "DIFFERENT", "equal")


def report_crossover() -> None:
    """Where the direct product should give way to decoding: one wide layer, too many copies for the cache."""
    print("\n| 2048 to 8192, ms | rows | plain | direct | decoding | chosen |\n|---|---|---|---|---|---|")
    for dtype in (torch.bfloat16, torch.float16, torch.float32):
        plain = [(torch.randn(8192, 2048) / 50).to(dtype) for _ in range(2)]
        views = [weight._view for weight in compress_weights(torch.nn.ParameterList(map(torch.clone, plain)))]
        for rows in (1, 4, 8, 16, 32, 48):
            x = torch.randn(rows, 2048).to(dtype)
            ways = [
                [partial(torch.nn.functional.linear, x, weight) for weight in plain],
                [partial(products._directly, x, rows, view.matrix(), None) for view in views],
                [partial(products._decoding, x, view.matrix(), view, None) for view in views],
            ]
            times = " | ".join(f"{1000 * seconds:.1f}" for seconds in best_of_rounds(mean_seconds, ways, 0.4))
            chosen = "direct" if rows <= products.few_rows(kernel_for(dtype)) else "decoding"
            print(f"| {dtype} | {rows} | {times} | {chosen} |", flush=True)


def mean_seconds(calls: list[Callable[[], Any]]) -> float:
    return sum(timeit.timeit(call, number=1) for call in calls) / len(calls)


def prepare(threads: int) -> None:
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def main() -> None:
    parts = ["memory", "tokens", "prompt", "exact"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="names on the Hugging Face Hub")
    parser.add_argument("--parts", nargs="+", default=parts, choices=[*parts, "crossover"])
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    prepare(arguments.threads)
    if "crossover" in arguments.parts:
        report_crossover()
    for name in arguments.models if set(parts) & set(arguments.parts) else []:
        report(name, arguments.parts, arguments.threads)


if __name__ == "__main__":
    main()
