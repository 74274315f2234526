"""Weights in bytes that no parser understands, found by what they look like."""

from collections.abc import Iterator
from typing import NamedTuple

from hans.core.dtypes import BY_NAME, UINT8, DType, big_endian
from hans.files.formats._rows import find_rows
from hans.files.formats._stretches import find_stretches
from hans.files.io.sources import Source

_BY_WIDTH = {2: BY_NAME["bfloat16"], 4: BY_NAME["float32"], 8: BY_NAME["float64"]}
_PATIENCE = 2048  # octaves times words: a drift of scale that pays for another record
_PATIENCE_WITH_ROWS = 16384  # the scales of rows take up a smaller one
_MIN_GAP = 512  # bytes; fewer cost less among the floats before them than in a record of their own
_MIN_MATRIX = 32 << 10  # bytes; in less, rows do not pay for the record that takes the rest
_SHORT_ROW = 256  # values; where the true rows do not show, these still follow the scale
_SAMPLES, _SAMPLE_SIZE = 32, 16 << 10


class Part(NamedTuple):
    """`is_weights` is for floats of both signs. Counters, text and pixels can pass for positive ones."""

    start: int
    end: int
    dtype: DType = UINT8
    shape: tuple[int, ...] = ()
    is_weights: bool = False


def holds_weights(source: Source) -> bool:
    """Whether weights make up a quarter of the samples taken from it. A pipe is sampled at its start."""
    step = max((source.size or 0) // _SAMPLES, _SAMPLE_SIZE)
    samples = [source.read(number * step, _SAMPLE_SIZE) for number in range(_SAMPLES)]
    parts = [part for sample in samples for part in _find(sample, _PATIENCE) if part.is_weights]
    return 4 * sum(part.end - part.start for part in parts) > sum(map(len, samples))


def split(data: memoryview, with_rows: bool) -> list[Part]:
    """Consecutive parts that cover the data; none if it holds too few floats to be worth the time."""
    found = _find(data, _PATIENCE_WITH_ROWS if with_rows else _PATIENCE)
    if sum((part.end - part.start) * (64 if part.is_weights else 2) for part in found) <= len(data):
        return []
    parts = [Part(0, found[0].start)]
    for part, following in zip(found, [*(part.start for part in found[1:]), len(data)], strict=True):
        end = following if following - part.end < _MIN_GAP else part.end
        part = part._replace(end=end)
        parts += _as_matrix(data, part) if with_rows and end - part.start >= _MIN_MATRIX else (part,)
        parts.append(Part(end, following))
    return [part for part in parts if part.start < part.end]


def _find(data: bytes | memoryview, patience: int) -> list[Part]:
    parts = []
    for start, end, width, is_half, is_swapped, has_both_signs in find_stretches(data, patience):
        dtype = BY_NAME["float16"] if is_half else _BY_WIDTH[width]
        parts.append(Part(start, end, big_endian(dtype) if is_swapped else dtype, (), has_both_signs))
    return parts


def _as_matrix(data: memoryview, part: Part) -> Iterator[Part]:
    """The whole rows, between what is left at either end."""
    dtype = part.dtype
    before, length = find_rows(
        data[part.start : part.end], dtype.width, dtype.mantissa_bits, dtype.big_endian
    )
    start, length = part.start + before * dtype.width, length or _SHORT_ROW
    rows, after = divmod(part.end - start, length * dtype.width)
    yield part._replace(end=start)
    yield part._replace(start=start, end=part.end - after, shape=(rows, length))
    yield part._replace(start=part.end - after)
