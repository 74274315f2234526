"""The text of a base note: which tensor of the base is meant, as what type, and in which order."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

from hans.core.casting import CASTABLE
from hans.core.errors import CorruptDataError
from hans.files.container import records

MAX_NAMES = 8
_KEYS = {"dtype", "names", "as", "axes"}


class Wanted(NamedTuple):
    place: str
    dtype: str  # as the base holds it
    names: tuple[str, ...]  # the first that the base has is meant
    cast_to: str | None = None
    axes: tuple[int, ...] | None = None  # of those longer than 1; None for the order in which it is held

    @property
    def key(self) -> str:
        if len(self.names) == 1 and self.cast_to is None and self.axes is None:
            return f"{self.place}\0{self.dtype}\0{self.names[0]}"
        fields = {"dtype": self.dtype, "names": self.names, "as": self.cast_to, "axes": self.axes}
        given = {key: value for key, value in fields.items() if value is not None}
        return f"{self.place}\0\0{json.dumps(given, separators=(',', ':'), ensure_ascii=False)}"


def is_long(key: str) -> bool:
    """The preamble must announce such notes."""
    return key.partition("\0")[2].startswith("\0")


@lru_cache(maxsize=256)
def parse_key(key: str) -> Wanted:
    place, _, rest = key.partition("\0")
    dtype, _, name = rest.partition("\0")
    if not rest.startswith("\0"):
        return Wanted(place, dtype, (name,))
    try:
        return _from_json(place, json.loads(name))
    except (ValueError, RecursionError) as error:
        raise CorruptDataError(f"a delta has a malformed base note: {error}") from error


def _from_json(place: str, fields: Any) -> Wanted:
    if not isinstance(fields, dict):
        raise ValueError("it is no object")
    if unknown := {key for key in fields if not key.startswith("_")} - _KEYS:
        raise records.unknown("a delta", f"the unknown key {min(unknown)!r:.80} in a base note")
    values: list[Any] = [fields.get(key) for key in ("dtype", "names", "as", "axes")]
    dtype, names, cast_to, axes = values
    if not (isinstance(dtype, str) and _is_list_of(str, names) and 1 <= len(names) <= MAX_NAMES):
        raise ValueError(f"it needs a dtype, and 1 to {MAX_NAMES} names")
    if "axes" in fields and not (_is_list_of(int, axes) and sorted(axes) == list(range(len(axes)))):
        raise ValueError("its axes are in no order")
    if "as" in fields and (not isinstance(cast_to, str) or cast_to == dtype):
        raise ValueError("it casts to no other type")
    if "as" in fields and not (dtype in CASTABLE and cast_to in CASTABLE):
        raise records.unknown("a delta", f"an unknown cast, from {dtype!r:.80} to {cast_to!r:.80}")
    return Wanted(place, dtype, tuple(names), cast_to, None if axes is None else tuple(axes))


def _is_list_of(kind: type, value: Any) -> bool:
    return isinstance(value, list) and all(type(item) is kind for item in value)
