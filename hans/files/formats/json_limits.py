"""Holds a JSON text to the limits before it is parsed, which can take thirty times its size."""

from collections.abc import Iterable, Iterator

from hans.core.limits import MAX_NESTING, MAX_RANK, MAX_TENSORS
from hans.files.formats._meters import JsonMeter
from hans.files.formats.problems import TooDeep, TooManyDimensions, TooManyTensors

_TENSOR_DEPTH = 3  # in both a safetensors header and a container's index


def check_nesting(pieces: Iterable[bytes]) -> None:
    for _ in _measured(pieces):
        pass


def check_list_of_tensors(pieces: Iterable[bytes], lists_per_tensor: int) -> None:
    for meter in _measured(pieces):
        if meter.lists_at(_TENSOR_DEPTH) > lists_per_tensor * MAX_TENSORS:
            raise TooManyTensors
        if meter.longest_list_from(_TENSOR_DEPTH) > MAX_RANK:
            raise TooManyDimensions


def _measured(pieces: Iterable[bytes]) -> Iterator[JsonMeter]:
    meter = JsonMeter()
    for piece in pieces:
        meter.feed(piece)
        if meter.deepest > MAX_NESTING:
            raise TooDeep
        yield meter
