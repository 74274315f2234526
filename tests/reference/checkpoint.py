"""A folder of shard files, and its index."""

import json
import math
import re
from typing import NamedTuple

from .conventions import Cursor, crc, require, require_known
from .dtypes import ITEMSIZES
from .features import meet
from .frame import HAS_BASE, RAW_BYTES, read_frame
from .tagged_value import read_tagged

INDEX_KEYS = {"save_id", "base", "depth", "items", "places", "planner_data"}
TENSOR_KEYS = {"dtype", "requires_grad", "shape", "chunks"}


class Checkpoint(NamedTuple):
    index: dict
    contents: dict  # by key
    items: dict  # by name: a Tensor, or the result of read_tagged


class Tensor(NamedTuple):
    dtype: str
    shape: list
    content: bytes


def read_checkpoint(folder):
    index = _read_index((folder / "checkpoint.hans-index").read_bytes())
    base_contents, depth = {}, 0
    if index["base"] is not None:
        route, save_id = index["base"]
        base = read_checkpoint(folder / route)
        require(base.index["save_id"] == save_id, "the base is the save that was named")
        base_contents, depth = base.contents, base.index["depth"] + 1
    require(index["depth"] == depth, "depth counts the checkpoints behind")
    meet("checkpoint depth", min(depth, 2))
    read_tagged(index["planner_data"])

    contents = {_key(*key): _read_place(folder, base_contents, *place) for key, place in index["places"]}
    starts = {(file, start) for _, (file, start, *_) in index["places"]}
    meet("checkpoint", "tied chunks", when=len(starts) < len(contents))
    meet("checkpoint", "several shard files", when=len({file for file, _ in starts}) > 1)
    items = {
        name: _join_chunks(name, item, contents) if item else read_tagged(json.loads(contents[name, ()]))
        for name, item in index["items"].items()
    }
    return Checkpoint(index, contents, items)


def _key(name, offsets):
    return name, tuple(offsets)


def _read_index(data):
    cursor = Cursor(data)
    require_known(cursor.take(4) == b"\x89HNC", "magic", data[:4])
    version, check, frame = cursor.take(4), cursor.u32(), cursor.rest()
    require(crc(version + frame) == check, "the index matches its checksum")
    require_known(version == b"\1\0\0\0", "version", int.from_bytes(version, "little"))
    frame = read_frame(frame)
    require(frame.flags == RAW_BYTES, "the index is a frame of raw bytes")
    index = json.loads(frame.content)
    _check_keys(index, INDEX_KEYS)
    for item in filter(None, index["items"].values()):
        _check_keys(item, TENSOR_KEYS)
    return index


def _check_keys(fields, known):
    unknown = {key for key in fields if key[:1] != "_"} - known
    require_known(not unknown, "key", unknown)


def _read_place(folder, base_contents, file, start, length, header_length, base_key):
    require(re.fullmatch(r"[0-9a-f]{16}\.hans-shards", file), "a shard file has a plain name")
    data = (folder / file).read_bytes()
    require(data.startswith(file.encode()), "a shard file holds its own name")
    frame = read_frame(data[start : start + length], base_key and base_contents[_key(*base_key)])
    require(bool(frame.flags & HAS_BASE) == bool(base_key), "only a frame with a base has a base key")
    require(frame.header_length == header_length, "a place gives its frame's header length")
    meet("checkpoint", "base key", when=base_key)
    return frame.content


def _join_chunks(name, item, contents):
    tag, dtype = read_tagged(item["dtype"])
    require(tag == "constant" and dtype in ITEMSIZES, "a tensor's dtype is a constant")
    shape, itemsize = item["shape"], ITEMSIZES[dtype]
    meet("checkpoint", "several chunks", when=len(item["chunks"]) > 1)

    content = bytearray(itemsize * math.prod(shape))
    for offsets, sizes in item["chunks"]:
        positions = [0]
        for extent, offset, size in zip(shape, offsets, sizes, strict=True):
            require(offset + size <= extent, "a chunk lies within its tensor")
            positions = [position * extent + offset + i for position in positions for i in range(size)]
        chunk = Cursor(contents[_key(name, offsets)])
        for position in positions:
            content[position * itemsize : (position + 1) * itemsize] = chunk.take(itemsize)
        chunk.finish()
    return Tensor(dtype, shape, bytes(content))
