"""Which tensors are split into fields, and from which of a base's weights they are predicted."""

import math
from typing import NamedTuple

from hans.core.dtypes import BY_NAME, stored_name
from hans.files.container.base import Base
from hans.files.container.quantised._fields import TYPES
from hans.files.container.records import fits_note
from hans.files.formats._tensor import Tensor

_FLOAT_LABELS = {"float32": "F32", "bfloat16": "BF16", "float16": "F16"}
MIN_ALONE = 8 << 10  # bytes; fewer seldom pay for the fields' own headers and tables


class Weights(NamedTuple):
    """A tensor of the base: floats, or blocks that stand for floats."""

    key: str
    label: str
    nbytes: int


class Blocks(NamedTuple):
    """A quantised tensor, at `offset` in its file."""

    label: str
    values: int  # in a block
    size: int  # of a block
    row: int  # blocks
    offset: int
    weights: Weights | None = None


def size_of(label: str, values: int) -> int | None:
    """None unless they are whole blocks."""
    _, block_values, block_size = TYPES[label]
    return None if values % block_values else values // block_values * block_size


def weights_size(head: bytes, size: int) -> int:
    """What a record of blocks reads of its base, going by the two types that its payload starts with."""
    labels = {number: label for label, (number, _, _) in TYPES.items()}
    if len(head) < 2 or head[0] not in labels or head[1] not in labels:
        return 0  # it is for the decoder to say so
    _, values, block_size = TYPES[labels[head[0]]]
    return size_of(labels[head[1]], size // block_size * values) or 0


def label_of(tensor: Tensor) -> str | None:
    """None unless blocks can be predicted from it."""
    blocks = blocks_of(tensor)
    return blocks.label if blocks else _FLOAT_LABELS.get(stored_name(tensor.dtype))


def blocks_of(tensor: Tensor) -> Blocks | None:
    """None unless its rows are whole blocks of a type that can be split."""
    label, shape = tensor.declared or ("", ())
    if label not in TYPES or not shape or not tensor.nbytes:
        return None
    _, values, size = TYPES[label]
    if values == 1 or shape[-1] % values or size_of(label, math.prod(shape)) != tensor.nbytes:
        return None
    return Blocks(label, values, size, shape[-1] // values, tensor.offset)


def plan_blocks(tensor: Tensor, level: str, base: Base | None, place: str) -> Blocks | None:
    """Without weights to predict from, `fast` keeps to what the first release reads."""
    if not (blocks := blocks_of(tensor)):
        return None
    if base and (weights := _find_weights(tensor.name, base, place)):
        return blocks._replace(weights=weights)
    return blocks if tensor.nbytes >= MIN_ALONE and level != "fast" else None


def _find_weights(name: str, base: Base, place: str) -> Weights | None:
    """Floats if there are any, and otherwise another quantisation."""
    for dtype in (*_FLOAT_LABELS, "uint8"):
        match = base.match(Tensor(name, BY_NAME[dtype], (), 0), place)
        tensor = base.tensor_for(match[0]) if match and fits_note(match[0]) else None
        if match and tensor and (label := label_of(tensor)):
            return Weights(match[0], label, match[1])
    return None
