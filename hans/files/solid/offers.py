"""What each part of a file could borrow, and which of those lenders are worth depending on."""

import enum
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from hans.files.container.records import MAX_PIECE
from hans.files.solid.parts import Content, File, Part

USUAL_SHARE = 0.7  # of its size, for a part that has not been measured
_NOTE = 64  # bytes, about, that a loan adds to a record
_MAX_BASES = 6
_MIN_GAIN = 0.02  # of a part's size by itself; less is within the error of a sample
_LENDER_BYTES = 256  # that one more lender must save
_LENDER_SHARE = 0.003  # and of the file's size, unless it has the very bytes


class Use(enum.Enum):
    REPEAT = enum.auto()
    BASE = enum.auto()
    WEIGHTS = enum.auto()


class Offer(NamedTuple):
    use: Use
    holder: Part
    depth: int  # that the borrower would have
    gain: float  # bytes
    label: str = ""


def alone_share(part: Part) -> float:
    if part.content.costs:
        return part.content.costs.alone
    return 0.001 if part.is_flat else 0.9 if part.block.declared else USUAL_SHARE


def offer(use: Use, part: Part, content: Content, share: float, label: str = "") -> Offer:
    assert content.holder
    size, alone = part.block.nbytes, alone_share(part)
    shared = min(size, content.holder.count * part.block.dtype.itemsize) if use is Use.BASE else size
    gain = (alone * (1 - _MIN_GAIN) - share) * shared - _NOTE * -(-size // MAX_PIECE)
    return Offer(use, content.holder, content.depth + (use is not Use.REPEAT), gain, label)


def bases_for(part: Part, rank: int) -> Iterator[Offer]:
    costs, relatives = part.content.costs, part.content.relatives
    if not costs or part.content.first.block.dtype != part.block.dtype:
        return iter(())
    usable = (
        offer(Use.BASE, part, content, share)
        for file, share in costs.against.items()
        if (content := relatives[file]).holder and content.depth < rank
        if content.holder.block.dtype == content.first.block.dtype
    )
    return islice(usable, _MAX_BASES)


def accept(offers: dict[Part, list[Offer]]) -> dict[Part, Offer]:
    """Takes lenders one by one, the most useful first. Each is one more file whose loss would hurt."""
    by_lender: dict[File, dict[Part, Offer]] = defaultdict(dict)
    for part, its in offers.items():
        for each in sorted(its, key=lambda each: each.gain):
            by_lender[each.holder.file][part] = each
    accepted: dict[Part, Offer] = {}
    size = sum(alone_share(part) * part.block.nbytes for part in offers)

    def gain(part: Part, each: Offer) -> float:
        return max(each.gain - (accepted[part].gain if part in accepted else 0), 0)

    while by_lender:
        gains = {file: sum(gain(*pair) for pair in its.items()) for file, its in by_lender.items()}
        lender = max(gains, key=gains.__getitem__)
        taken = {part: each for part, each in by_lender.pop(lender).items() if gain(part, each)}
        if gains[lender] < _LENDER_BYTES:
            break
        repeated = sum(gain(part, each) for part, each in taken.items() if each.use is Use.REPEAT)
        if repeated >= _LENDER_BYTES or gains[lender] >= _LENDER_SHARE * (size - gains[lender]):
            size -= gains[lender]
            accepted |= taken
    return accepted
