"""Which stored bytes a read will need. A wrong forecast costs time, and changes no result."""

import math
from collections.abc import Iterator, Sequence

from hans.integrations.torch.checkpoint.index import Key, Place
from hans.integrations.torch.checkpoint.read_ahead import Range
from hans.integrations.torch.checkpoint.stored import StoredCheckpoint, StoredItem


def whole_item(checkpoint: StoredCheckpoint, key: Key) -> Iterator[Range]:
    for member, place in places_of(checkpoint, key):
        yield Range(member, place.file, place.start, place.start + place.size)


def headers(checkpoint: StoredCheckpoint, key: Key) -> Iterator[Range]:
    for member, place in places_of(checkpoint, key):
        yield Range(member, place.file, place.start, place.start + place.head_size)


def box(item: StoredItem, offsets: Sequence[int], lengths: Sequence[int]) -> Iterator[Range]:
    """The segments that hold a box of the item, in it and in its bases."""
    shape = item.frame.shape
    if not len(shape) == len(offsets) == len(lengths) or 0 in lengths or 0 in shape:
        return
    itemsize = item.frame.nbytes // math.prod(shape)
    strides = [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]

    def runs(start: int, axis: int) -> Iterator[tuple[int, int]]:
        spans = [(length - 1) * stride for length, stride in zip(lengths, strides, strict=True)][axis:]
        if spans and strides[axis] - sum(spans[1:]) - itemsize >= item.frame.segment_size:
            for row in range(lengths[axis]):
                yield from runs(start + row * strides[axis], axis + 1)
        else:
            yield start, start + sum(spans) + itemsize

    for start, stop in runs(sum(map(math.prod, zip(offsets, strides, strict=True))), 0):
        for member in item.chain():
            frame, place = member.frame, member.place
            first, end = start // frame.segment_size, -(-stop // frame.segment_size)
            if 0 <= first < end <= frame.count:
                low, high = frame.start_of(first), frame.start_of(end)
                yield Range(member.checkpoint, place.file, place.start + low, place.start + high)


def places_of(checkpoint: StoredCheckpoint, key: Key | None) -> Iterator[tuple[StoredCheckpoint, Place]]:
    """An item's place, and those of its bases."""
    for member in checkpoint.chain():
        if key is None or (place := member.index.places.get(key)) is None:
            return
        yield member, place
        key = place.base_key


def check_places(checkpoint: StoredCheckpoint, keys: Sequence[Key]) -> None:
    """Looks at the items' files side by side, before a forecast relies on their places."""
    places: dict[StoredCheckpoint, list[Place]] = {}
    for key in keys:
        for member, place in places_of(checkpoint, key):
            places.setdefault(member, []).append(place)
    for member, its_places in places.items():
        member.check_places(its_places)
