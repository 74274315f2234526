"""GGUF, versions 1 to 3, in either byte order."""

import math
import struct

from hans.core.dtypes import BY_NAME, UINT8, big_endian
from hans.core.limits import MAX_GGUF_FIELDS, MAX_NESTING, MAX_RANK, MAX_TENSORS
from hans.files.formats._meters import measure_strings
from hans.files.formats._tensor import Tensor
from hans.files.formats.contents import Contents
from hans.files.formats.header_reader import HeaderReader
from hans.files.formats.problems import NotUnderstood, PastLimit, TooDeep, TooManyDimensions, TooManyTensors
from hans.files.io.sources import Source

_STRING, _ARRAY = 8, 9
_ALIGNMENT_KEY = b"general.alignment"
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_PLAIN_TYPES = {
    0: "float32",
    1: "float16",
    24: "int8",
    25: "int16",
    26: "int32",
    27: "int64",
    28: "float64",
    30: "bfloat16",
}
# Name, then the values and the bytes in a block.
_QUANTISED_TYPES = {
    2: ("Q4_0", 32, 18),
    3: ("Q4_1", 32, 20),
    6: ("Q5_0", 32, 22),
    7: ("Q5_1", 32, 24),
    8: ("Q8_0", 32, 34),
    9: ("Q8_1", 32, 36),
    10: ("Q2_K", 256, 84),
    11: ("Q3_K", 256, 110),
    12: ("Q4_K", 256, 144),
    13: ("Q5_K", 256, 176),
    14: ("Q6_K", 256, 210),
    15: ("Q8_K", 256, 292),
    16: ("IQ2_XXS", 256, 66),
    17: ("IQ2_XS", 256, 74),
    18: ("IQ3_XXS", 256, 98),
    19: ("IQ1_S", 256, 50),
    20: ("IQ4_NL", 32, 18),
    21: ("IQ3_S", 256, 110),
    22: ("IQ2_S", 256, 82),
    23: ("IQ4_XS", 256, 136),
    29: ("IQ1_M", 256, 56),
    34: ("TQ1_0", 256, 54),
    35: ("TQ2_0", 256, 66),
    39: ("MXFP4", 32, 17),
    40: ("NVFP4", 64, 36),
    41: ("Q1_0", 128, 18),
    42: ("Q2_0", 64, 18),
    43: ("F8_E4M3", 1, 1),
}
_Q8_1, _WIDE_Q8_1 = 9, 40  # the gguf package, up to 0.19, writes its blocks with two float32 in 40 bytes
# In a container from a release that had no name for a type, its number stands for the same bytes.
LABELS = {label for kind, (name, _, _) in _QUANTISED_TYPES.items() for label in (name, f"type {kind}")}


class _Reader(HeaderReader):
    count_code = "Q"
    _fields = 0

    def count(self) -> int:
        return int(self.unpack(self.count_code))

    def string(self) -> str:
        return self.read(self.count()).decode(errors="backslashreplace")

    def shape(self) -> tuple[int, ...]:
        if (rank := self.unpack("I")) > MAX_RANK:
            raise TooManyDimensions
        return tuple([self.count() for _ in range(rank)][::-1])

    def alignment(self, field_count: int) -> object:
        """Goes through the metadata, of which nothing else matters here."""
        alignment = 32
        for _ in self._admit(field_count):
            length = self.count()
            key = self.read(length) if length == len(_ALIGNMENT_KEY) else None
            self.skip(0 if key else length)
            kind = self.unpack("I")
            if key != _ALIGNMENT_KEY:
                self._skip_values(kind, 1, 0)
            elif kind in _SCALARS:
                alignment = self.unpack(_SCALARS[kind])
            else:
                raise NotUnderstood("its alignment is not a number")
        return alignment

    def _admit(self, fields: int) -> range:
        self._fields += fields
        if self._fields > MAX_GGUF_FIELDS:
            raise PastLimit(f"it has more than {MAX_GGUF_FIELDS} metadata fields")
        return range(fields)

    def _skip_values(self, kind: int, length: int, depth: int) -> None:
        if depth > MAX_NESTING:
            raise TooDeep
        if kind == _STRING:
            self._skip_strings(length)
        elif kind == _ARRAY:
            for _ in self._admit(length) if depth else range(length):
                self._skip_values(self.unpack("I"), self.count(), depth + 1)
        elif length:
            self.skip(length * struct.calcsize("<" + _SCALARS[kind]))

    def _skip_strings(self, left: int) -> None:
        length_size = struct.calcsize("<" + self.count_code)
        while left:
            count, size = measure_strings(self.peek(), left, length_size, self.byte_order == ">")
            self.skip(size if count else self.count())
            left -= count or 1


def read(source: Source) -> Contents:
    reader = _Reader(source, 4, ">" if source.read(4, 2) == b"\0\0" else "<")
    version = reader.unpack("I")
    if version not in (1, 2, 3):
        raise NotUnderstood(f"its version is {version}")
    reader.count_code = "I" if version == 1 else "Q"
    tensor_count, field_count = reader.count(), reader.count()
    if tensor_count > MAX_TENSORS:
        raise TooManyTensors
    alignment = reader.alignment(field_count)
    entries = [
        (reader.string(), reader.shape(), reader.unpack("I"), reader.unpack("Q")) for _ in range(tensor_count)
    ]
    if not isinstance(alignment, int) or alignment < 1:
        raise NotUnderstood(f"its alignment is {alignment!r}")
    data_start = reader.position + -reader.position % alignment
    offsets = sorted({entry[3] for entry in entries})
    following = dict(zip(offsets, [*offsets[1:], (source.size or 0) - data_start], strict=False))
    tensors, problem = [], None
    for name, shape, kind, offset in entries:
        if kind in _PLAIN_TYPES:
            dtype = BY_NAME[_PLAIN_TYPES[kind]]
            dtype = big_endian(dtype) if reader.byte_order == ">" else dtype
            tensors.append(Tensor(name, dtype, shape, data_start + offset))
            continue
        room = max(following[offset] - offset, 0)  # a type of unknown size takes all of it
        label, values, size = _QUANTISED_TYPES.get(kind, (f"type {kind}", 1, 0))
        is_endless = source.size is None and offset == offsets[-1]
        if kind == _Q8_1:
            blocks = math.prod(shape) // values
            size = 0 if is_endless else _q8_1_size(source, data_start + offset, blocks, room, alignment)
        stored = (*shape[:-1], math.prod(shape[-1:]) // values * size) if size else (room,)
        if not size and (is_endless or kind == _Q8_1):
            what = "the type Q8_1" if kind == _Q8_1 else "a newer type"
            problem = f"tensor {name!r} has {what}, whose size a pipe does not tell: pass the file itself"
        tensors.append(Tensor(name, UINT8, stored, data_start + offset, declared=(label, shape)))
    return Contents("GGUF", tensors, list(tensors), problem=problem)


def _q8_1_size(source: Source, start: int, blocks: int, room: int, alignment: int) -> int:
    """The size of a block, going by the room that the tensor has; 0 if a pipe does not tell."""
    size = _QUANTISED_TYPES[_Q8_1][2]
    narrow, wide = blocks * size, blocks * _WIDE_Q8_1
    if not narrow < wide <= room:
        return size
    if wide > narrow + -narrow % alignment:
        return _WIDE_Q8_1
    if source.size is None:
        return 0
    is_padding = not any(piece.strip(b"\0") for piece in source.pieces(start + narrow, wide - narrow))
    return size if is_padding else _WIDE_Q8_1
