"""A distributed checkpoint. Parts: the index's JSON, that of a tagged value, and a shard file."""

import contextlib
import functools
import io
import json
import warnings
from collections import Counter, OrderedDict

import fsspec
import numpy as np
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.metadata import MetadataIndex, TensorStorageMetadata
from torch.distributed.checkpoint.planner import LoadItemType, LoadPlan, ReadItem

from fuzz import parts
from fuzz.checks import MAX_OUTPUT, MAX_TENSORS_READ, attempt
from hans import compress, decompress
from hans.integrations.torch.checkpoint import CheckpointReader, CheckpointWriter, index, values

SHARD, BASE_ID = "0123456789abcdef.hans-shards", "the base"
FILES = fsspec.filesystem("memory")
WEIGHT = torch.arange(160.0).reshape(10, 16)


class Planner:
    """Takes what it is given. torch's own would unpickle it."""

    def resolve_tensor(self, request):
        return torch.empty(request.lengths)

    def commit_tensor(self, request, tensor):
        assert tensor.shape == request.lengths

    def load_bytes(self, request, value):
        assert isinstance(value, io.BytesIO)


def run(data):
    _write_base()
    options, (text, value, shard, *_) = parts.split(data, 3)
    FILES.pipe_file(f"/fuzz/new/{index.INDEX_NAME}", data[1:] if options & parts.AS_IT_IS else _sealed(text))
    FILES.pipe_file(f"/fuzz/new/{SHARD}", SHARD.encode() + shard)
    attempt(_load, CheckpointReader("memory://fuzz/new", threads=1, max_output_size=MAX_OUTPUT))
    attempt(values.for_planner, value, "the value", MAX_OUTPUT)


def _load(reader):
    metadata = reader.read_metadata()
    reader.set_up_storage_reader(metadata, True)
    for request in list(_requests(metadata))[:MAX_TENSORS_READ]:
        attempt(reader.read_data, LoadPlan([request]), Planner())


def _requests(metadata):
    for name, item in metadata.state_dict_metadata.items():
        if not isinstance(item, TensorStorageMetadata):
            yield ReadItem(LoadItemType.BYTE_IO, None, None, MetadataIndex(name), None, None)
            continue
        for chunk in item.chunks:
            lengths = torch.Size(
                min(length, 16 if axis < 3 else 1) for axis, length in enumerate(chunk.sizes)
            )
            start = torch.Size([0] * len(lengths))
            yield ReadItem(
                LoadItemType.TENSOR, None, None, MetadataIndex(name, chunk.offsets), start, lengths
            )


def _sealed(text):
    frame = compress(text, threads=1)
    return index._preamble(index.VERSION, frame) + frame


def _saved(name, state, **options):
    """The index's JSON and the shard file's frames, with the random names in them made fixed."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        writer = CheckpointWriter(f"memory://fuzz/{name}", overwrite=True, **options)
        dcp.save(state, storage_writer=writer, no_dist=True)
    text = decompress(FILES.cat_file(f"/fuzz/{name}/{index.INDEX_NAME}")[index.PREAMBLE.size :])
    (path,) = FILES.glob(f"/fuzz/{name}/*.hans-shards")
    text = text.replace(json.loads(text)["save_id"].encode(), BASE_ID.encode())
    shard = FILES.cat_file(path)[len(SHARD) :]
    with contextlib.suppress(FileNotFoundError):
        FILES.rm(f"/fuzz/{name}", recursive=True)
    return text.replace(path[-len(SHARD) :].encode(), SHARD.encode()), shard


@functools.cache
def _write_base():
    text, shard = _saved("base", {"w": WEIGHT})
    FILES.pipe_file(f"/fuzz/base/{index.INDEX_NAME}", _sealed(text))
    FILES.pipe_file(f"/fuzz/base/{SHARD}", SHARD.encode() + shard)


def seeds():
    _write_base()
    state = {"w": WEIGHT + 1, "more": {"step": 7, "scalar": torch.tensor(3), "empty": torch.ones(2, 0)}}
    plain, delta = _saved("seed", state), _saved("seed", state, base="memory://fuzz/base")
    others = [
        [
            None,
            1.5,
            "text",
            (1, 2j),
            {3},
            frozenset([4]),
            torch.Size([5]),
            torch.float16,
            torch.device("cpu"),
        ],
        OrderedDict(a=Counter("aab"), b={1: b"bytes"}, c=torch.ones(2), d=np.ones(2), e=np.float32(1)),
    ]
    for (text, shard), value in zip((plain, delta), others, strict=True):
        yield parts.join(0, text, json.dumps(values.to_json(value, "value")).encode(), shard)
    yield parts.join(parts.AS_IT_IS, _sealed(plain[0]))
