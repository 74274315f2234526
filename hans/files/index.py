"""The container's index: the tensors, and each record's lengths and checksum, as JSON under zstd."""

import json
from dataclasses import dataclass
from typing import Any

import zstandard

from hans.codec._checksum import checksum
from hans.core import dtypes
from hans.core.errors import CorruptDataError, ParameterError
from hans.files import records
from hans.files.contents import Contents, NotUnderstood, Tensor
from hans.files.sources import Source


@dataclass
class Index:
    contents: Contents
    sizes: list[int]  # of each record, in the original
    lengths: list[int]  # and in the container
    checks: list[int]  # each record's `content`


def pack_index(index: Index, position: int) -> bytes:
    """The index record, for `position` in the container, and the trailer."""
    contents, size = index.contents, sum(index.sizes)
    fields = {
        "format": contents.format,
        "problem": contents.problem,
        "metadata": contents.metadata,
        "tensors": [
            [t.name, _dtype_field(t.dtype), t.shape, t.offset, t.strides, t.declared]
            for t in contents.tensors
        ],
        "sizes": index.sizes,
        "lengths": index.lengths,
        "checks": index.checks,
    }
    text = json.dumps(fields, separators=(",", ":")).encode()
    if len(text) > records.MAX_INDEX:
        raise ParameterError(f"the list of tensors takes more than {records.MAX_INDEX} bytes")
    payload = zstandard.compress(text, 6)
    header = records.record_header(records.Kind.INDEX, b"", len(payload), size, 0, checksum(payload))
    return header + payload + records.trailer(position, size)


def find_index(source: Source) -> Index:
    """Read the index of a seekable container, from its end."""
    size = source.size or 0
    tail = source.read(max(size - records.TRAILER.size, 0), records.TRAILER.size).ljust(records.TRAILER.size)
    position, original_size, _ = records.TRAILER.unpack(tail)
    if tail != records.trailer(position, original_size) or position >= size:
        raise CorruptDataError(f"{source.name} is truncated, or its last bytes are damaged")
    return read_index(source, records.read_record(source, position, original_size))


def read_index(source: Source, record: records.Record) -> Index:
    """Read the index from its record on, and check that the container ends there."""
    position = record.payload_start - len(record.note) - records.HEADER.size
    payload = source.read(record.payload_start, record.payload_size)
    if record.kind != records.Kind.INDEX or checksum(payload) != record.content:
        raise CorruptDataError(f"{source.name} is damaged or truncated in its index")
    tail = source.read(record.end, records.TRAILER.size + 1)
    if tail[: records.TRAILER.size] != records.trailer(position, record.offset):
        raise CorruptDataError(f"{source.name} is truncated, or its last bytes are damaged")
    if len(tail) > records.TRAILER.size:
        raise CorruptDataError(f"{source.name} is followed by bytes that are not its own")
    try:
        if not 0 <= zstandard.frame_content_size(payload) <= records.MAX_INDEX:
            raise ValueError("too large")
        index = _parse(json.loads(zstandard.decompress(payload)))
        if (
            not all(type(number) is int and number > 0 for number in index.sizes + index.lengths)
            or not len(index.sizes) == len(index.lengths) == len(index.checks)
            or (sum(index.sizes), records.PREAMBLE.size + sum(index.lengths)) != (record.offset, position)
            or any(tensor.nbytes and tensor.end > record.offset for tensor in index.contents.tensors)
        ):
            raise ValueError("its numbers do not add up")
    except (zstandard.ZstdError, ValueError, TypeError, LookupError, RecursionError, NotUnderstood) as error:
        raise CorruptDataError(f"{source.name} has a malformed index: {error}") from error
    return index


def _dtype_field(dtype: dtypes.DType) -> Any:
    return [dtypes.to_text(dtype).decode()] if dtype.code == dtypes.DESCRIBED else dtype.name


def _parse(fields: dict[str, Any]) -> Index:
    tensors = [
        Tensor(
            name,
            dtypes.BY_NAME[dtype] if isinstance(dtype, str) else dtypes.from_text(str(dtype[0]).encode()),
            tuple(shape),
            offset,
            None if strides is None else tuple(strides),
            None if declared is None else (str(declared[0]), tuple(declared[1])),
        )
        for name, dtype, shape, offset, strides, declared in fields["tensors"]
    ]
    contents = Contents(str(fields["format"]), tensors, [], fields["metadata"], fields["problem"])
    return Index(contents, list(fields["sizes"]), list(fields["lengths"]), list(fields["checks"]))
