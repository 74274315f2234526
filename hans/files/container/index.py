"""The container's index: the tensors, and each record's lengths and checksum, as JSON under zstd."""

import json
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import zstandard

from hans.codec import LEVELS, checksum
from hans.core import dtypes
from hans.core.errors import CorruptDataError, HansError, ParameterError, UnsupportedFormatError
from hans.core.limits import MAX_INDEX
from hans.core.results import check_index_size
from hans.files.container import records
from hans.files.container._runs import Record, read_record, record_header
from hans.files.container.base_hint import BaseHint, parse_hint
from hans.files.container.loans import is_lender_name
from hans.files.formats._tensor import Tensor
from hans.files.formats.contents import Contents
from hans.files.formats.json_limits import check_list_of_tensors
from hans.files.formats.problems import NotUnderstood, PastLimit
from hans.files.io.sources import PIECE, Source

_KEYS = {"format", "problem", "metadata", "tensors", "sizes", "lengths", "checks", "lenders"}
_MAX_WINDOW = 8 << 20  # the most that the Zstandard format asks every decoder to support


class _ForeignDtype(Exception):
    """A tensor's dtype is one that this NumPy cannot build."""


class Index(NamedTuple):
    contents: Contents
    sizes: list[int]  # of each record, in the original
    lengths: list[int]  # and in the container
    checks: list[int]  # each record's `content`
    base: BaseHint | None = None
    lenders: tuple[str, ...] = ()
    level: str | None = None  # of a borrower, which is coded anew when a lender goes

    def extend(self, entries: Sequence[records.Entry]) -> None:
        for column, values in zip(
            (self.sizes, self.lengths, self.checks), zip(*entries, strict=True), strict=True
        ):
            column += values


def pack_index(index: Index, position: int, name: str) -> bytes:
    """The index record, for `position` in the container, and the trailer."""
    text, size = _as_json(index), sum(index.sizes)
    if len(text) > MAX_INDEX:  # the file can still be restored
        problem = f"it is past a limit: the list of its tensors takes more than {MAX_INDEX} bytes"
        warnings.warn(f"{name}: {problem}", stacklevel=2)
        text = _as_json(index._replace(contents=Contents(index.contents.format, problem=problem)))
    if len(text) > MAX_INDEX:
        raise ParameterError(
            f"{name} is too large: the list of its records takes more than {MAX_INDEX} bytes"
        )
    payload = zstandard.compress(text, 6)
    header = record_header(records.Kind.INDEX, b"", len(payload), size, 0, checksum(payload))
    return header + payload + records.trailer(position, size)


def find_index(source: Source, flags: int, max_output_size: int | None) -> Index:
    return read_index(source, find_index_record(source, flags), flags, max_output_size)


def find_index_record(source: Source, flags: int) -> Record:
    """Of a seekable container, from its end."""
    size = source.size or 0
    tail = source.read(max(size - records.TRAILER.size, 0), records.TRAILER.size).ljust(records.TRAILER.size)
    position, original_size, _ = records.TRAILER.unpack(tail)
    if tail != records.trailer(position, original_size) or position >= size:
        raise CorruptDataError(f"{source.name} is truncated, or its last bytes are damaged")
    source.expect([(position, size)], at_once=True)
    return read_record(source, position, original_size, flags)


def find_hint(source: Source, max_output_size: int | None = None) -> BaseHint | None:
    """What a delta says of its base, if its index is within reach and intact."""
    if source.size is None or not records.is_delta(source):
        return None
    try:
        return find_index(source, records.read_flags(source), max_output_size).base
    except HansError:
        return None


def find_lenders(source: Source, flags: int, max_output_size: int | None) -> tuple[str, ...]:
    """For a pass over the records, which a damaged index must not stop."""
    if source.size is None or not flags & records.HAS_LENDERS:
        return ()
    try:
        return find_index(source, flags, max_output_size).lenders
    except CorruptDataError:
        return ()


def read_index(source: Source, record: Record, flags: int, max_output_size: int | None) -> Index:
    """Read the index from its record on, and check that the container ends there."""
    position = record.start
    payload = source.read(record.payload_start, record.payload_size)
    if record.kind != records.Kind.INDEX or checksum(payload) != record.content:
        raise CorruptDataError(f"{source.name} is damaged or truncated in its index")
    tail = source.read(record.end, records.TRAILER.size + 1)
    if tail[: records.TRAILER.size] != records.trailer(position, record.offset):
        raise CorruptDataError(f"{source.name} is truncated, or its last bytes are damaged")
    if len(tail) > records.TRAILER.size:
        raise CorruptDataError(f"{source.name} is followed by bytes that are not its own")
    try:
        index = _parse(source, json.loads(_expand(source, payload, max_output_size).decode()))
        _check_numbers(index, record.offset, position)
        if bool(index.lenders) != bool(flags & records.HAS_LENDERS):
            raise ValueError("it and the preamble disagree on whether there are lenders")
    except ParameterError:
        raise
    except PastLimit as error:
        raise UnsupportedFormatError(f"the index of {source.name} cannot be read: {error}") from error
    except (zstandard.ZstdError, ValueError, TypeError, LookupError, NotUnderstood) as error:
        raise CorruptDataError(f"{source.name} has a malformed index: {error!s:.200}") from error
    return index


