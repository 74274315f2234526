"""hans.open beside decompress_file, and hans run beside hans decompress, with files in RAM."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import hans
from benchmarks.timing import ram_folder

HANS = [sys.executable, "-m", "hans"]


def compare(calls: dict[str, Callable[[], object]], rounds: int, tidy: Callable[[], object]) -> None:
    """The best of interleaved rounds. A call may return the moment at which it counts as done."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            wall, cpu = time.perf_counter(), sum(os.times()[:4])
            end = call() or time.perf_counter()
            times[name].append((end - wall, sum(os.times()[:4]) - cpu))
            tidy()
    for name, each in times.items():
        wall, cpu = map(min, zip(*each, strict=True))
        print(f"{name:40}{wall:7.3f} s, and {cpu:.2f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="a plain model file")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    threads = arguments.threads
    with tempfile.TemporaryDirectory(dir=ram_folder()) as folder:
        packed, plain = Path(folder, "model.hans"), Path(folder, "model")
        hans.compress_file(arguments.file, packed)

        def read() -> None:
            with hans.open(packed, threads=threads) as file:
                while file.read(1 << 20):
                    pass

        def command(name: str, *rest: str) -> Callable[[], object]:
            def call() -> float:
                words = [*HANS, name, "-q", f"-T{threads}", packed, *rest]
                with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
                    process.stdout.readline()  # the command's first line, or the end
                    moment = time.perf_counter()
                assert not process.returncode
                return moment

            return call

        calls = {
            "hans.open, 1 MiB at a time": read,
            "decompress_file to RAM": lambda: hans.decompress_file(packed, plain, threads=threads),
            "decompress_file to /dev/null": lambda: hans.decompress_file(packed, os.devnull, threads=threads),
            "hans run, until its command starts": command("run", "--", "echo"),
            "hans decompress to RAM": command("decompress"),
        }
        compare(calls, arguments.rounds, lambda: plain.unlink(missing_ok=True))


if __name__ == "__main__":
    main()
