"""Whole files in RAM: sizes, commands beside zstd and lmz, memory and random access."""

import argparse
import compileall
import filecmp
import io
import json
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np

import hans
from benchmarks import models
from benchmarks.contenders import zipnn
from benchmarks.memory import status_mib
from benchmarks.timing import measure, ram_folder
from hans.codec import LEVELS

HANS = [sys.executable, "-m", "hans"]
LMZ = [sys.executable, "-m", "lmz"]


def timed(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start


def commands(model: str, folder: Path, threads: int, rounds: int) -> None:
    """Each tool as a command, its start-up included; and hans as a call, without."""
    source, packed, restored = folder / "model.safetensors", folder / "packed", folder / "restored"
    shutil.copyfile(models.weights_path(model), source)

    def call(function: object, *paths: Path) -> float:
        start = time.perf_counter()
        function(*paths, threads=threads)
        return time.perf_counter() - start

    tools = {
        "hans command": lambda verb, a, b: timed(*HANS, verb, a, "-o", b, "-T", threads),
        "hans call": lambda verb, a, b: call(getattr(hans, f"{verb}_file"), a, b),
        "zstd -3": lambda verb, a, b: timed("zstd", "-3", f"--{verb}", a, "-o", b, f"-T{threads}"),
        "lmz": lambda verb, a, b: timed(*LMZ, verb, a, b, "-j", threads),
    }
    best = {name: [0.0, np.inf, np.inf] for name in tools if name != "zstd -3" or shutil.which("zstd")}
    for _ in range(rounds):
        for name, row in best.items():
            row[1] = min(row[1], tools[name]("compress", source, packed))
            row[2] = min(row[2], tools[name]("decompress", packed, restored))
            row[0] = 100 * packed.stat().st_size / source.stat().st_size
            if not filecmp.cmp(source, restored, shallow=False):
                raise AssertionError(f"{name} did not restore {model}")
            packed.unlink()
            restored.unlink()
    for name, (percent, *seconds) in best.items():
        print(
            f"| {model} | {threads} | {name} | {percent:.2f}% | {seconds[0]:.3f} | {seconds[1]:.3f} |",
            flush=True,
        )


def speeds(options: argparse.Namespace, folder: Path) -> None:
    compileall.compile_dir(Path(hans.__file__).parent, quiet=1)  # as pip does for an installed package
    print("\n| model | threads | tool | size | compress s | decompress s |\n|---|---|---|---|---|---|")
    for model in options.models:
        for threads in (1, 2):
            commands(model, folder, threads, options.rounds)
        percent = measure([zipnn()], list(models.load(model).values()), 1)[0].percent
        print(f"| {model} | | ZipNN, tensors alone | {percent:.2f}% | | |")
    print(f"\nhans --version: {min(timed(*HANS, '--version') for _ in range(5)):.3f} s")


def _seconds(calls: list[Callable[[], object]], rounds: int) -> list[float]:
    """The best time of each, taking turns. The collector runs, as it does for users."""
    times = [[timeit.timeit(call, "gc.enable()", number=1) for call in calls] for _ in range(rounds)]
    return [min(column) for column in zip(*times, strict=True)]


def tensors(options: argparse.Namespace, folder: Path) -> None:
    """save_file and load_file: 20,000 tensors of 1 KiB beside the safetensors library, then whole models."""
    import safetensors.numpy
    import safetensors.torch
    import torch

    rows = np.random.default_rng(0).normal(0, 0.02, (20_000, 256)).astype(np.float32)
    ours, theirs = folder / "small.hans", folder / "small.safetensors"
    print("\n| 20,000 tensors of 1 KiB | level | hans s | safetensors s | ratio |\n|---|---|---|---|---|")
    for framework, library, copy in (
        ("np", safetensors.numpy, np.array),
        ("pt", safetensors.torch, torch.tensor),
    ):
        small = {f"layer.{number}.weight": copy(row) for number, row in enumerate(rows)}
        for level in LEVELS:
            pairs = {
                "save_file": [
                    partial(hans.save_file, small, ours, level=level),
                    partial(library.save_file, small, theirs),
                ],
                "load_file": [partial(hans.load_file, ours, framework), partial(library.load_file, theirs)],
            }
            for name, calls in pairs.items():
                a, b = _seconds(calls, options.rounds)
                print(f"| {name}, {framework} | {level} | {a:.3f} | {b:.3f} | {a / b:.2f} |")
    print("\n| load_file | one thread s | two threads s | ratio |\n|---|---|---|---|")
    for model in options.models:
        hans.compress_file(models.weights_path(model), ours, overwrite=True)
        a, b = _seconds([partial(hans.load_file, ours, threads=count) for count in (1, 2)], options.rounds)
        print(f"| {model} | {a:.3f} | {b:.3f} | {a / b:.2f} |")


def formats(options: argparse.Namespace, folder: Path) -> None:
    import gguf
    import torch

    source = models.weights_path(options.models[0])
    torch.save(hans.load_file(source, "pt"), folder / "model.pt")
    writer = gguf.GGUFWriter(folder / "model.gguf", "llama")
    for name, x in hans.load_file(source).items():
        is_bf16 = x.dtype == ml_dtypes.bfloat16
        writer.add_tensor(
            name,
            x.view("u1") if is_bf16 else x,
            raw_dtype=gguf.GGMLQuantizationType.BF16 if is_bf16 else None,
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    for file in (folder / "model.pt", folder / "model.gguf", source):
        hans.compress_file(file, folder / "packed", overwrite=True)
        print(f"{file.suffix}: {100 * (folder / 'packed').stat().st_size / file.stat().st_size:.2f}%")

    class Counting(io.FileIO):
        total = 0

        def read(self, size: int = -1) -> bytes:
            self.total += len(data := super().read(size))
            return data

    name, largest = max(hans.load_file(source).items(), key=lambda item: item[1].nbytes)
    with Counting(folder / "packed") as file:
        row = hans.safe_open(file).get_slice(name)[len(largest) // 2]
        assert row.tobytes() == largest[len(largest) // 2].tobytes()
        print(f"opening the file and reading one row of {name} reads {file.total / 1024:.0f} KiB")


def _peak_mib(verb: str, source: Path, target: Path) -> float:
    getattr(hans, f"{verb}_file")(source, target)
    return status_mib("VmHWM")


def memory(options: argparse.Namespace, folder: Path) -> None:
    """A file of 5 + 3 parts. It lies on disk, and the restored copy goes nowhere, to spare RAM."""
    tile = np.random.default_rng(0).normal(0, 0.02, (2048, 4096)).astype(ml_dtypes.bfloat16)
    for tiles_in_part in (6, 64):
        with (
            tempfile.TemporaryDirectory() as disk,
            multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh,
        ):
            source, part = Path(disk, "large"), tiles_in_part * tile.nbytes
            header = {
                name: {
                    "dtype": "BF16",
                    "shape": [(end - start) * part // 8192, 4096],
                    "data_offsets": [start * part, end * part],
                }
                for name, start, end in (("large", 0, 5), ("other", 5, 8))
            }
            with source.open("wb") as file:
                file.write(len(text := json.dumps(header).encode()).to_bytes(8, "little") + text)
                for _ in range(8 * tiles_in_part):
                    file.write(tile.view(np.uint8))
            peaks = [
                fresh.apply(_peak_mib, arguments)
                for arguments in (
                    ("compress", source, folder / "large"),
                    ("decompress", folder / "large", os.devnull),
                )
            ]
            (folder / "large").unlink()
        print(
            f"{8 * part / 2**30:.2f} GiB file: peak {peaks[0]:.0f} MiB to compress, {peaks[1]:.0f} to restore"
        )


SECTIONS = {section.__name__: section for section in (speeds, tensors, formats, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=models.MODELS, help="Hub ids or safetensors files")
    parser.add_argument("--sections", nargs="+", default=list(SECTIONS), choices=SECTIONS)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    for section in options.sections:
        with tempfile.TemporaryDirectory(dir=ram_folder()) as folder:
            SECTIONS[section](options, Path(folder))


if __name__ == "__main__":
    main()
