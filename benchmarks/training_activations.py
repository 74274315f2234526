"""Size and memory with `compress_activations`. Memory is read as Linux reports it."""

import tempfile
from contextlib import nullcontext

import torch
import zstandard

from benchmarks.memory import MIB, status_mib
from benchmarks.training_models import Workload
from hans.integrations.torch import ActivationStats, compress_activations


def forward_growth(workload: Workload, compressed: bool) -> tuple[float, ActivationStats | None]:
    """Bytes that the process gains in its first forward pass. Needs a fresh process."""
    for parameter in workload.model.parameters():
        parameter.detach().sum()  # weights may be mapped from their file, and not yet read
    before = status_mib("VmRSS")
    with compress_activations() if compressed else nullcontext() as stats:
        loss = workload.loss(0)
    growth = status_mib("VmRSS") - before
    del loss
    return growth * MIB, stats


def offloaded_stats(workload: Workload) -> ActivationStats:
    with tempfile.TemporaryDirectory() as folder:
        with compress_activations(folder) as stats:
            loss = workload.loss(0)
        del loss
    return stats


def zstd_share(workload: Workload) -> float:
    """zstd -3 on every saved storage that is not the model's own."""
    own = {tensor.untyped_storage().data_ptr() for tensor in workload.model.state_dict().values()}
    saved = {}

    def keep(tensor: torch.Tensor) -> None:
        if (storage := tensor.untyped_storage()).data_ptr() not in own:
            saved[storage.data_ptr()] = torch.empty(0, dtype=torch.uint8).set_(storage).numpy()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)):
        workload.loss(0)
    compressor = zstandard.ZstdCompressor(level=3)
    sizes = [(min(len(compressor.compress(data)), data.size), data.size) for data in saved.values()]
    return sum(after for after, _ in sizes) / sum(before for _, before in sizes)
