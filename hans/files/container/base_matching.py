"""Chooses what each block of a file is coded against."""

import warnings
from collections.abc import Mapping

from hans.files.container.base import Base
from hans.files.container.records import fits_note
from hans.files.formats._tensor import Tensor
from hans.files.formats.contents import Contents


def match_blocks(
    base: Base, contents: Contents, blocks: list[Tensor], copies: Mapping[int, Tensor], place: str
) -> dict[int, tuple[str, int]]:
    """Each one's key and size in the base, by its offset. `copies` has the blocks that repeat others."""
    # Tied weights are stored once, and each program drops other names of them.
    tied: dict[int, list[Tensor]] = {}
    for tensor in contents.tensors:
        original = copies.get(tensor.offset, tensor)
        tied.setdefault(original.offset, []).append(tensor)
    matches = {}
    for block in blocks:
        if block.offset in copies:
            continue
        alike = [t for t in tied.get(block.offset, ()) if (t.nbytes, t.dtype) == (block.nbytes, block.dtype)]
        tensor = next((t for t in alike if t.name == block.name), block)
        match = base.match_loosely(tensor, place, [t.name for t in alike if t is not tensor])
        if match and fits_note(match[0]):
            matches[block.offset] = match
    _warn_of_shards(
        base, [block for block in blocks if block.offset not in matches and block.offset not in copies]
    )
    return matches


def _warn_of_shards(base: Base, unmatched: list[Tensor]) -> None:
    """A model's shards, given as a list, would pass for a chain whose last link needs no other."""
    if base.earlier and not base.has_deltas and any(map(base.earlier.offers, unmatched)):
        warnings.warn(
            f"of the bases, only {base.name} is used: a list is a chain of deltas, and this one is no delta."
            " For a model in shards, give its folder",
            stacklevel=2,
        )
