"""Estimates what each file's tensors would take against those of each other file.

Tensors of one size whose versions lie in the same files are a strand, and are judged together. A rough
distance ranks the versions, and the codec itself measures a few of them, to turn distances into sizes.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import numpy as np

from hans.core.dtypes import DType, Kind
from hans.core.view import view_of
from hans.files.container._runs import write_frames
from hans.files.container.coding import room_for
from hans.files.container.pieces import Piece
from hans.files.io.sources import new_buffer
from hans.files.solid.kinship import Kin, as_type
from hans.files.solid.parts import Content, Costs

NEIGHBOURS = 128  # versions, on either side in the order of the files, that one is compared with
_MIN_SAMPLE, _MAX_SAMPLE = 2048, 1 << 16  # values
_VALUES_A_COMPARISON = 32  # of a tensor, for each that is compared; this keeps the time in step with its size
_MAX_MEASURES, _VALUES_A_MEASURE = 6, 1 << 18
_CHANGE = 4  # bits, about, that it takes to say that a value has changed at all


def estimate_costs(kins: list[Kin]) -> list[Costs]:
    strands: dict[Hashable, list[list[Content]]] = defaultdict(list)
    for kin in kins:
        versions = list(kin.values())
        if any(content.holder is None for content in versions):
            shape = tuple((content.first.file, content.first.block.dtype) for content in versions)
            strands[versions[0].first.anchor, shape].append(versions)
    return [costs for strand in strands.values() for costs in _judge(strand)]


def _judge(strand: list[list[Content]]) -> list[Costs]:
    firsts = [content.first for content in strand[0]]
    values = sum(versions[0].first.count for versions in strand)
    wanted = values // (_VALUES_A_COMPARISON * min(len(firsts), 2 * NEIGHBOURS))
    samples = _samples(strand, min(max(wanted, _MIN_SAMPLE), _MAX_SAMPLE))
    measures = min(1 + values // _VALUES_A_MEASURE, _MAX_MEASURES)
    found = []
    for dtype in dict.fromkeys(part.block.dtype for part in firsts):
        cast = [as_type(data, part.block.dtype, dtype) for data, part in zip(samples, firsts, strict=True)]
        ordinals = _ordinals(cast, dtype)
        for row, part in enumerate(firsts):
            if part.block.dtype != dtype or part.file.is_stored:
                continue
            others = np.r_[max(row - NEIGHBOURS, 0) : row, row + 1 : min(row + NEIGHBOURS + 1, len(firsts))]
            steps = np.abs(ordinals[others] - ordinals[row]).astype(np.float32)
            distances = (np.log2(steps + 1) + np.float32(_CHANGE) * (steps > 0)).mean(axis=1) + 1e-3
            order = np.argsort(distances, kind="stable")
            others, distances = others[order], distances[order]
            ranks = np.unique(np.geomspace(len(others), 1, measures).round().astype(int) - 1)
            measured = [coded_share(cast[row], cast[others[rank]], dtype, "fast") for rank in ranks]
            shares = np.interp(distances, [0, *distances[ranks]], np.maximum.accumulate([0, *measured]))
            costs = Costs(
                part.file,
                sum(versions[row].first.block.nbytes for versions in strand),
                coded_share(cast[row], None, dtype, "fast"),
                {firsts[other].file: share for other, share in zip(others, shares.tolist(), strict=True)},
            )
            for versions in strand:
                versions[row].costs = costs
            found.append(costs)
    return found


def _samples(strand: list[list[Content]], wanted: int) -> list[bytes]:
    """For each file, the same values of its tensors."""
    chosen = strand[:: -(-len(strand) * 64 // wanted)]
    samples = [bytearray() for _ in strand[0]]
    for versions in chosen:
        parts = [content.first for content in versions]
        count = min(len(part.windows[0]) // part.block.dtype.itemsize for part in parts)
        count = min(count, -(-wanted // (len(chosen) * len(parts[0].windows))))
        for sample, part in zip(samples, parts, strict=True):
            sample += b"".join(window[: count * part.block.dtype.itemsize] for window in part.windows)
    return list(map(bytes, samples))


def _ordinals(samples: list[bytes], dtype: DType) -> Any:
    """Numbers that are near each other where the words' values are."""
    words = np.frombuffer(b"".join(samples), f"{'>' if dtype.big_endian else '<'}i{dtype.width}")
    if dtype.kind is Kind.FLOAT:
        words = np.where(words < 0, -(words & np.iinfo(words.dtype).max), words)
    return words.astype(np.float32 if dtype.width < 4 else np.float64).reshape(len(samples), -1)


def coded_share(data: bytes, base: bytes | None, dtype: DType, level: str) -> float:
    piece = Piece(0, len(data), dtype, (len(data) // dtype.itemsize,), note=b"\0" if base else b"")
    earlier, room = view_of(base, "base") if base else None, view_of(new_buffer(room_for(piece)), "room")
    return write_frames([piece], view_of(data, "data"), earlier, room, level)[0][1] / len(data)
