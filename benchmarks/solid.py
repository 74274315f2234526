"""Solid archives, in RAM: python -m benchmarks.solid [family] [checkpoints] [members] [--keep FOLDER]

The checkpoints are those of a short run of AdamW on the first layers of SmolLM2-135M, with Python's own
library as the text. `--keep` saves them for the next time. Times are on one thread.
"""

import argparse
import io
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

import hans
from benchmarks import models
from benchmarks.patches import stepped
from benchmarks.timing import ram_folder
from hans.files.solid.lending import MAX_DEPTH

LAYERS, VOCABULARY, TOKENS, STEPS, CHECKPOINTS = 3, 4096, 128, 8, 10
# Prints the growth of the peak, which is Linux's own figure, in MiB.
MEASURE_MEMORY = """
import re, sys, numpy, hans.files.solid.adding
peak = lambda: int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10
before = peak()
hans.compress_file(sys.argv[1], sys.argv[2], solid=True, threads=1)
print(peak() - before)
"""


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def seconds(work: Callable[[], object], rounds: int = 1, before: Callable[[], object] = int) -> float:
    times = []
    for _ in range(rounds):
        before()
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def compress_both(source: Path, room: Path) -> tuple[float, float]:
    """The seconds without and with `solid`. The results are `plain` and `solid` in `room`."""
    plain, solid = (
        seconds(
            partial(hans.compress_file, source, room / name, solid=name == "solid", threads=1),
            2,
            partial(shutil.rmtree, room / name, ignore_errors=True),
        )
        for name in ("plain", "solid")
    )
    return plain, solid


def print_archive(source: Path, room: Path) -> None:
    plain, solid = compress_both(source, room)
    total, loading, restoring = size_of(source), [], []
    for file in sorted(path.relative_to(source) for path in source.rglob("*") if path.is_file()):
        pair = [room / name / f"{file}.hans" for name in ("plain", "solid")]
        restore = partial(hans.decompress_file, dst=room / "restored", overwrite=True, threads=1)
        for ratios, work in ((loading, partial(hans.load_file, threads=1)), (restoring, restore)):
            alone, member = (seconds(partial(work, path), 3) for path in pair)
            ratios.append(member / alone)
        if (room / "restored").read_bytes() != (source / file).read_bytes():
            raise AssertionError(f"{file} did not come back")
    print(f"| each by itself | {size_of(room / 'plain') / total:.2%} |")
    print(f"| solid | {size_of(room / 'solid') / total:.2%} |")
    print(f"| time to compress, over plain | {solid / plain:.2f}x |")
    print(f"| time to load the slowest member, over plain | {max(loading):.2f}x |")
    print(f"| time to restore the slowest member, over plain | {max(restoring):.2f}x |", flush=True)


def family(room: Path, _arguments: argparse.Namespace) -> None:
    import torch
    from safetensors.torch import load_file

    (source := room / "source").mkdir()
    for model, (name, copy) in {models.BASE: ("q", "c"), models.TUNED: ("f", "x")}.items():
        shutil.copyfile(models.weights_path(model), source / f"{name}.safetensors")
        torch.save(load_file(source / f"{name}.safetensors"), source / f"{copy}.pt")
    print("\n| SmolLM2-135M, its Instruct, and a .pt copy of each | |\n|---|---|")
    print_archive(source, room)


