"""How much more memory this process may take, on Linux."""

import re
from collections.abc import Iterator
from pathlib import Path

# A control group's limit, its use, and the prefix of the counters that include its children.
_VERSION_1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
_VERSION_2 = "memory.max", "memory.current", ""


def free_memory(proc: Path = Path("/proc"), mount: Path = Path("/sys/fs/cgroup")) -> int | None:
    """The least that the machine and any control group above this process have left. Swap is not counted."""
    amounts = [1024 * amount for amount in _counters(_text(proc / "meminfo"), "MemAvailable:")]
    for line in _text(proc / "self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            amounts += _left_in(mount, group, *_VERSION_2)
        elif "memory" in controllers.split(","):
            amounts += _left_in(mount / "memory", group, *_VERSION_1)
    return min(amounts, default=None)


def _left_in(root: Path, group: str, limit_file: str, use_file: str, prefix: str) -> Iterator[int]:
    leaf = Path(group.lstrip("/"))
    for folder in (root / each for each in (leaf, *leaf.parents)):
        limit, used = _text(folder / limit_file).strip(), _text(folder / use_file).strip()
        if limit.isdecimal() and used.isdecimal():  # neither absent nor "max"
            evictable = sum(_counters(_text(folder / "memory.stat"), f"{prefix}(?:in)?active_file"))
            yield max(int(limit) - int(used) + evictable, 0)


def _counters(text: str, name: str) -> list[int]:
    return [int(value) for value in re.findall(rf"^{name} +(\d+)", text, re.MULTILINE)]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
