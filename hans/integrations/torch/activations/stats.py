"""What `compress_activations` reports."""

import threading
from dataclasses import dataclass

_lock = threading.Lock()


@dataclass
class ActivationStats:
    """Totals over one `with` block. They do not fall when the backward pass frees a tensor."""

    original_bytes: int = 0
    """The storages that autograd saved, each counted once, without parameters and buffers."""
    resident_bytes: int = 0
    """What is kept of them in their own memory, compressed or not."""
    offloaded_bytes: int = 0
    """What is kept of them in files, or, from a GPU, in the host's memory."""
    compress_seconds: float = 0.0
    """Time spent compressing and writing, on any thread."""
    decompress_seconds: float = 0.0
    """Time spent reading and decompressing, on any thread."""


def add(stats: ActivationStats, **amounts: float) -> None:
    with _lock:  # the offload stream counts too
        for name, amount in amounts.items():
            setattr(stats, name, getattr(stats, name) + amount)