def train(folder: Path) -> None:
    import torch
    from safetensors.torch import save_file as save_torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    text = "".join(file.read_text() for file in sorted(Path(sysconfig.get_path("stdlib")).glob("a*.py")))
    tokens = torch.tensor(
        [t for t in AutoTokenizer.from_pretrained(models.BASE).encode(text) if t < VOCABULARY]
    )
    model = AutoModelForCausalLM.from_pretrained(models.BASE, num_hidden_layers=LAYERS, dtype=torch.float32)
    model.resize_token_embeddings(VOCABULARY)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    folder.mkdir(parents=True)
    for step, batch in enumerate(tokens.split(TOKENS)[: STEPS * CHECKPOINTS], 1):
        model(batch[None], labels=batch[None], use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % STEPS == 0:
            weights = {name: x.detach().bfloat16() for name, x in model.named_parameters()}
            save_torch(weights, folder / f"step-{step:03}.safetensors")


def best_by_hand(files: list[Path], depth: int) -> int:
    """Every choice of one base for each file, in chains of at most `depth` deltas."""
    sizes = np.empty((len(files), len(files)))  # a file alone is on the diagonal
    for (row, file), (column, base) in product(enumerate(files), repeat=2):
        hans.compress_file(file, delta := io.BytesIO(), base=None if row == column else base)
        sizes[row, column] = delta.tell()
    ranks = np.array(list(product(range(depth + 1), repeat=len(files))))
    is_allowed = (ranks[:, None, :] < ranks[:, :, None]) | np.eye(len(files), dtype=bool)
    return int(np.where(is_allowed, sizes, np.inf).min(axis=2).sum(axis=1).min())


def run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def checkpoints(room: Path, arguments: argparse.Namespace) -> None:
    if not (source := arguments.keep or room / "source").exists():
        train(source)
    files, total, result = sorted(source.iterdir()), size_of(source), room / "result"
    print(f"\n| {len(files)} checkpoints of {total / len(files) / 1e6:.0f} MB | |\n|---|---|")
    print_archive(source, room)
    print(f"| the best bases by hand, as deep | {best_by_hand(files, MAX_DEPTH) / total:.2%} |")
    patched = f"zstd -{arguments.zstd_level} --patch-from the one before"
    sizes = {"hans, each against the one before": 0, patched: 0}
    for before, file in pairwise([None, *files]):
        hans.compress_file(file, result, base=before, overwrite=True)
        sizes["hans, each against the one before"] += size_of(result)
        options = [
            f"-{arguments.zstd_level}",
            "-f",
            "--long=27",
            *([f"--patch-from={before}"] if before else []),
        ]
        run("zstd", *options, file, "-o", result)
        sizes[patched] += size_of(result)
    run(sys.executable, "-m", "lmz", "compress", "-f", source, result)
    for label, size in (sizes | {"lmz": size_of(result)}).items():
        print(f"| {label} | {size / total:.2%} |", flush=True)


def members(room: Path, _arguments: argparse.Namespace) -> None:
    """Each member is a step of reinforcement learning from the one before."""
    matrices = [x.astype(ml_dtypes.bfloat16) for x in models.load(models.TUNED).values() if x.ndim == 2][1:]
    print(
        "\n| members | MB each | solid | ms a member | over plain | memory, MiB |\n|---|---|---|---|---|---|"
    )
    for count, taken in ((10, 3), (100, 3), (10, 16)):
        shutil.rmtree(source := room / "source", ignore_errors=True)
        source.mkdir()
        tensors, random = {str(n): x for n, x in enumerate(matrices[:taken])}, np.random.default_rng(0)
        for number in range(count):
            save_file(tensors, source / f"{number}.safetensors")
            tensors = {name: stepped(x, 1e-4, random) for name, x in tensors.items()}
        plain, solid = compress_both(source, room)
        total, size = size_of(source), size_of(room / "solid")
        shutil.rmtree(room / "solid")
        memory = subprocess.check_output(
            [sys.executable, "-c", MEASURE_MEMORY, source, room / "solid"], text=True
        )
        times = f"{1000 * solid / count:.1f} | {solid / plain:.2f}x"
        print(f"| {count} | {total / count / 1e6:.1f} | {size / total:.2%} | {times} | {memory.strip()} |")


def main() -> None:
    parts = {part.__name__: part for part in (family, checkpoints, members)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; default: all")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--zstd-level", type=int, default=3, help="19 is smaller, and takes minutes")
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        with tempfile.TemporaryDirectory(dir=ram_folder()) as room:
            parts[name](Path(room), arguments)


if __name__ == "__main__":
    main()