def _as_json(index: Index) -> bytes:
    contents = index.contents
    fields: dict[str, Any] = {
        "format": contents.format,
        "problem": contents.problem,
        "metadata": contents.metadata,
        "tensors": [
            (t.name, _dtype_field(t.dtype), t.shape, t.offset, t.strides, t.declared)
            for t in contents.tensors
        ],
        "sizes": index.sizes,
        "lengths": index.lengths,
        "checks": index.checks,
    }
    if index.base:
        fields["_base"] = index.base.as_json()
    if index.lenders:
        fields |= {"lenders": index.lenders, "_level": index.level}
    return json.dumps(fields, separators=(",", ":"), check_circular=False).encode()


def _dtype_field(dtype: dtypes.DType) -> Any:
    return [dtypes.to_text(dtype).decode()] if dtype.code == dtypes.DESCRIBED else dtype.name


def _expand(source: Source, payload: bytes, max_output_size: int | None) -> bytes:
    """A first pass keeps nothing, so that the size is known to be true before it is allocated."""
    size = zstandard.frame_content_size(payload)
    if size > MAX_INDEX:
        raise PastLimit(f"it takes more than {MAX_INDEX} bytes")
    check_index_size(size, max_output_size, source.name)
    check_list_of_tensors(_pieces(payload, size), lists_per_tensor=1)
    return zstandard.ZstdDecompressor().decompress(payload, allow_extra_data=False)


def _pieces(payload: bytes, size: int) -> Iterator[bytes]:
    reader = zstandard.ZstdDecompressor(max_window_size=_MAX_WINDOW).stream_reader(payload)
    while size > 0 and (piece := reader.read(min(size, PIECE))):
        size -= len(piece)
        yield piece
    if size:
        raise ValueError("it does not have the size that it declares")


def _parse(source: Source, fields: Any) -> Index:
    if unknown := {key for key in _typed(fields, dict) if not key.startswith("_")} - _KEYS:
        raise records.unknown(source.name, f"the unknown key {min(unknown)!r:.80} in its index")
    metadata, problem = _typed(fields["metadata"], dict | None), _typed(fields["problem"], str | None)
    try:
        tensors = _parse_tensors(source, _typed(fields["tensors"], list))
    except _ForeignDtype as error:  # such as another processor's long double; the file can still be restored
        tensors, problem = [], str(error)
    for value in (metadata or {}).values():
        _typed(value, str)
    contents = Contents(_typed(fields["format"], str), tensors, [], metadata, problem)
    sizes, lengths, checks = (_typed(fields[key], list) for key in ("sizes", "lengths", "checks"))
    lenders = tuple(_typed(fields.get("lenders", []), list))
    if not all(map(is_lender_name, lenders)):
        raise ValueError("a lender's name is not a container's path within an archive")
    level = fields["_level"] if fields.get("_level") in LEVELS else None
    return Index(contents, sizes, lengths, checks, parse_hint(fields.get("_base")), lenders, level)


def _parse_tensors(source: Source, entries: list[Any]) -> list[Tensor]:
    return [
        Tensor(
            name,
            (type(dtype) is str and dtypes.BY_NAME.get(dtype)) or _parse_dtype(source, dtype),
            tuple(_typed(shape, list)),
            offset,
            None if strides is None else tuple(_typed(strides, list)),
            None if declared is None else _parse_declared(*declared),
        )
        for name, dtype, shape, offset, strides, declared in entries
    ]


def _parse_dtype(source: Source, field: Any) -> dtypes.DType:
    """One that has no name here."""
    if not isinstance(field, str):
        (text,) = _typed(field, list)
        try:
            return dtypes.from_text(_typed(text, str).encode())
        except UnsupportedFormatError as error:
            raise _ForeignDtype(error) from error
    raise records.unknown(source.name, f"the unknown dtype {field!r:.80} in its index")


def _parse_declared(label: Any, shape: Any) -> tuple[str, tuple[int, ...]]:
    return label, tuple(_typed(shape, list))


def _typed(value: Any, kind: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"it has a value of the wrong type, {type(value).__name__}")
    return value


def _check_numbers(index: Index, original_size: int, position: int) -> None:
    """The bounds on a record keep a container from claiming more than its length could hold."""
    if (
        set(map(type, index.sizes + index.lengths + index.checks)) - {int}
        or not len(index.sizes) == len(index.lengths) == len(index.checks)
        or not _are_within(index.sizes, 1, records.MAX_PIECE)
        or not _are_within(index.lengths, records.MIN_RECORD, records.MAX_RECORD)
        or (sum(index.sizes), records.PREAMBLE.size + sum(index.lengths)) != (original_size, position)
        or any(tensor.nbytes and tensor.end > original_size for tensor in index.contents.tensors)
    ):
        raise ValueError("its numbers do not add up")


def _are_within(numbers: list[int], low: int, high: int) -> bool:
    return not numbers or (low <= min(numbers) and max(numbers) <= high)
