"""The start of a frame, and of the operator's `fixed`."""

import json
import math
from typing import NamedTuple

from .conventions import Cursor, require, require_known
from .dtype_text import itemsize_of
from .dtypes import ITEMSIZES, NAMES
from .features import meet


class Description(NamedTuple):
    flags: int
    dtype: str | list  # a name, or a list of one dtype text
    shape: list
    itemsize: int

    @property
    def size(self):
        return self.itemsize * math.prod(self.shape)


def read_description(cursor, magic):
    require_known(cursor.take(4) == magic, "magic", cursor.data[:4])
    version, flags = cursor.u8(), cursor.u8()
    fields = Cursor(cursor.take(cursor.varint()))
    require(len(fields.data) <= 1 << 20, "the length is at most 2^20")
    cursor.check("description")
    require_known(version == 1, "version", version)
    require_known(flags < (16 if magic == b"\x89HNT" else 4), "flags", flags)

    code, rank = fields.u8(), fields.u8()
    require_known(code < len(NAMES) or code == 255, "dtype code", code)
    require(rank <= 64, "the rank is at most 64")
    shape = [fields.varint() for _ in range(rank)]
    meet("dtype code", code)
    if rank in (0, 64):
        meet("rank", rank)
    if code == 255:
        text = fields.rest().decode()
        return Description(flags, [text], shape, itemsize_of(json.loads(text)))
    fields.finish()
    return Description(flags, NAMES[code], shape, ITEMSIZES[NAMES[code]])
