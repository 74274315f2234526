"""hans beside its peers, tensor by tensor. Prints tables, and writes them as JSON with a chart."""

import argparse
import json
import platform
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import ml_dtypes
import numpy as np
from cpuinfo import get_cpu_info

from benchmarks import chart, memory, models
from benchmarks.contenders import (
    FLOATS,
    blosc,
    frames,
    levels,
    lmz_files,
    memcpy,
    operator,
    peers,
    zipnn,
    zstd,
)
from benchmarks.timing import Result, keep_allocator_warm, measure, print_table
from hans.codec import LEVELS
from hans.codec import simd as instruction_sets

Tables = Iterator[tuple[str, list[Result]]]


def whole_models(options: argparse.Namespace) -> Tables:
    for model in options.models:
        tensors = list(models.load(model).values())
        codecs = [*levels(), frames("fast", 2), *peers(), memcpy()]
        results = measure(codecs + ([] if options.quick else [zstd(19)]), tensors, options.rounds)
        yield model, [*results, lmz_files(models.weights_path(model))]


def hans_encode(options: argparse.Namespace) -> Tables:
    for model in options.models[:2]:
        tensors = [x for x in models.load(model).values() if x.dtype.name in FLOATS]
        tensors = [x for x in tensors if x.size >= 32768 and x.size % 64 == 0]
        codecs = [operator(counting=True), operator(counting=False), *peers(), memcpy()]
        yield f"{model}, the tensors that hans.encode takes", measure(codecs, tensors, options.rounds)


def small_tensors(options: argparse.Namespace) -> Tables:
    largest = max(models.load(options.models[0]).values(), key=lambda x: x.nbytes).reshape(-1)
    step = 65536 // largest.itemsize
    pieces = [largest[start : start + step].copy() for start in range(0, largest.size - step, step)]
    yield "64 KiB tensors", measure([*levels(), zstd(1)], pieces, options.rounds)


def deltas(options: argparse.Namespace) -> Tables:
    tuned, base = models.load(models.TUNED), models.load(models.BASE)
    bases = {id(tensor): base[name] for name, tensor in tuned.items()}
    codecs = [*(frames(level, bases=bases) for level in LEVELS), zipnn(bases)]
    results = measure(codecs, list(tuned.values()), options.rounds)
    results.append(lmz_files(models.weights_path(models.TUNED), models.weights_path(models.BASE)))
    yield f"{models.TUNED} against {models.BASE}", results


def training(options: argparse.Namespace) -> Tables:
    from benchmarks.activations import activations, adamw_moments

    for title, tensors in {**activations(), "AdamW moments": adamw_moments()}.items():
        yield title, measure([*levels(), *peers()], tensors, options.rounds)


def quantised(options: argparse.Namespace) -> Tables:
    matrices = [x.astype(np.float32) for x in models.load(options.models[0]).values() if x.ndim == 2][:60]
    by_tensor = [x / np.abs(x).max() for x in matrices]
    int8 = [np.rint(127 * x / (np.abs(x).max(1, keepdims=True) + 1e-30)).astype(np.int8) for x in matrices]
    int4 = [(x.reshape(-1) // 16).astype(np.uint8) & 15 for x in int8]
    made = {
        "float8_e4m3fn": [(448 * x).astype(ml_dtypes.float8_e4m3fn) for x in by_tensor],
        "float8_e5m2": [(57344 * x).astype(ml_dtypes.float8_e5m2) for x in by_tensor],
        "int8, scaled by row": int8,
        "packed 4-bit": [x[:-1:2] | x[1::2] << 4 for x in int4],
    }
    lz4 = [blosc("LZ4", level, shuffle) for shuffle in ("SHUFFLE", "BITSHUFFLE") for level in (1, 5)]
    for title, tensors in made.items():
        results = measure([*levels(), zstd(1), zstd(3), *lz4], tensors, options.rounds)
        ideal = sum(map(entropy_bytes, tensors)) / sum(x.nbytes for x in tensors)
        yield title, [*results, Result("order-0 entropy", False, 100 * ideal)]


def entropy_bytes(tensor: np.ndarray) -> float:
    counts = np.bincount(tensor.view(np.uint8).reshape(-1))
    counts = counts[counts > 0]
    return float(counts @ np.log2(tensor.size / counts) / 8)


SECTIONS = {f.__name__: f for f in (whole_models, hans_encode, small_tensors, deltas, training, quantised)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=models.MODELS, help="Hub ids or safetensors files")
    parser.add_argument("--sections", nargs="+", default=list(SECTIONS), choices=SECTIONS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="leave out zstd -19, which takes minutes")
    parser.add_argument("--output", type=Path, default=Path("build/bench"))
    parser.add_argument("--processor", help="its name for the chart, where a virtual machine hides it")
    options = parser.parse_args()

    processor = options.processor or get_cpu_info()["brand_raw"]
    report = {"processor": processor, "simd": instruction_sets.current(), "tables": {}}
    if platform.system() == "Linux":
        report["extra_mib"] = {threads: memory.extra_memory(threads) for threads in (1, 2)}
        for threads, extra in report["extra_mib"].items():
            print(f"MiB beyond the output, {threads} thread(s):", {k: round(v, 1) for k, v in extra.items()})
    report["warm_allocator"] = keep_allocator_warm()
    for section in options.sections:
        for title, results in SECTIONS[section](options):
            print_table(title, results)
            report["tables"][title] = [asdict(result) for result in results]
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "tensors.json").write_text(json.dumps(report, indent=1) + "\n")
    if "whole_models" in options.sections:
        chart.draw(options.output / "tensors.json", options.output / "size-speed.png")


if __name__ == "__main__":
    main()
