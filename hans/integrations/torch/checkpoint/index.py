"""The file that describes a checkpoint. It is written last: a folder without it is incomplete."""

import json
import os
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

from hans.api.round_trip import compress
from hans.codec import checksum
from hans.core.errors import CorruptDataError, ParameterError, UnsupportedFormatError
from hans.core.limits import MAX_CHAIN, MAX_CHECKPOINT_INDEX, MAX_RANK
from hans.core.results import check_index_size
from hans.files.formats._tensor import are_sizes
from hans.files.formats.json_limits import check_nesting
from hans.files.formats.problems import PastLimit, TooManyDimensions
from hans.integrations.torch.checkpoint.folder import Folder
from hans.integrations.torch.checkpoint.parsing import parse_json_frame, parsing, unknown
from hans.integrations.torch.checkpoint.values import Rebuilder, to_json

INDEX_NAME = "checkpoint.hans-index"
SHARD_NAME = re.compile(r"[0-9a-f]{16}\.hans-shards")
MAGIC, VERSION = b"\x89HNC", 1
PREAMBLE = struct.Struct("<4sII")  # magic, version, and the CRC-32C of the version and the frame that follows
_KEYS = {"save_id", "base", "depth", "items", "planner_data", "places"}
_TENSOR_KEYS = {"dtype", "requires_grad", "shape", "chunks"}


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

    def files(self) -> set[str]:
        return {place.file for place in self.places.values()}


def encode_index(folder: Folder, index: Index) -> bytes:
    document = {
        "save_id": index.save_id,
        "base": index.base,
        "depth": index.depth,
        "items": {name: _describe(item) for name, item in index.metadata.state_dict_metadata.items()},
        "planner_data": to_json(index.metadata.planner_data, "the planner's data"),
        "places": list(index.places.items()),
    }
    text = json.dumps(document, separators=(",", ":")).encode()
    try:
        _check_size(len(text))
        check_nesting([text])
    except PastLimit as error:
        raise ParameterError(f"the index of {folder} cannot be written: {error}") from error
    frame = compress(text, level="small")
    return _preamble(VERSION, frame) + frame


def read_index(folder: Folder, max_output_size: int | None = None) -> Index:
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

    def check_size(size: int) -> None:
        _check_size(size)
        check_index_size(size, max_output_size, folder)

    with parsing(f"{folder}/{INDEX_NAME}"):
        return _parse(parse_json_frame(frame, check_size), Rebuilder(max_output_size))


def _check_size(size: int) -> None:
    if size > MAX_CHECKPOINT_INDEX:
        raise PastLimit(f"it takes more than {MAX_CHECKPOINT_INDEX} bytes")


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


def _rebuild(item: Any, values: Rebuilder) -> TensorStorageMetadata | BytesStorageMetadata:
    if item is None:
        return BytesStorageMetadata()
    _check_keys(item, _TENSOR_KEYS)
    dtype, shape = values.from_json(item["dtype"]), _size(item["shape"])
    chunks = [ChunkStorageMetadata(_size(offsets), _size(sizes)) for offsets, sizes in item["chunks"]]
    if not isinstance(dtype, torch.dtype) or not isinstance(item["requires_grad"], bool):
        raise TypeError("a tensor has impossible properties")
    if any(not len(shape) == len(chunk.offsets) == len(chunk.sizes) for chunk in chunks):
        raise ValueError("a chunk does not have its tensor's dimensions")
    return TensorStorageMetadata(
        TensorProperties(dtype=dtype, requires_grad=item["requires_grad"]), shape, chunks
    )


def _parse(document: Any, values: Rebuilder) -> Index:
    _check_keys(document, _KEYS)
    places = {}
    for key, (file, start, size, head_size, base) in document["places"]:
        if not (SHARD_NAME.fullmatch(file) and are_sizes((start, size, head_size)) and 0 < head_size <= size):
            raise ValueError(f"{_key(*key).name} has an impossible place")
        places[_key(*key)] = Place(file, start, size, head_size, None if base is None else _key(*base))
    link, depth = (
        None if document["base"] is None else BaseLink(*map(_text, document["base"])),
        document["depth"],
    )
    if not are_sizes([depth]) or (link is None) != (depth == 0):
        raise ValueError("its depth is impossible")
    if depth > MAX_CHAIN:
        raise PastLimit(f"it needs more than {MAX_CHAIN} earlier checkpoints")
    if link and b"\0" in os.fsencode(link.route):
        raise ValueError("the route to its base is no path")
    items = {name: _rebuild(item, values) for name, item in document["items"].items()}
    metadata = Metadata(items, planner_data=values.from_json(document["planner_data"]))
    return Index(_text(document["save_id"]), link, depth, metadata, places)


def _check_keys(fields: dict[str, Any], known: set[str]) -> None:
    if extra := [key for key in fields.keys() - known if not key.startswith("_")]:
        raise unknown("key", min(extra))


def _key(name: Any, offsets: Any) -> Key:
    return Key(_text(name), tuple(_size(offsets)))


def _size(numbers: Any) -> torch.Size:
    if not isinstance(numbers, list) or not are_sizes(numbers):
        raise ValueError("it has an impossible shape or position")
    if len(numbers) > MAX_RANK:
        raise TooManyDimensions
    return torch.Size(numbers)


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("a name is not text")
    return value
