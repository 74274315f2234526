"""Writes a piece of a quantised tensor as records of fields, unless one plain frame is smaller."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hans.core.view import view_of
from hans.files.container import records
from hans.files.container._runs import record_header
from hans.files.container.coding import cost_of, write_frame
from hans.files.container.loans import BaseReader
from hans.files.container.pieces import Piece
from hans.files.container.quantised._fields import repeats_in, split
from hans.files.container.quantised.planning import Blocks, size_of
from hans.files.container.records import Entry
from hans.files.io.sources import new_buffer

MAX_RECORD = 512 << 10  # bytes of blocks; a record is decoded whole, and its weights should stay in cache
_FIELDS_ROOM = 1024  # bytes, beyond twice the blocks': the head, and each frame's header
_SAMPLE = 24 << 10
_SAMPLE_OVERHEAD = 400  # bytes; headers, a table and the coder's states, which do not grow with the piece
_RARE_REPEATS = 128  # one block in so many
_WELL_PREDICTED = 3  # at one part in so many, nothing else is tried, unless blocks repeat
_HARDLY_CHANGED = 32  # the same, for a plain delta


class _Payload(NamedTuple):
    data: memoryview
    content: int
    note: bytes = b""


def write_blocks(
    piece: Piece,
    blocks: Blocks,
    data: memoryview,
    room: memoryview,
    level: str,
    base: BaseReader | None,
    write_plain: Callable[[], list[Entry]],
) -> list[Entry]:
    """`write_plain` fills `room` with the piece's frame, against earlier blocks if there are any."""
    has_earlier = piece.note and (not blocks.weights or blocks.weights.label == blocks.label)
    plain = write_plain() if has_earlier else None
    if plain and cost_of(plain) < len(data) // _HARDLY_CHANGED:
        return plain
    entries, parts = _write_records(piece, blocks, data, level, base)
    if not plain and not _is_clearly_better(cost_of(entries), blocks, data, room, level):
        plain = write_plain()
    if plain and cost_of(plain) <= cost_of(entries):
        return plain
    for part in parts:
        room[: len(part)] = part
        room = room[len(part) :]
    return entries


def predicted_share(blocks: Blocks, data: memoryview, weights_label: str, weights: memoryview) -> float:
    """What some of a tensor's blocks take, given these weights, over what they take now."""

    def read(buffer: memoryview) -> None:
        buffer[:] = weights

    return len(_split(blocks, data, 1, "fast", weights_label, read).data) / len(data)


def _write_records(
    piece: Piece, blocks: Blocks, data: memoryview, level: str, base: BaseReader | None
) -> tuple[list[Entry], list[memoryview | bytes]]:
    has_rows = len(data) % (blocks.row * blocks.size) == 0 and blocks.row * blocks.size <= MAX_RECORD // 2
    row = blocks.row if has_rows else 1
    unit = (row if has_rows else 256 // blocks.values) * blocks.size  # whole blocks of the weights too
    units = -(-len(data) // unit)
    step = unit * -(-units // -(-units // (MAX_RECORD // unit)))
    entries: list[Entry] = []
    parts: list[memoryview | bytes] = []
    for start in range(0, len(data), step):
        offset, part = piece.offset + start, data[start : start + step]
        payload, content, note = _best_payload(blocks, offset, part, row, level, base)
        header = record_header(records.Kind.BLOCKS, note, len(payload), offset, len(part), content)
        entries.append((len(part), len(header) + len(payload), content))
        parts += header, payload
    return entries, parts


def _best_payload(
    blocks: Blocks, offset: int, data: memoryview, row: int, level: str, base: BaseReader | None
) -> _Payload:
    """Weights that are not the original's may predict worse than none."""
    attempt, weights = partial(_split, blocks, data, row, level), blocks.weights
    if not base or not weights:
        return attempt()
    at, size = (
        size_of(weights.label, nbytes // blocks.size * blocks.values)
        for nbytes in (offset - blocks.offset, len(data))
    )
    if at is None or size is None or at + size > weights.nbytes:
        return attempt()
    predicted = attempt(weights.label, partial(base.read_into, weights.key, at))
    predicted = predicted._replace(note=records.base_note(weights.key, at))
    if len(predicted.data) < len(data) // _WELL_PREDICTED:
        return predicted
    return min(attempt(), predicted, key=lambda each: len(each.note) + len(each.data))


def _split(
    blocks: Blocks,
    data: memoryview,
    row: int,
    level: str,
    weights_label: str | None = None,
    read_weights: Callable[[memoryview], None] | None = None,
) -> _Payload:
    room = new_buffer(2 * len(data) + _FIELDS_ROOM)
    length, content = split(
        blocks.label, view_of(data, "data"), row, weights_label, read_weights, level, view_of(room, "room")
    )
    return _Payload(room[:length], content)


def _is_clearly_better(cost: int, blocks: Blocks, data: memoryview, spare: memoryview, level: str) -> bool:
    """Than a plain frame, going by a sample. That would not show the repeats which such a frame finds."""
    if len(data) < 2 * _SAMPLE or cost >= len(data):
        return False
    if repeats_in(blocks.label, view_of(data, "data")) * _RARE_REPEATS > len(data) // blocks.size:
        return False
    if cost < len(data) // _WELL_PREDICTED:
        return True
    sample = data[(len(data) - _SAMPLE) // 2 :][:_SAMPLE]
    _, length, _ = write_frame(Piece(0, _SAMPLE, is_quantised=True), sample, spare, level)
    return cost * _SAMPLE < (length - _SAMPLE_OVERHEAD) * len(data)
