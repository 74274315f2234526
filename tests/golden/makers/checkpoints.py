"""A chain of three checkpoints, saved by two ranks."""

import os
import sys
import tempfile
from collections import Counter, OrderedDict

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from hans.integrations.torch.checkpoint import CheckpointWriter
from tests.codec.samples import bell
from tests.golden.makers.entries import content_entry
from tests.golden.torch_values import as_text, parts_of, tagged

RANKS, STEPS = 2, 3
# In tuples, which torch's planner does not flatten.
VALUES = {
    "plain": (None, True, 2**70, -0.0, 1.5, float("nan"), float("inf"), float("-inf"), "naïve", 1 - 2j),
    "containers": ([1], {2}, frozenset([3]), {(4, 5): "key"}, OrderedDict(b=1, a=2), Counter("aab")),
    "torch": (torch.Size([2, 3]), torch.bfloat16, torch.strided, torch.device("cuda:1"), torch.arange(3)),
    "arrays": (b"\0\xff", np.arange(6, dtype=np.int16).reshape(2, 3), np.float32(0.5)),
}


def write(folder):
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(_save_as_rank, (folder / "checkpoints", scratch), RANKS)
    return {
        f"step-{step}": {
            "path": f"checkpoints/step-{step}",
            "tensors": {name: content_entry(*parts_of(x)) for name, x in _tensors(step).items()},
            "values": {name: as_text(tagged(value)) for name, value in VALUES.items()},
        }
        for step in range(STEPS)
    }


def _tensors(step):
    embed = torch.from_numpy(bell((16, 32)) + step * bell((16, 32), 1) / 16).bfloat16()
    moment = torch.from_numpy(bell((6, 20), 2) * (1 + step / 64))
    return {"embed": embed, "head": embed, "moment": moment, "step": torch.tensor(step)}


def _save_as_rank(rank, folder, scratch):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", init_method=f"file://{scratch}/store", rank=rank, world_size=RANKS)
    mesh = init_device_mesh("cpu", (RANKS,))
    for step in range(STEPS):
        state = {**_tensors(step), **VALUES}
        state["embed"] = state["head"] = distribute_tensor(state["embed"], mesh, [Shard(0)])
        state["moment"] = distribute_tensor(state["moment"], mesh, [Shard(1)])
        base = folder / f"step-{step - 1}" if step else None
        dcp.save(state, storage_writer=CheckpointWriter(folder / f"step-{step}", base=base))
    dist.destroy_process_group()
