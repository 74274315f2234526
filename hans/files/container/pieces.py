"""Plans a container: which bytes go into each record, read as what, and against what."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import TYPE_CHECKING

from hans.core.dtypes import UINT8, DType
from hans.files.container.base import Base
from hans.files.container.base_matching import match_blocks
from hans.files.container.base_notes import is_long
from hans.files.container.loans import Loans
from hans.files.container.records import MAX_PIECE, base_note
from hans.files.formats._tensor import Tensor
from hans.files.formats.contents import Contents
from hans.files.io._gathering import sample_checksums
from hans.files.io.sources import Source, same_bytes

if TYPE_CHECKING:
    from hans.files.container.quantised.planning import Blocks

MIN_BLOCK = 256  # bytes; a smaller tensor costs less among the plain bytes than in its own record
MAX_LOOKALIKES = 4  # bounds the work on tensors that differ only where they were not sampled


@dataclass(slots=True)
class Piece:
    offset: int
    size: int
    dtype: DType = UINT8
    shape: tuple[int, ...] = ()
    is_quantised: bool = False
    is_repeated: bool = False  # a later piece is a copy of this one
    is_unparsed: bool = False
    copy_of: int | None = None
    note: bytes = b""  # its record's, if it has a base
    repeats: bytes = b""  # its record's note, if a lender should have the same bytes
    level: str | None = None  # in place of the file's, if all of its run agree
    quantised: "Blocks | None" = None  # its tensor, if that may be split into fields


class Plan:
    def __init__(
        self,
        source: Source,
        contents: Contents,
        base: Base | None,
        place: str,
        level: str = "fast",
        loans: Loans | None = None,
    ) -> None:
        self._blocks = disjoint(contents.blocks)
        self._copies = {} if source.size is None else _find_repeats(source, self._blocks, source.size)
        self._repeated = {original.offset for original in self._copies.values()}
        self._matches = match_blocks(base, contents, self._blocks, self._copies, place) if base else {}
        self.has_long_notes = any(is_long(key) for key, _ in self._matches.values())
        originals = [block for block in self._blocks if block.declared and block.offset not in self._copies]
        self._quantised = _plan_quantised(originals, level, base, place)
        predicted = [each.weights.key for each in self._quantised.values() if each.weights]
        self.has_copies, self.has_base = bool(self._copies), bool(self._matches or predicted)
        self._repeats, self._delta_level = (loans.repeats, loans.level) if loans else ({}, None)
        if loans:
            self._borrow(loans, originals)
        self.has_quantised = bool(self._quantised)
        self.has_blocks = bool(self._blocks)

    def __iter__(self) -> Iterator[Piece]:
        """Goes on past the end of the file, which a pipe reveals only when it is reached."""
        position = 0
        for block in self._blocks:
            if position < block.offset:
                yield from self._marked(position, _unparsed(range(position, block.offset, MAX_PIECE)))
            original = self._copies.get(block.offset)
            if original is None:
                yield from self._marked(block.offset, self._cut(block))
            else:
                yield from self._copy(original, block.offset)
            position = block.end
        yield from self._marked(position, _unparsed(range(position, position + (1 << 63), MAX_PIECE)))

    def _borrow(self, loans: Loans, quantised: list[Tensor]) -> None:
        self._matches = {offset: (loan.spot.key, loan.size) for offset, loan in loans.bases.items()}
        if loans.weights:
            from hans.files.container.quantised.planning import Weights, blocks_of

            for tensor in quantised:
                if (loan := loans.weights.get(tensor.offset)) and (blocks := blocks_of(tensor)):
                    weights = Weights(loan.spot.key, loan.label, loan.size)
                    self._quantised[tensor.offset] = blocks._replace(weights=weights)

    def _marked(self, start: int, pieces: Iterator[Piece]) -> Iterator[Piece]:
        if not (loan := self._repeats.get(start)):
            return pieces
        return (replace(piece, repeats=base_note(loan.spot.key, piece.offset - start)) for piece in pieces)

    def _copy(self, original: Tensor, offset: int) -> Iterator[Piece]:
        """Piece for piece, so that the checksums of the two can be compared."""
        for piece in self._cut(original):
            yield Piece(offset + piece.offset - original.offset, piece.size, copy_of=piece.offset)

    def _cut(self, block: Tensor) -> Iterator[Piece]:
        """Into equal pieces, each a whole number of the largest sub-arrays that suit.

        One at a time, since a damaged header may claim any size.
        """
        kind = block.declared is not None, block.offset in self._repeated
        quantised = self._quantised.get(block.offset)
        if block.nbytes <= MAX_PIECE // 8 and block.offset not in self._matches:
            yield Piece(block.offset, block.nbytes, block.dtype, block.shape, *kind, quantised=quantised)
            return
        inner = block.shape[1:]
        while inner and math.prod(inner) * block.dtype.itemsize > MAX_PIECE // 8:
            inner = inner[1:]
        inner = (quantised.size,) if quantised and not inner else inner
        unit = min(math.prod(inner) * block.dtype.itemsize, MAX_PIECE)
        key, base_size = self._matches.get(block.offset, ("", 0))
        shared = min(base_size, block.nbytes) // unit * unit  # a grown vocabulary shares its first rows
        for start, end in ((0, shared), (shared, block.nbytes)):
            units = -(-(end - start) // unit)
            step = unit * -(-units // -(-units // (MAX_PIECE // unit))) if units else 1
            for at in range(start, end, step):
                size, note = min(step, end - at), base_note(key, at) if at < shared else b""
                shape = size // unit, *inner
                piece = Piece(
                    block.offset + at, size, block.dtype, shape, *kind, note=note, quantised=quantised
                )
                piece.level = self._delta_level if note else None
                yield piece


def _unparsed(starts: range) -> Iterator[Piece]:
    return (Piece(offset, min(starts.stop - offset, MAX_PIECE), is_unparsed=True) for offset in starts)


def _plan_quantised(tensors: list[Tensor], level: str, base: Base | None, place: str) -> dict[int, "Blocks"]:
    if not tensors:
        return {}
    from hans.files.container.quantised.planning import plan_blocks  # only such files need its kernel

    return {
        tensor.offset: blocks for tensor in tensors if (blocks := plan_blocks(tensor, level, base, place))
    }


def disjoint(blocks: list[Tensor]) -> list[Tensor]:
    kept: list[Tensor] = []
    for block in sorted(blocks, key=attrgetter("offset")):
        if block.nbytes >= MIN_BLOCK and (not kept or block.offset >= kept[-1].end):
            kept.append(block)
    return kept


def _find_repeats(source: Source, blocks: list[Tensor], file_size: int) -> dict[int, Tensor]:
    """Maps a block's offset to an earlier block with the same bytes."""
    blocks = [block for block in blocks if block.end <= file_size]
    sizes = Counter(block.nbytes for block in blocks)
    blocks = [block for block in blocks if sizes[block.nbytes] > 1]
    keys = list(zip((block.nbytes for block in blocks), sample_checksums(source, blocks), strict=True))
    counts, copies = Counter(keys), {}
    originals: dict[tuple[int, int], list[Tensor]] = {}
    for block, key in zip(blocks, keys, strict=True):
        if counts[key] == 1:
            continue
        alike = originals.setdefault(key, [])
        for earlier in alike[:MAX_LOOKALIKES]:
            if same_bytes(source, earlier.offset, source, block.offset, block.nbytes):
                copies[block.offset] = earlier
                break
        else:
            alike.append(block)
    return copies
