"""The model that codes a float's level less a scale for its row and column."""

from .conventions import require, require_known
from .features import meet
from .planes import read_byte_planes
from .stream import read_stream

ROW_OCTAVES, COLUMN_OCTAVES, COLUMN_SIGNS = 1, 2, 4


def read_scaled(cursor, n, width):
    shift, step, grid_flags, origin = cursor.u8(), cursor.u8(), cursor.u8(), cursor.u16()
    require_known(grid_flags < 32, "grid flags", grid_flags)
    require(shift <= 8, "shift is at most 8")
    contexts = (grid_flags >> 3) + 1
    require(contexts == 1 or grid_flags & COLUMN_SIGNS, "contexts need signs")
    columns = cursor.varint()
    if grid_flags:
        require(columns > 0 and n % columns == 0, "columns divide the words")
    else:
        require(columns == 0, "there are no columns without a grid")
        columns = n
    escaped = [cursor.u16() for _ in range(cursor.varint())]
    meet("grid", grid_flags & 7)
    meet("contexts", contexts)
    meet("scaled", "escaped level", when=escaped)

    def read_scales(flag, count, most):
        scales = read_stream(cursor, count) if grid_flags & flag else bytes(count)
        require(max(scales) <= most, "octaves and signs are in range")
        return scales

    row_octaves = read_scales(ROW_OCTAVES, n // columns, 63)
    column_octaves = read_scales(COLUMN_OCTAVES, columns, 63)
    signs = read_scales(COLUMN_SIGNS, columns, 2 * contexts - 1)
    symbols = read_stream(cursor, n, contexts, [sign >> 1 for sign in signs])
    low_bytes = read_byte_planes(cursor, n, width - 1)
    require(sum(s >> 1 == 127 for s in symbols) == len(escaped), "each escaped level is used once")

    words, escaped = [], iter(escaped)
    for i, s in enumerate(symbols):
        row, column = divmod(i, columns)
        level = (s >> 1) + origin + (row_octaves[row] + column_octaves[column]) * step
        if s >> 1 == 127:
            level = next(escaped)
        head = (level << shift) & 0x7FFF | ((s ^ signs[column]) & 1) << 15
        words.append(head >> 8 if width == 1 else head << 8 * (width - 2) | low_bytes[i])
    return words
