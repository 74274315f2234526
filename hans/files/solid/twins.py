"""Finds the parts that seem to have the same bytes."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial
from itertools import groupby
from operator import attrgetter

from hans.codec import checksum
from hans.core.pool import run_tasks
from hans.files.io.sources import Source, new_buffer
from hans.files.solid.parts import Content, Part

_STEP = 1 << 20


def group_twins(parts: list[Part], threads: int | None) -> list[Content]:
    """Gives each part its content. Only those that look alike at a glance are read through."""
    lookalikes: dict[Hashable, list[Part]] = defaultdict(list)
    for part in parts:
        lookalikes[part.block.nbytes, part.glance].append(part)
    in_doubt = {
        part
        for group in lookalikes.values()
        if len(group) > 1 and not all(part.file.is_stored for part in group)
        for part in group
    }
    checks: dict[Part, int] = {}
    for file, group in groupby((part for part in parts if part in in_doubt), attrgetter("file")):
        with file.original() as source:
            its = list(group)
            run_tasks(partial(_check, source, its, checks), len(its), threads)
    contents: dict[Hashable, Content] = {}
    for part in parts:
        key = (part.block.nbytes, part.glance, checks[part]) if part in checks else part
        part.content = contents.setdefault(key, Content(part))
    return list(contents.values())


def _check(source: Source, parts: list[Part], checks: dict[Part, int], task: int, _worker: int) -> None:
    block = parts[task].block
    buffer, check = new_buffer(min(block.nbytes, _STEP)), 0
    for at in range(block.offset, block.end, _STEP):
        source.fill(at, buffer[: block.end - at])
        check = checksum(buffer[: block.end - at], check)
    checks[parts[task]] = check
