"""The parts of a file that can be lent or borrowed, each with a sample of its bytes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from hans.codec import checksum
from hans.core.dtypes import UINT8
from hans.files import formats
from hans.files.container.pieces import MIN_BLOCK, disjoint
from hans.files.formats._tensor import Tensor
from hans.files.io.sources import Source

SIGNATURE = 256  # values; the least that is sampled, of a part that has them
_FILE_SAMPLE, _MAX_WINDOW = 1 << 18, 8192  # values
_LARGE = 1 << 21  # values; a part with twice as many is sampled in three places
_GLANCE = 16 << 10  # bytes, whose checksum tells most parts apart


@dataclass(eq=False)
class File:
    """`path` is where its container is, or will be."""

    path: Path
    original: Callable[[], AbstractContextManager[Source]]
    is_stored: bool = False  # before this run
    is_written: bool = False
    heights: dict[int, int] = field(
        default_factory=dict
    )  # by offset: deltas that other files stack on a part
    borrowers: int = 0  # if more files will come, how many have taken this one so far
    parts: list[Part] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Part:
    """A tensor's block, or all that lies between two."""

    file: File
    block: Tensor
    is_gap: bool
    glance: int = 0
    windows: tuple[bytes, ...] = ()
    content: Content = field(init=False)

    @property
    def count(self) -> int:
        return self.block.nbytes // self.block.dtype.itemsize

    @property
    def anchor(self) -> int:
        """Where it is sampled, in values. A vocabulary that grows a little keeps its anchor."""
        return 1 << max(self.count.bit_length() - 2, 0)

    @property
    def is_flat(self) -> bool:
        """It seems to be one value all through, which costs next to nothing."""
        width = self.block.dtype.itemsize
        return len(self.windows) > 0 and all(w[width:] == w[:-width] for w in self.windows)


@dataclass(eq=False, slots=True)
class Content:
    """What some parts seem to have in common, byte for byte. That is proved when a repeat is written."""

    first: Part
    holder: Part | None = None  # the part that stores it, so far
    depth: int = 0  # of deltas, under the holder
    relatives: dict[File, Content] = field(default_factory=dict)  # other versions of it
    costs: Costs | None = None


@dataclass(eq=False, slots=True)
class Costs:
    """The shares of their size that some of a file's tensors would take."""

    file: File
    size: int
    alone: float
    against: dict[File, float]  # the least first


def find_parts(file: File, source: Source) -> list[Part]:
    return [
        Part(file, block, is_gap)
        for block, is_gap in _tiling(disjoint(formats.read_contents(source).blocks), source.size or 0)
    ]


def take_samples(parts: list[Part], source: Source) -> None:
    """The memory that they take does not grow with the size of the tensors."""
    most = min(max(_FILE_SAMPLE // max(len(parts), 1), SIGNATURE), _MAX_WINDOW)
    for part in parts:
        block, anchor = part.block, part.anchor
        width = block.dtype.itemsize
        glance = source.read(block.offset + anchor * width, min(max(_GLANCE, most * width), anchor * width))
        part.glance = checksum(glance[:_GLANCE])
        if part.is_gap:
            continue
        others = (anchor // 2, 3 * anchor // 2) if anchor >= _LARGE else ()
        part.windows = (
            glance[: most * width],
            *(source.read(block.offset + at * width, most * width) for at in others),
        )


def _tiling(blocks: list[Tensor], size: int) -> Iterator[tuple[Tensor, bool]]:
    position = 0
    for block in [*(block for block in blocks if block.end <= size), Tensor("", UINT8, (0,), size)]:
        if block.offset - position >= MIN_BLOCK:
            yield Tensor("", UINT8, (block.offset - position,), position), True
        if block.nbytes:
            yield block, False
        position = block.end
