"""The file that describes a checkpoint. It is written last: a folder without it is incomplete."""

import json
import re
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorProperties,
    TensorStorageMetadata,
)

from hans.codec._checksum import checksum
from hans.codec.round_trip import compress, decompress
from hans.core.errors import CorruptDataError, UnsupportedFormatError
from hans.integrations.torch.checkpoint.folder import Folder
from hans.integrations.torch.checkpoint.values import from_json, to_json

INDEX_NAME = "checkpoint.hans-index"
SHARD_NAME = re.compile(r"[0-9a-f]{16}\.hans-shards")
MAGIC, VERSION = b"\x89HNC", 1
PREAMBLE = struct.Struct("<4sII")  # magic, version, and the CRC-32C of the version and the frame that follows
MAX_INDEX_SIZE = 1 << 31


class Key(NamedTuple):
    """An item's name, and where a tensor's chunk starts."""

    name: str
    offsets: tuple[int, ...]

    @classmethod
    def of(cls, index: MetadataIndex) -> "Key":
        return cls(index.fqn, tuple(index.offset or ()))


class Place(NamedTuple):
    """Where a frame lies, and the key of the item in the base that it is a delta from."""

    file: str
    start: int
    size: int
    head_size: int
    base_key: Key | None


class BaseLink(NamedTuple):
    route: str
    save_id: str


@dataclass(frozen=True)
class Index:
    """`depth` counts the checkpoints behind this one that loading it needs."""

    save_id: str
    base: BaseLink | None
    depth: int
    metadata: Metadata
    places: dict[Key, Place]


def write_index(folder: Folder, index: Index) -> None:
    document = {
        "save_id": index.save_id,
        "base": index.base,
        "depth": index.depth,
        "items": {name: _describe(item) for name, item in index.metadata.state_dict_metadata.items()},
        "planner_data": to_json(index.metadata.planner_data, "the planner's data"),
        "places": list(index.places.items()),
    }
    frame = compress(json.dumps(document, separators=(",", ":")).encode(), level="small")
    folder.replace(INDEX_NAME, _preamble(VERSION, frame) + frame)


def read_index(folder: Folder) -> Index:
    try:
        data = folder.read(INDEX_NAME)
    except FileNotFoundError:
        raise _why_missing(folder) from None
    version = PREAMBLE.unpack_from(data)[1] if len(data) >= PREAMBLE.size else VERSION
    frame = data[PREAMBLE.size :]
    if not data.startswith(_preamble(version, frame)):
        raise CorruptDataError(f"{folder}/{INDEX_NAME} is truncated or damaged")
    if version != VERSION:
        raise UnsupportedFormatError(f"{folder} has format version {version}; upgrade hans to read it")
    try:
        return _parse(json.loads(decompress(frame, max_output_size=MAX_INDEX_SIZE)))
    except (CorruptDataError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise CorruptDataError(f"{folder}/{INDEX_NAME} is malformed: {error}") from error


def _preamble(version: int, frame: bytes) -> bytes:
    return PREAMBLE.pack(MAGIC, version, checksum(frame, checksum(version.to_bytes(4, "little"))))


def _why_missing(folder: Folder) -> Exception:
    if not folder.exists():
        return FileNotFoundError(f"there is no checkpoint at {folder}")
    if folder.exists(".metadata"):
        return UnsupportedFormatError(f"{folder} was written by torch: read it with FileSystemReader")
    return CorruptDataError(f"{folder} is incomplete: it has no {INDEX_NAME}, so no save there has finished")


def _describe(item: TensorStorageMetadata | BytesStorageMetadata) -> Any:
    if isinstance(item, BytesStorageMetadata):
        return None
    return {
        "dtype": to_json(item.properties.dtype, "a dtype"),
        "requires_grad": item.properties.requires_grad,
        "shape": item.size,
        "chunks": [(chunk.offsets, chunk.sizes) for chunk in item.chunks],
    }


def _rebuild(item: Any) -> TensorStorageMetadata | BytesStorageMetadata:
    if item is None:
        return BytesStorageMetadata()
    return TensorStorageMetadata(
        TensorProperties(dtype=from_json(item["dtype"]), requires_grad=item["requires_grad"]),
        torch.Size(item["shape"]),
        [ChunkStorageMetadata(torch.Size(offsets), torch.Size(sizes)) for offsets, sizes in item["chunks"]],
    )


def _parse(document: Any) -> Index:
    places = {}
    for (name, offsets), (file, start, size, head_size, base) in document["places"]:
        if not SHARD_NAME.fullmatch(file) or not 0 < head_size <= size or start < 0:
            raise ValueError(f"{name} has an impossible place")
        base_key = None if base is None else Key(base[0], tuple(base[1]))
        places[Key(name, tuple(offsets))] = Place(file, start, size, head_size, base_key)
    items = {name: _rebuild(item) for name, item in document["items"].items()}
    return Index(
        document["save_id"],
        None if document["base"] is None else BaseLink(*document["base"]),
        int(document["depth"]),
        Metadata(items, planner_data=from_json(document["planner_data"])),
        places,
    )
