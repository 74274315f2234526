"""A container's index, and the tensors that it lists."""

import itertools
import json
import math
from typing import NamedTuple

from .conventions import require, require_known
from .dtype_text import itemsize_of
from .dtypes import ITEMSIZES
from .features import meet
from .zstd_block import read_zstd_frame

KEYS = {"sizes", "lengths", "checks", "format", "problem", "metadata", "tensors"}


class Tensor(NamedTuple):
    dtype: str | list
    shape: list
    content: bytes
    declared: list | None
    strides: list | None


def read_index(payload, records, original):
    """Returns the index, and its tensors by name."""
    index = json.loads(read_zstd_frame(payload).decode())
    binding = {key for key in index if not key.startswith("_")} - {"lenders"}
    require_known(binding <= KEYS, "key", binding - KEYS)
    require(binding == KEYS, "the index has every key")
    listed = list(zip(index["sizes"], index["lengths"], index["checks"], strict=True))
    require(listed == [(r.size, r.length, r.content) for r in records], "the index lists the records")
    require(all(isinstance(text, str) for text in (index["metadata"] or {}).values()), "metadata is text")
    meet("original", index["format"])
    meet("index", "problem", when=index["problem"] is not None)
    meet("index", "metadata", when=index["metadata"] is not None)

    tensors = {name: _read_tensor(original, *fields) for name, *fields in index["tensors"]}
    require(len(tensors) == len(index["tensors"]), "tensors have different names")
    return index, tensors


def base_hint(index):
    """The name and the commit of a delta's base; None for either that is absent or malformed."""
    hint = index.get("_base")
    if not isinstance(hint, dict) or not isinstance(hint.get("name"), str) or not hint["name"]:
        return None, None
    commit = hint.get("commit")
    is_commit = isinstance(commit, str) and len(commit) == 40 and set(commit) <= set("0123456789abcdef")
    return hint["name"], commit if is_commit else None


def _read_tensor(original, dtype, shape, offset, strides, declared):
    is_described = isinstance(dtype, list)
    require_known(is_described or dtype in ITEMSIZES, "dtype", dtype)
    itemsize = itemsize_of(json.loads(*dtype)) if is_described else ITEMSIZES[dtype]
    meet("index", "dtype text", when=is_described)
    meet("index", "strides", when=strides is not None)
    meet("index", "declared", when=declared is not None)

    require(min([offset, *shape, *(strides or [])]) >= 0, "no offset, extent or stride is negative")
    size = itemsize * math.prod(shape)
    if strides is None:
        content = original[offset : offset + size]
    else:
        starts = (
            offset + sum(i * stride for i, stride in zip(position, strides, strict=True))
            for position in itertools.product(*map(range, shape))
        )
        content = b"".join(original[start : start + itemsize] for start in starts)
    require(len(content) == size, "a tensor lies within the original")
    return Tensor(dtype, shape, content, declared, strides)
