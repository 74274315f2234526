"""Weights in bytes that no parser understands, found by what they look like."""

from collections.abc import Iterator

from hans.core.dtypes import BY_NAME, UINT8, DType, big_endian
from hans.files._rows import find_rows
from hans.files._stretches import find_stretches
from hans.files.sources import Source

Part = tuple[int, DType, tuple[int, ...]]  # its bytes, and how to read them

_BY_WIDTH = {2: BY_NAME["bfloat16"], 4: BY_NAME["float32"], 8: BY_NAME["float64"]}
_PATIENCE = 2048  # octaves times words: a drift of scale that pays for another record
_PATIENCE_WITH_ROWS = 16384  # the scales of rows take up a smaller one
_MIN_GAP = 128  # bytes; fewer cost less among the floats before them than in a record of their own
_MIN_MATRIX = 32 << 10  # bytes; in less, rows do not pay for the record that takes the rest
_SHORT_ROW = 256  # values; where the true rows do not show, these still follow the scale
_SAMPLES, _SAMPLE_SIZE = 32, 16 << 10


def holds_weights(source: Source) -> bool:
    """Whether floats make up a quarter of the samples taken from it. A pipe is sampled at its start."""
    step = max((source.size or 0) // _SAMPLES, _SAMPLE_SIZE)
    samples = [source.read(number * step, _SAMPLE_SIZE) for number in range(_SAMPLES)]
    floats = sum(end - start for sample in samples for start, end, *_ in find_stretches(sample, _PATIENCE))
    return 4 * floats > sum(map(len, samples))


def split(data: memoryview, with_rows: bool) -> list[Part]:
    """Consecutive parts that cover the data; none if it holds no floats."""
    stretches = find_stretches(data, _PATIENCE_WITH_ROWS if with_rows else _PATIENCE)
    if not stretches:
        return []
    starts = [stretch[0] for stretch in stretches]
    parts: list[Part] = [(starts[0], UINT8, ())]
    for stretch, following in zip(stretches, [*starts[1:], len(data)], strict=True):
        start, end, width, is_half, is_swapped = stretch
        dtype = BY_NAME["float16"] if is_half else _BY_WIDTH[width]
        dtype = big_endian(dtype) if is_swapped else dtype
        end = following if following - end < _MIN_GAP else end
        if with_rows and end - start >= _MIN_MATRIX:
            parts += _as_matrix(data[start:end], dtype)
        else:
            parts.append((end - start, dtype, ()))
        parts.append((following - end, UINT8, ()))
    return [part for part in parts if part[0]]


def _as_matrix(data: memoryview, dtype: DType) -> Iterator[Part]:
    """The whole rows, between what is left at either end."""
    before, length = find_rows(data, dtype.width, dtype.mantissa_bits, dtype.big_endian)
    length = length or _SHORT_ROW
    rows, after = divmod(len(data) - before * dtype.width, length * dtype.width)
    yield before * dtype.width, dtype, ()
    yield rows * length * dtype.width, dtype, (rows, length)
    yield after, dtype, ()
