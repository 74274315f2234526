"""Size and time of a checkpoint, against torch's own writer and reader."""

import shutil
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.utils._pytree import tree_leaves, tree_map_only

from hans.integrations.torch.checkpoint import CheckpointReader, CheckpointWriter

STORAGES: dict[str, tuple[Callable[[Path], Any], Callable[[Path], Any]]] = {
    "plain": (dcp.FileSystemWriter, dcp.FileSystemReader),
    "hans": (CheckpointWriter, CheckpointReader),
}


@dataclass
class Cost:
    size: int = 0
    save_seconds: float = float("inf")
    load_seconds: float = float("inf")


def checkpoint_costs(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer, rounds: int
) -> dict[str, Cost]:
    """The best of `rounds`. Both writers sync their files, and both readers find them in the page cache."""
    warnings.filterwarnings("ignore", "torch.distributed is disabled")
    state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
    loaded = tree_map_only(torch.Tensor, torch.empty_like, state)
    costs = {name: Cost() for name in STORAGES}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "checkpoint")
        for _ in range(rounds):
            for name, (writer, reader) in STORAGES.items():
                tree_map_only(torch.Tensor, torch.Tensor.zero_, loaded)
                start = time.perf_counter()
                dcp.save(state, storage_writer=writer(path))
                middle = time.perf_counter()
                dcp.load(loaded, storage_reader=reader(path))
                cost = costs[name]
                cost.load_seconds = min(cost.load_seconds, time.perf_counter() - middle)
                cost.save_seconds = min(cost.save_seconds, middle - start)
                cost.size = sum(file.stat().st_size for file in path.iterdir())
                shutil.rmtree(path)
                for a, b in zip(tree_leaves(loaded), tree_leaves(state), strict=True):
                    if not (torch.equal(a, b) if isinstance(a, torch.Tensor) else a == b):
                        raise AssertionError(f"the {name} checkpoint did not restore the state")
    return costs
