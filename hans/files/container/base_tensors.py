"""The tensors of a base, by dtype, name and place."""

import os
from typing import NamedTuple, Protocol

from hans.core.cached import cached_property
from hans.core.casting import CASTABLE
from hans.core.dtypes import stored_name
from hans.files.container.base_notes import Wanted
from hans.files.formats._tensor import Tensor

Axes = tuple[int, ...]


class Holder(Protocol):
    """A file or a mapping."""

    def read(self, tensor: Tensor, axes: Axes | None, offset: int, buffer: memoryview) -> None: ...

    def watch(self) -> None: ...

    def check_unchanged(self, threads: int | None, again: bool) -> None: ...

    def close(self) -> None: ...


class Held(NamedTuple):
    holder: Holder
    place: str
    tensor: Tensor


def long_axes(shape: tuple[int, ...]) -> list[int]:
    """An axis of length 1 may have any stride, and formats differ in whether they keep it."""
    return [axis for axis, length in enumerate(shape) if length > 1]


def order_of(tensor: Tensor) -> Axes:
    """Its long axes, numbered among themselves, from the slowest in memory to the fastest."""
    axes = long_axes(tensor.shape)
    if (strides := tensor.strides) is None:
        return tuple(range(len(axes)))
    return tuple(sorted(range(len(axes)), key=lambda number: -strides[axes[number]]))


class _Namesakes:
    """The tensors of one name and dtype, by their file's place."""

    def __init__(self) -> None:
        self.at: dict[str, Held] = {}

    def nearest(self, wanted: str) -> Held:
        if wanted in self.at:
            return self.at[wanted]
        if len(self.at) == 1:
            return next(iter(self.at.values()))
        (by_folder, by_name, first), (folder, name) = self._firsts, os.path.split(wanted)
        return self.at[by_folder.get(folder, by_name.get(name, first))]

    @cached_property
    def _firsts(self) -> tuple[dict[str, str], dict[str, str], str]:
        places = sorted(self.at, reverse=True)
        return {os.path.dirname(p): p for p in places}, {os.path.basename(p): p for p in places}, places[-1]


class Catalog:
    """Where several files hold the same name, as in a pipeline's folder, each is told apart by its path."""

    def __init__(self) -> None:
        self._namesakes: dict[tuple[str, str], _Namesakes] = {}

    def __bool__(self) -> bool:
        return bool(self._namesakes)

    def add(self, held: Held) -> None:
        key = stored_name(held.tensor.dtype), held.tensor.name
        self._namesakes.setdefault(key, _Namesakes()).at[held.place] = held

    def get(self, dtype: str, name: str, place: str) -> Held | None:
        namesakes = self._namesakes.get((dtype, name))
        return namesakes.nearest(place) if namesakes else None

    def find(self, wanted: Wanted) -> Held | None:
        """Failing the very type, one that may be cast to it. The frames' checksums will tell."""
        for look_up in (self.get, self.best_for):
            for name in wanted.names:
                if held := look_up(wanted.dtype, name, wanted.place):
                    return held
        return None

    def best_for(self, dtype: str, name: str, place: str) -> Held | None:
        """One from the same folder, if there is any; then one of the same type, or else the most precise."""
        found = None
        for candidate in (dtype, *(CASTABLE if dtype in CASTABLE else ())):
            held = self.get(candidate, name, place)
            if held and (held.place == place or os.path.dirname(held.place) == os.path.dirname(place)):
                return held
            found = found or held
        return found
