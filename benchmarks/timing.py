"""Times codecs tensor by tensor, in interleaved rounds, and checks every round trip."""

import ctypes
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


@dataclass
class Codec:
    """`prepare` runs before the clock starts. `decode` also gets the original, for its dtype and shape."""

    name: str
    encode: Callable[[Any], Any]
    decode: Callable[[Any, np.ndarray], Any]
    prepare: Callable[[np.ndarray], Any] = lambda tensor: tensor
    size: Callable[[Any], int] = len
    is_peer: bool = True
    max_rounds: int = 1000


@dataclass
class Result:
    codec: str
    is_peer: bool
    percent: float = 0.0
    encode_gbps: float = 0.0
    decode_gbps: float = 0.0


def keep_allocator_warm() -> bool:
    """Stop glibc from returning memory, so that no codec's time is page faults."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    return bool(mallopt and mallopt(M_MMAP_MAX, 0) and mallopt(M_TRIM_THRESHOLD, 2**31 - 1))


def ram_folder() -> str | None:
    return "/dev/shm" if os.path.isdir("/dev/shm") else None


def as_bytes(data: Any) -> np.ndarray:
    return data.reshape(-1).view(np.uint8) if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)


def measure(codecs: Sequence[Codec], tensors: Sequence[np.ndarray], rounds: int) -> list[Result]:
    """The best of `rounds`. Every result is kept until its round ends, so none is written into cache."""
    total = sum(tensor.nbytes for tensor in tensors)
    results = [Result(codec.name, codec.is_peer) for codec in codecs]
    for round_index in range(rounds):
        for codec, result in zip(codecs, results, strict=True):
            if round_index >= codec.max_rounds:
                continue
            inputs = [codec.prepare(tensor) for tensor in tensors]
            start = time.perf_counter()
            blobs = [codec.encode(item) for item in inputs]
            middle = time.perf_counter()
            outputs = [codec.decode(blob, tensor) for blob, tensor in zip(blobs, tensors, strict=True)]
            end = time.perf_counter()
            for output, tensor in zip(outputs, tensors, strict=True):
                if not np.array_equal(as_bytes(output), as_bytes(tensor)):
                    raise AssertionError(f"{codec.name} did not restore a {tensor.dtype} {tensor.shape}")
            result.percent = 100 * sum(map(codec.size, blobs)) / total
            result.encode_gbps = max(result.encode_gbps, total / (middle - start) / 1e9)
            result.decode_gbps = max(result.decode_gbps, total / (end - middle) / 1e9)
            del inputs, blobs, outputs
    return results


def print_table(title: str, results: Sequence[Result]) -> None:
    print(f"\n{title}\n\n| codec | size | encode GB/s | decode GB/s |\n|---|---|---|---|")
    for row in results:
        print(
            f"| {row.codec} | {row.percent:.2f}% | {row.encode_gbps:.2f} | {row.decode_gbps:.2f} |",
            flush=True,
        )
