"""safetensors: a length, a JSON header, and the tensors' bytes."""

import json
import math
from functools import lru_cache
from itertools import accumulate, pairwise
from json.encoder import encode_basestring_ascii
from typing import Any

from hans.core.dtypes import BY_NAME, SAFETENSORS_NAMES, UINT8, DType
from hans.core.errors import ParameterError
from hans.core.limits import MAX_HEADER
from hans.core.view import TensorView
from hans.files.formats._tensor import Tensor, are_sizes
from hans.files.formats.contents import Contents
from hans.files.formats.header_reader import HeaderReader
from hans.files.formats.json_limits import check_list_of_tensors
from hans.files.formats.problems import NotUnderstood
from hans.files.io.sources import Source

_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
LABELS = {BY_NAME[name]: label for label, name in SAFETENSORS_NAMES.items() if not label.startswith("F6_")}


def read(source: Source) -> Contents:
    reader = HeaderReader(source)
    length = reader.unpack("Q")
    reader.require(length)
    check_list_of_tensors(reader.look_ahead(length), lists_per_tensor=2)
    header = json.loads(reader.read(length).decode())
    metadata = header.pop("__metadata__", None)
    if metadata is not None and not all(isinstance(value, str) for value in metadata.values()):
        raise NotUnderstood("its metadata holds more than strings")
    tensors = [_tensor(name, entry, reader.position) for name, entry in header.items()]
    return Contents("safetensors", tensors, list(tensors), metadata)


def _tensor(name: str, entry: dict[str, Any], data_start: int) -> Tensor:
    label, shape, (start, end) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
    if not are_sizes((*shape, start, end)):
        raise NotUnderstood(f"tensor {name!r} has an impossible shape or position")
    dtype = BY_NAME[SAFETENSORS_NAMES[label]] if label in SAFETENSORS_NAMES else None
    if dtype and math.prod(shape) * _PACKED_BITS.get(label, 8 * dtype.itemsize) != 8 * (end - start):
        raise NotUnderstood(f"the shape of tensor {name!r} does not match its {end - start} bytes")
    if dtype and label not in _PACKED_BITS:
        return Tensor(name, dtype, shape, data_start + start)
    is_pairs = label == "F4" and shape[-1] % 2 == 0
    stored_shape = (*shape[:-1], shape[-1] // 2) if is_pairs else (end - start,)
    return Tensor(name, dtype or UINT8, stored_shape, data_start + start, declared=(str(label), shape))


def write_header(views: dict[str, TensorView], metadata: dict[str, str] | None) -> tuple[bytes, Contents]:
    """The start of a file of these tensors, end to end, and what `read` would find in it."""
    fields = [] if metadata is None else [f'"__metadata__":{json.dumps(metadata, separators=(",", ":"))}']
    starts = list(accumulate((view.nbytes for view in views.values()), initial=0))
    described = [_describe(view.dtype, view.shape) for view in views.values()]
    for name, (text, _), (start, end) in zip(views, described, pairwise(starts), strict=True):
        fields.append(f'{encode_basestring_ascii(name)}:{{{text},"data_offsets":[{start},{end}]}}')
    header = f"{{{','.join(fields)}}}".encode()
    header += b" " * (-len(header) % 8)
    if (size := 8 + len(header)) > MAX_HEADER:
        raise ParameterError(
            f"the names and metadata take {len(header)} bytes, and safetensors allows {MAX_HEADER}"
        )
    tensors = [
        Tensor(name, view.dtype, view.shape, size + start, None, declared)
        for (name, view), (_, declared), start in zip(views.items(), described, starts[:-1], strict=True)
    ]
    contents = Contents("safetensors", tensors, list(tensors), metadata)
    return len(header).to_bytes(8, "little") + header, contents


@lru_cache(256)
def _describe(dtype: DType, shape: tuple[int, ...]) -> tuple[str, tuple[str, tuple[int, ...]] | None]:
    """Two fields of a tensor's entry, and its `declared`."""
    label = LABELS[dtype]
    shape = (*shape[:-1], 2 * shape[-1]) if label == "F4" else shape
    return f'"dtype":"{label}","shape":[{",".join(map(str, shape))}]', (
        label,
        shape,
    ) if label == "F4" else None
