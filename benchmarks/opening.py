"""A compressed model in other tools: hans.open, URLs, from_pretrained, the Hub's cache and hans run.

The files are in RAM, and the server is on loopback. Linux only.
"""

import argparse
import compileall
import hashlib
import multiprocessing
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

import hans
from benchmarks import models
from benchmarks.memory import MIB, peak_growth_mib, status_mib
from benchmarks.timing import ram_folder
from tests.mock_server import MockServer

HANS = [sys.executable, "-m", "hans"]
FILES = ("config.json", "generation_config.json", "model.safetensors")
PLAIN, PACKED = "plain/model.safetensors", "small/model.safetensors.hans"
LEVELS = ("small", "fast")
DELAY = 0.02  # seconds, before each reply


def row(what: str, found: str) -> None:
    print(f"| {what} | {found} |", flush=True)


def interleaved(calls: list[Callable[[], Any]], rounds: int) -> list[list[Any]]:
    """Each call's results."""
    return [list(each) for each in zip(*([call() for call in calls] for _ in range(rounds)), strict=True)]


def seconds(call: Callable[..., object], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start


def _read(path: Path, threads: int | None) -> None:
    with hans.open(path, threads=threads) as file:
        while file.read(MIB):
            pass


def _peak_of_reading(path: Path, threads: int | None) -> float:
    return peak_growth_mib(partial(_read, path, threads))[0]


def reading(folder: Path, options: argparse.Namespace) -> None:
    def restore(target: Any, threads: int | None) -> float:
        taken = seconds(hans.decompress_file, folder / PACKED, target, threads=threads)
        (folder / "out").unlink(missing_ok=True)
        return taken

    for threads in (1, None):
        calls = [partial(seconds, _read, folder / PACKED, threads)]
        calls += [partial(restore, target, threads) for target in (folder / "out", os.devnull)]
        ours, to_ram, to_nowhere = map(min, interleaved(calls, options.rounds))
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            peak = fresh.apply(_peak_of_reading, (folder / PACKED, threads))
        row(
            f"Reading through `hans.open`, 1 MiB at a time, threads={threads}",
            f"{ours:.2f} s and {peak:.0f} MiB: {to_ram / ours:.2f}x the speed of `decompress_file` to RAM, "
            f"and {to_nowhere / ours:.2f}x that to /dev/null",
        )


def urls(folder: Path, _: argparse.Namespace) -> None:
    tensors = models.load(str(folder / PLAIN))
    while len(tensors) < 300:  # in place of a deeper model
        name = max(tensors, key=lambda name: tensors[name].nbytes)
        tensors |= zip((name, f"{name}.{len(tensors)}"), np.array_split(tensors[name], 2), strict=True)
    hans.save_file(tensors, folder / "served", level="small")
    names = sorted(tensors)

    with MockServer(folder) as server:

        def fetch(wanted: list[str] | None) -> tuple[int, int, float]:
            server.requests.clear(), server.sent.clear()
            start = time.perf_counter()
            with hans.safe_open(f"{server.url}/served") as file:
                found = {name: file.get_tensor(name) for name in wanted} if wanted else file.get_tensors()
            taken = time.perf_counter() - start
            assert all(found[name].tobytes() == tensors[name].tobytes() for name in wanted or names)
            return len(server.requests), sum(server.sent), taken

        singles = {name: fetch([name]) for name in names}
        requests = max(count for count, _, _ in singles.values())
        extra = max(sent - tensors[name].nbytes for name, (_, sent, _) in singles.items())
        row("One tensor by URL, the worst of all", f"{requests} requests; its bytes and {extra >> 10} KiB")
        server.before_reply = partial(time.sleep, DELAY)
        shuffled = random.Random(0).sample(names, len(names))
        for way, wanted in (("all at once", None), ("one by one", names), ("in random order", shuffled)):
            requests, _, taken = fetch(wanted)
            what = f"{len(names)} tensors by URL, with {1000 * DELAY:.0f} ms a request, {way}"
            row(what, f"{requests} requests, {taken:.2f} s")
        server.shutdown()


def _load_and_run(folder: Path, dtype: str) -> tuple[float, float, float]:
    """Seconds, and the growth of the peak in MiB, without and with the libraries' code that is paged in."""
    import torch
    import transformers

    from hans.integrations.transformers import from_pretrained

    def run() -> None:
        model = load(folder, dtype=dtype)
        with torch.no_grad():
            model(torch.arange(32).reshape(1, 32))
        kept.append(model)  # freeing it is not timed

    transformers.logging.disable_progress_bar()
    load = transformers.LlamaForCausalLM.from_pretrained if folder.name == "plain" else from_pretrained
    kept, code = [], status_mib("RssFile")  # files in RAM count as RssShmem
    growth, taken = peak_growth_mib(partial(seconds, run))
    return taken, growth - (status_mib("RssFile") - code), growth


def loading(folder: Path, options: argparse.Namespace) -> None:
    stored = (folder / PLAIN).stat().st_size / MIB
    context = multiprocessing.get_context("forkserver")  # a fresh process for each run, with its imports done
    context.set_forkserver_preload(
        ["transformers.models.llama.modeling_llama", "hans.integrations.transformers"]
    )
    with context.Pool(1, maxtasksperchild=1) as fresh:
        for dtype, weights in (("bfloat16", stored), ("float32", 2 * stored)):
            names = ("plain", *LEVELS)
            calls = [partial(fresh.apply, _load_and_run, (folder / name, dtype)) for name in names]
            results = [np.median(each, axis=0) for each in interleaved(calls, options.rounds)]
            for name, (taken, peak, with_code) in zip(names, results, strict=True):
                row(
                    f"`from_pretrained` as {dtype} and a pass over 32 tokens, {name}",
                    f"{taken:.2f} s ({taken / results[0][0]:.2f}x); peak {peak / weights:.2f}x the weights, "
                    f"or {with_code / weights:.2f}x with the libraries' code",
                )


def cache(folder: Path, options: argparse.Namespace) -> None:
    def used() -> int:
        return int(subprocess.check_output(["du", "-sk", folder / "hub"]).split()[0])

    for model in options.cached:
        root = folder / "hub" / f"models--{model.replace('/', '--')}"
        for part in ("blobs", snapshot := f"snapshots/{'0' * 40}"):
            (root / part).mkdir(parents=True)
        for name in (*FILES, "tokenizer.json"):
            data = Path(hf_hub_download(model, name)).read_bytes()
            (root / "blobs" / (tag := hashlib.sha256(data).hexdigest())).write_bytes(data)
            (root / snapshot / name).symlink_to(f"../../blobs/{tag}")
    before = used()
    subprocess.run([*HANS, "cache", "compress", "-q", "--cache-dir", folder / "hub"], check=True)
    what = f"A cache of {len(options.cached)} models with their tokenizers, after `hans cache compress`"
    row(what, f"{used() / before:.1%} of its disk use")
    shutil.rmtree(folder / "hub")


def running(folder: Path, options: argparse.Namespace) -> None:
    def until_output(*words: Any) -> float:
        """Until the first line, or the end."""
        start = time.perf_counter()
        with subprocess.Popen([*HANS, *words], stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            taken = time.perf_counter() - start
        assert not process.returncode
        (folder / "out").unlink(missing_ok=True)
        return taken

    compileall.compile_dir(Path(hans.__file__).parent, quiet=1)  # as installing does
    for flags, threads in (([], "all threads"), (["-T1"], "one thread")):
        calls = [
            partial(until_output, "run", "-q", *flags, folder / PACKED, "--", "echo"),
            partial(until_output, "decompress", "-q", *flags, folder / PACKED, "-o", folder / "out"),
        ]
        ours, theirs = map(statistics.median, interleaved(calls, options.rounds))
        found = f"{ours:.3f} s; `hans decompress` to RAM, {theirs:.3f} s"
        row(f"`hans run`, until its command starts, {threads}", found)


SECTIONS = {section.__name__: section for section in (reading, urls, loading, cache, running)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=models.TUNED, help="the Hub id of a BF16 Llama in one file")
    parser.add_argument("--cached", nargs="+", default=[models.TUNED, models.BASE], help="likewise")
    parser.add_argument("--sections", nargs="+", default=list(SECTIONS), choices=SECTIONS)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=ram_folder()) as name:
        (Path(name) / "plain").mkdir()
        for file in FILES:
            shutil.copyfile(hf_hub_download(options.model, file), Path(name, "plain", file))
        for level in LEVELS:
            hans.compress_file(Path(name, "plain"), Path(name, level), level=level)
        print(f"| {options.model} | |\n|---|---|")
        for section in options.sections:
            SECTIONS[section](Path(name), options)


if __name__ == "__main__":
    main()
