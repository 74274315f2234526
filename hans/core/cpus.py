"""How many processors this process may really use."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path


def available_cpus() -> int:
    """Under torchrun, this rank's share of those that the ranks on its machine have between them."""
    allowed = _allowed_cpus(0)
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    if not ranks.isdecimal() or int(ranks) < 2:
        return allowed
    try:  # a rank that is pinned to some of its launcher's processors has its share already
        shared = max(allowed, _allowed_cpus(os.getppid()))
    except OSError:
        shared = allowed
    return max(1, min(allowed, shared // int(ranks)))


def _allowed_cpus(process: int) -> int:
    allowed = len(os.sched_getaffinity(process)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(allowed, cgroup_cpus() or allowed)


@cache
def cgroup_cpus(membership: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> int | None:
    """The tightest CPU quota on this process's control group or its ancestors, rounded up."""
    try:
        lines = Path(membership).read_text().splitlines()
    except OSError:
        return None
    quotas: list[int] = []
    for line in lines:
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            quotas += _quotas(Path(mount), group, ["cpu.max"])
        elif "cpu" in controllers.split(","):
            quotas += _quotas(Path(mount, "cpu"), group, ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return min(quotas, default=None)


def _quotas(root: Path, group: str, files: list[str]) -> Iterator[int]:
    leaf = Path(group.lstrip("/"))
    for folder in (leaf, *leaf.parents):
        try:
            quota, period = map(int, " ".join((root / folder / name).read_text() for name in files).split())
        except (OSError, ValueError):  # absent, or "max"
            continue
        if quota > 0 and period > 0:
            yield math.ceil(quota / period)
