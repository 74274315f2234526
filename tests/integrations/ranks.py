"""Prints the exit status of each rank: python -m tests.integrations.ranks FOLDER JOB WORLD_SIZE"""

import importlib
import multiprocessing
import os
import signal
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from hans.integrations.torch.checkpoint import CheckpointReader, CheckpointWriter
from hans.integrations.torch.checkpoint.folder import Folder
from hans.integrations.torch.checkpoint.shard_file import ShardFile

WORDS, WIDTH = 8191, 128


def build(seed, sharded=True):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WORDS))
    model[2].weight = model[0].weight
    if sharded:
        fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    return model, torch.optim.AdamW(model.parameters(), lr=1e-4 * (seed + 1))


def state_of(model, optimizer, **options):
    parts = get_state_dict(model, optimizer, options=StateDictOptions(**options))
    return dict(zip(("model", "optimizer"), parts, strict=True))


def train(model, optimizer):
    words = torch.randint(WORDS, (32,))
    nn.functional.cross_entropy(model(words) / WIDTH, words.roll(1)).backward()
    optimizer.step()
    optimizer.zero_grad()


def keep_reference(model, optimizer, path):
    whole = state_of(model, optimizer, full_state_dict=True)
    if dist.get_rank() == 0:
        torch.save(whole, path)


def save(folder):
    model, optimizer = build(0)
    train(model, optimizer)
    dcp.save(state_of(model, optimizer), storage_writer=CheckpointWriter(folder / "first"))
    keep_reference(model, optimizer, folder / "first.pt")

    train(model, optimizer)
    keep_reference(model, optimizer, folder / "second.pt")
    writer = CheckpointWriter(folder / "second", base=folder / "first")
    group = dist.new_group(backend="gloo")
    saving = dcp.async_save(state_of(model, optimizer), storage_writer=writer, process_group=group)
    train(model, optimizer)
    saving.result()

    replicated = build(0, sharded=False)[0].state_dict()
    dcp.save(replicated, storage_writer=CheckpointWriter(folder / "replicated"))

    unstorable = {"kept": torch.ones(9)} if dist.get_rank() == 0 else {"refused": range(3)}
    try:
        dcp.save(unstorable, storage_writer=CheckpointWriter(folder / "failed"))
    except dcp.CheckpointException as error:
        (folder / f"error-{dist.get_rank()}").write_text(str(error))

    # Last, rank 1 is killed in mid-save. The other rank's error is expected.
    if dist.get_rank() == 1:
        append = ShardFile.append

        def append_and_die(file, *arguments):
            append(file, *arguments)
            file._stream.synchronize()
            os.kill(os.getpid(), signal.SIGKILL)

        ShardFile.append = append_and_die
    dcp.save(
        state_of(model, optimizer), storage_writer=CheckpointWriter(folder / "killed", base=folder / "second")
    )


def load(folder):
    sizes, read_range = [], Folder.read_range
    Folder.read_range = lambda *given: (sizes.append(given[-1]), read_range(*given))[1]
    for name in ("second", "first"):
        sizes.clear()
        model, optimizer = build(1)
        state = state_of(model, optimizer)
        dcp.load(state, storage_reader=CheckpointReader(folder / name))
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        keep_reference(model, optimizer, folder / f"{name}-loaded.pt")
    (folder / f"bytes-read-{dist.get_rank()}").write_text(str(sum(sizes)))
    dist.barrier()
    dist.destroy_process_group()


def run_rank(folder, job, rank, world_size):
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store = dist.FileStore(str(folder / f"{job}.store"), world_size)
    dist.init_process_group(
        "gloo", store=store, rank=rank, world_size=world_size, timeout=timedelta(seconds=90)
    )
    {"save": save, "load": load}[job](folder)


if __name__ == "__main__":
    folder, job, world_size = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    importlib.import_module("torch._dynamo")  # once for all ranks; each optimizer would
    start = multiprocessing.get_context("fork").Process
    processes = [start(target=run_rank, args=(folder, job, rank, world_size)) for rank in range(world_size)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(180)
        process.kill()
        print(process.exitcode)
