"""Launches the kernels of level `fastest`, in which a segment has a team of threads, or several."""

from typing import NamedTuple

import numpy as np

from hans.core.dtypes import DType, Kind
from hans.cuda.gpu import Gpu
from hans.cuda.kernel_facts import TEAM

FULL_GPU = 528  # teams that an H100 runs at once
MAX_PARTS = 16  # teams for a segment; each first counts the fields before its own
MIN_PART = 16 << 10  # bytes
MAX_WIDTH = 4
PLAN_SIZE, SLOT_HEAD, GROUP, PART_SIZE = 92, 512, 256, 8  # as in kernels/

WITH_TIERS, LEFT = 1, 2  # outcomes; a segment that is left to the CPU has been stored
CODED = np.dtype([(name, np.uint32) for name in ("length", "size", "crc", "outcome")])


class Room(NamedTuple):
    """For coded segments, end to end: `size` bytes at `near`, and the rest at `far`. All are aligned."""

    near: int
    size: int
    far: int = 0


def can_encode(dtype: DType) -> bool:
    return dtype.kind is Kind.FLOAT and dtype.width <= MAX_WIDTH and not dtype.big_endian


def coded_bound(nbytes: int, segment_size: int) -> int:
    return nbytes + -(-nbytes // segment_size)


def encode(
    gpu: Gpu, data: int, nbytes: int, width: int, segment_size: int, room: Room, jobs: int, *, exact: bool
) -> int:
    """Lists at `jobs` what decodes the result, and returns the address of each segment's CODED.

    With `exact`, a segment gets the CPU's bytes or is left to it. Without, it gets the best that teams write.
    """
    count = -(-nbytes // segment_size)
    slot_size = SLOT_HEAD + (width + 1) * -(-segment_size // (width * GROUP)) * GROUP + GROUP
    results = gpu.scratch(count * CODED.itemsize)
    with gpu.scope():
        plans, slots = gpu.scratch(count * PLAN_SIZE), gpu.scratch(min(count, FULL_GPU) * slot_size)
        words = data, nbytes, segment_size, width
        gpu.launch("plan_segments", count, *words, exact, plans)
        for first in range(0, count, FULL_GPU):
            batch = min(count - first, FULL_GPU)
            parts = _parts(batch, segment_size)
            gpu.launch(
                "encode_with_teams", batch, *words, plans, first, slots, slot_size, results, threads=TEAM
            )
            gpu.launch(
                "join_segments",
                batch * parts,
                slots,
                slot_size,
                results,
                first,
                parts,
                *room,
                jobs,
                threads=TEAM,
            )
    return results


def decode(gpu: Gpu, jobs: int, count: int, largest: int, coded: int, target: int) -> tuple[int, int]:
    """Returns the address of the teams' reports, which a kernel must check, and how many each job has."""
    parts = _parts(count, largest)
    reports = gpu.scratch(count * parts * PART_SIZE)
    gpu.launch("decode_with_teams", count * parts, jobs, parts, coded, target, reports, threads=TEAM)
    return reports, parts


def _parts(count: int, segment_size: int) -> int:
    return max(min(FULL_GPU // count, segment_size // MIN_PART, MAX_PARTS), 1)
