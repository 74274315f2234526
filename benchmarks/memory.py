"""Peak memory beyond the output, for one call in a fresh process. Linux only."""

import multiprocessing
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

import hans

MIB = 1 << 20
CALLS = ("compress fast", "compress small", "decompress", "encode", "decode")


def status_mib(field: str) -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) / 1024


def peak_growth_mib(call: Callable[[], Any]) -> tuple[float, Any]:
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status_mib("VmRSS")
    result = call()
    return status_mib("VmHWM") - before, result


def _prepare(name: str) -> Any:
    tile = np.random.default_rng(0).normal(0, 0.02, (2048, 2048)).astype(ml_dtypes.bfloat16)
    x = np.tile(tile, (32, 1))
    return hans.compress(x) if name == "decompress" else hans.encode(x)[1:] if name == "decode" else x


def _extra_mib(name: str, given: Any, threads: int) -> float:
    calls = {
        "compress fast": lambda: [hans.compress(given, threads=threads)],
        "compress small": lambda: [hans.compress(given, level="small", threads=threads)],
        "decompress": lambda: [hans.decompress(given, threads=threads)],
        "encode": lambda: hans.encode(given, threads=threads),
        "decode": lambda: [hans.decode(*given, threads=threads)],
    }
    growth, outputs = peak_growth_mib(calls[name])
    return growth - sum(len(part) if isinstance(part, bytes) else part.nbytes for part in outputs) / MIB


def extra_memory(threads: int) -> dict[str, float]:
    """MiB for each call, on 256 MiB of bfloat16."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        return {name: fresh.apply(_extra_mib, (name, _prepare(name), threads)) for name in CALLS}
