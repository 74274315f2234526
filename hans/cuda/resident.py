"""Floats that are coded on a GPU and decoded there again. They form no frame, and nothing here waits."""

from typing import Any, NamedTuple

import numpy as np

from hans.core.dtypes import UINT8
from hans.core.view import TensorView
from hans.cuda import teams
from hans.cuda.gpu import Array, Gpu
from hans.cuda.kernel_facts import ALIGNMENT, JOB, WARPS

MIN_SEGMENT, MAX_SEGMENT = 64 << 10, 256 << 10  # the least loses a third of a point to headers and padding


class Segments(NamedTuple):
    """Where the pieces of `nbytes` lie in their coded bytes, which the caller keeps."""

    nbytes: int
    size: int
    jobs: Any  # the framework's array

    @classmethod
    def for_bytes(cls, gpu: Gpu, nbytes: int) -> "Segments":
        """A smaller tensor gets smaller segments, so that more teams code it."""
        size = min(max(1 << (nbytes // teams.FULL_GPU).bit_length(), MIN_SEGMENT), MAX_SEGMENT)
        return cls(nbytes, size, gpu.empty((-(-nbytes // size) * JOB.itemsize,), UINT8))

    @property
    def bound(self) -> int:
        """The most coded bytes."""
        return aligned(teams.coded_bound(self.nbytes, self.size))

    def encode(self, gpu: Gpu, source: TensorView, room: teams.Room) -> Array:
        """Returns the last job, for `coded_size` once the stream has got this far."""
        data, jobs = gpu.readable(source, self.nbytes, ALIGNMENT), gpu.view(self.jobs, "jobs")
        teams.encode(gpu, data, self.nbytes, source.dtype.width, self.size, room, jobs.address, exact=False)
        return gpu.fetch(jobs.address + jobs.nbytes - JOB.itemsize, 1, JOB)

    def around(self, start: int, stop: int) -> tuple[int, int]:
        """These bytes, widened to whole segments."""
        return start - start % self.size, min(stop + -stop % self.size, self.nbytes)

    def decode(self, gpu: Gpu, coded: int, start: int, stop: int, target: int, alarm: int) -> None:
        """Whole segments. If one fails its checksum, the 32 bits at `alarm` become 1."""
        first, count = start // self.size, -(-(stop - start) // self.size)
        jobs = gpu.view(self.jobs, "jobs").address + first * JOB.itemsize
        reports = teams.decode(gpu, jobs, count, self.size, coded, (target - start) % 2**64)
        gpu.launch("check_teams", -(-count // WARPS), jobs, count, *reports, alarm)


def coded_size(last_job: Array) -> int:
    return int(last_job["coded"][0] + last_job["length"][0])


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def new_alarm(gpu: Gpu) -> Array:
    alarm = gpu.pinned(1, np.uint32)
    alarm[0] = 0
    return alarm
