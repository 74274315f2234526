"""How quickly a file past a limit is refused, and how time grows with the number of tensors."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import hans
from benchmarks.timing import ram_folder
from hans.cli.main import main as command
from tests.files import hostile

COUNTS = (10_000, 100_000)
TENSORS_PER_SHARD = 250

# A process for each, so that its peak memory is its own. The interpreter and NumPy count towards that.
REFUSE = """
import json, re, sys, time, hans
load, start = hans.load_file, time.perf_counter()
try:
    load(sys.argv[1])
except hans.UnsupportedFormatError:
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(json.dumps([time.perf_counter() - start, int(peak) / 1024]))
"""


def refusals(folder: Path) -> None:
    print("\n| past the limit on | file bytes | seconds | peak MiB |\n|---|---|---|---|")
    for case, (make, _) in (hostile.MODELS_PAST_A_LIMIT | hostile.CONTAINERS_PAST_A_LIMIT).items():
        size = (folder / "file").write_bytes(make())
        seconds, peak = json.loads(subprocess.check_output([sys.executable, "-c", REFUSE, folder / "file"]))
        print(f"| {case} | {size:,} | {seconds:.3f} | {peak:.0f} |", flush=True)


def operations(folder: Path, count: int, values: int) -> dict[str, Callable[[], object]]:
    """In an order in which each finds the files that it needs. The base's shards are interleaved."""
    rows = np.random.default_rng(0).normal(0, 0.02, (count, values)).astype(np.float16)
    tensors = {f"layers.{number}.weight": row for number, row in enumerate(rows)}
    plain, packed, delta, base = (folder / name for name in ("plain", "packed", "delta", "base"))
    base.mkdir()
    items, shards = list(tensors.items()), count // TENSORS_PER_SHARD
    for shard in range(shards):
        hans.save_file(dict(items[shard::shards]), base / f"{shard}.hans", level="fast")

    def read_each() -> None:
        with hans.safe_open(packed) as file:
            for name in file.keys():  # noqa: SIM118
                file.get_tensor(name)

    return {
        "save_file": lambda: hans.save_file(tensors, packed),
        "decompress_file": lambda: hans.decompress_file(packed, plain),
        "compress_file": lambda: hans.compress_file(plain, folder / "again"),
        "load_file": lambda: hans.load_file(packed),
        "safe_open, each tensor": read_each,
        "hans verify": lambda: command(["verify", "-q", str(packed)]),
        "save_file, with a base": lambda: hans.save_file(tensors, delta, base=base),
        "load_file, with a base": lambda: hans.load_file(delta, base=base),
        "hans verify, with a base": lambda: command(["verify", "-q", str(delta), "--base", str(base)]),
    }


def scaling(values: int) -> None:
    seconds: dict[str, list[float]] = {}
    for count in COUNTS:
        with tempfile.TemporaryDirectory(dir=ram_folder()) as folder:
            for name, operation in operations(Path(folder), count, values).items():
                start = time.perf_counter()
                operation()
                seconds.setdefault(name, []).append(time.perf_counter() - start)
    print(f"\n| tensors of {2 * values} bytes | {COUNTS[0]:,} | {COUNTS[1]:,} | ratio |\n|---|---|---|---|")
    for name, (few, many) in seconds.items():
        print(f"| {name} | {few:.2f} s | {many:.2f} s | {many / few:.1f} |", flush=True)


def main() -> None:
    parts = {"refusals": None, "tiny": 16, "small": 256}  # tiny tensors share a record
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    for part, values in parts.items():
        if only in (None, part) and values:
            scaling(values)
        elif only in (None, part):
            with tempfile.TemporaryDirectory(dir=ram_folder()) as folder:
                refusals(Path(folder))


if __name__ == "__main__":
    main()
