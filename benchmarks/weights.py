"""Language models from compressed weights, beside plain transformers: python -m benchmarks.weights"""

import argparse
import copy
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

import hans
from benchmarks.memory import MIB, peak_growth_mib, status_mib
from hans.integrations.torch import compress_weights
from hans.integrations.transformers import from_pretrained

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"]
PROMPT = torch.arange(100, 612)[None]
SHORT_PROMPT = PROMPT[:, :8]
STEPS = 8
TOKEN_SECONDS, PROMPT_SECONDS = 15, 10  # for each comparison; a round that has begun is finished


def row(name: str, measured: str, goal: str) -> None:
    print(f"| {name} | {measured} | {goal} |", flush=True)


def generate(model: Any) -> None:
    model.generate(SHORT_PROMPT, max_new_tokens=STEPS, min_new_tokens=STEPS, do_sample=False)


def memory_mib(plain: Path, packed: Path | None, threads: int) -> tuple[float, float]:
    """Run in a fresh process: its peak while loading, and its growth once it has generated."""
    prepare(threads)
    config = transformers.AutoConfig.from_pretrained(plain, num_hidden_layers=1, vocab_size=1024)
    # Imports, and the pages of torch's code, are no weights.
    generate(compress_weights(transformers.AutoModelForCausalLM.from_config(config)))
    compress_weights(torch.nn.Identity())  # returns that model's memory to the system
    before = status_mib("VmRSS")
    peak, model = peak_growth_mib(
        lambda: from_pretrained(packed, keep_compressed=True) if packed else compress_weights(load(plain))
    )
    generate(model)
    return peak, status_mib("VmRSS") - before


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
        hans.compress_file(folder, packed := Path(temporary, "packed"), level="fast", threads=threads)
        peak, held = fresh.apply(memory_mib, (folder, packed, threads))
        row("peak while loading compressed", f"{peak:.0f} MiB, {peak / total:.1%}", "75%, for 1.7B")
        row("growth after generating, `keep_compressed`", f"{held:.0f} MiB, {held / total:.1%}", "70%")
        _, held = fresh.apply(memory_mib, (folder, None, threads))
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
        base, seconds = best_of_rounds(prompt_seconds, [plain, quick], PROMPT_SECONDS)
        row("512-token prompt, plain", f"{base:.2f} s", "")
        row("512-token prompt, compressed", f"{seconds:.2f} s, {seconds / base:.2f}x", "1.1x")
        if base < PROMPT_SECONDS:  # it takes as long again
            [seconds] = best_of_rounds(prompt_seconds, [exact], PROMPT_SECONDS / 2)
            row("512-token prompt, `exact=True`", f"{seconds:.2f} s, {seconds / base:.2f}x", "1.1x")
    if "exact" in parts:
        with torch.no_grad():
            is_equal = torch.equal(plain(SHORT_PROMPT).logits, exact(SHORT_PROMPT).logits)
        row("logits, `exact=True`", "equal" if is_equal else "DIFFERENT", "equal")
        is_equal = lora_losses(plain) == lora_losses(exact)
        row("LoRA's losses, `exact=True`", "equal" if is_equal else "DIFFERENT", "equal")


def prepare(threads: int) -> None:
    torch.set_num_threads(threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def main() -> None:
    parts = ["memory", "tokens", "prompt", "exact"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="names on the Hugging Face Hub")
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()
    prepare(arguments.threads)
    for name in arguments.models:
        report(name, arguments.parts, arguments.threads)


if __name__ == "__main__":
    main()
