"""Tiny models as folders, and what a folder holds."""

import os
import random

import numpy as np
import safetensors.numpy

MANIFEST, MARK = "hans-manifest.json", "hans-unfinished.txt"


def shard(seed, count=300):
    return safetensors.numpy.save({"w": np.random.default_rng(seed).normal(0, 0.02, count).astype("f4")})


def make(root, entries):
    """Bytes make a file, text a symbolic link, a tuple a hard link, and None a folder."""
    root.mkdir(parents=True, exist_ok=True)
    for name, value in entries.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if value is None:
            path.mkdir(exist_ok=True)
        elif isinstance(value, str):
            path.symlink_to(value)
        elif isinstance(value, tuple):
            os.link(root / value[0], path)
        else:
            path.write_bytes(value)
    return root


def sharded(seed, count=2):
    names = (f"model-{number + 1:05}-of-{count:05}.safetensors" for number in range(count))
    return {"config.json": b'{"seed": %d}' % seed} | {n: shard(10 * seed + i) for i, n in enumerate(names)}


def cache():
    """As huggingface_hub lays it out, with two revisions that share their weights."""
    entries = {"blobs/aa": shard(1, 20_000), "blobs/bb": random.Random(0).randbytes(50), "refs/main": b"r1"}
    for revision in ("r1", "r2"):
        entries[f"snapshots/{revision}/model.safetensors"] = "../../blobs/aa"
        entries[f"snapshots/{revision}/config.json"] = "../../blobs/bb"
    return entries


def listing(root, with_partial=True):
    """Files' bytes and links' text, by path."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (root / folder / name for name in folders + files):
            name = path.relative_to(root).as_posix()
            if (path.is_symlink() or path.is_file()) and (with_partial or ".hans-partial" not in name):
                found[name] = os.readlink(path) if path.is_symlink() else path.read_bytes()
    return found


def disk_use(root):
    statuses = (path.lstat() for path in root.rglob("*") if path.is_file() and not path.is_symlink())
    return sum({status.st_ino: status.st_size for status in statuses}.values())
