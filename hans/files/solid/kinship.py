"""Finds the tensors that are versions of each other. Their values decide; names only shorten the search.

A signature says of each sampled value whether it exceeds the next, which tuning and casts seldom change.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from hans.core.casting import CASTABLE, cast_into
from hans.core.dtypes import BY_NAME, DType, stored_name
from hans.files.solid.parts import SIGNATURE, Content, File, Part

Kin = dict[File, Content]

_RELATED, _CLOSE = 0.3, 0.1  # shares of a signature that differ; for strangers it is 0.5, give or take 0.03
_TELLING = SIGNATURE // 4  # bits that are set, in a signature that is not mostly of equal values
_MIN_SEARCH, _BYTES_A_TRY = 128, 256  # so that the search takes time in step with the tensor's size
_MAX_NAMESAKES = 32


class _Leader(NamedTuple):
    signature: int
    kin: Kin


def find_relatives(contents: list[Content]) -> list[Kin]:
    """Each kin has at most one tensor of a file."""
    kins: list[Kin] = []
    by_size: dict[Hashable, list[_Leader]] = defaultdict(list)
    by_name: dict[Hashable, list[_Leader]] = defaultdict(list)
    for content in contents:
        if (part := content.first).is_gap:
            continue
        signature, bits = _signature(part)
        key = _family(part), part.anchor
        namesakes, others = by_name[key, part.block.name], by_size[key]
        distance, kin = _nearest(signature, namesakes[-_MAX_NAMESAKES:], part.file)
        is_named = distance <= _RELATED * bits
        if distance > _CLOSE * bits and signature.bit_count() >= _TELLING:
            tries = max(_MIN_SEARCH, part.block.nbytes // _BYTES_A_TRY)
            nearest, its_kin = _nearest(signature, others[-tries:], part.file)
            if nearest < distance - _CLOSE * bits or not is_named:
                distance, kin, is_named = nearest, its_kin, False
        if distance > _RELATED * bits:
            kins.append(kin := {})
        kin[part.file], content.relatives = content, kin
        if distance > _CLOSE * bits:
            others.append(_Leader(signature, kin))
        if distance > _CLOSE * bits or not is_named:
            namesakes.append(_Leader(signature, kin))
    return [kin for kin in kins if len(kin) > 1]


def as_type(data: bytes, dtype: DType, wanted: DType) -> bytes:
    if dtype == wanted:
        return data
    result = bytearray(len(data) // dtype.itemsize * wanted.itemsize)
    cast_into(data, dtype, result, wanted)
    return bytes(result)


def _family(part: Part) -> Hashable:
    """The same for types that can serve as each other's base."""
    if part.block.declared:
        return part.block.declared[0], part.block.dtype
    return "float" if stored_name(part.block.dtype) in CASTABLE else part.block.dtype


def _signature(part: Part) -> tuple[int, int]:
    """And its length."""
    dtype = part.block.dtype
    data = part.windows[0][: SIGNATURE * dtype.itemsize]
    if _family(part) == "float":
        values = np.frombuffer(as_type(data, dtype, BY_NAME["float32"]), "<f4")
    else:
        values = np.frombuffer(data, f"{'>' if dtype.big_endian else '<'}u{dtype.width}")[:SIGNATURE]
    return int.from_bytes(np.packbits(values[:-1] > values[1:]).tobytes(), "little"), len(values)


def _nearest(signature: int, leaders: list[_Leader], file: File) -> tuple[int, Kin]:
    best: tuple[int, Kin] = SIGNATURE + 1, {}
    for its, kin in leaders:
        if (distance := (its ^ signature).bit_count()) <= best[0] and file not in kin:
            best = distance, kin
    return best
