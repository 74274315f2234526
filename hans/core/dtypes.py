"""Element types, under one name for NumPy, torch and safetensors."""

from __future__ import annotations

import enum
import math
import re
from functools import lru_cache
from operator import attrgetter
from typing import Any

from hans.core import dtype_text
from hans.core.cached import cached_property
from hans.core.errors import ObjectArrayError, ParameterError, UnsupportedFormatError
from hans.core.lazy_numpy import np


class Kind(enum.IntEnum):
    OPAQUE = 0
    INTEGER = 1
    FLOAT = 2


DESCRIBED = 255  # the code of a dtype that is stored as text
_identity = attrgetter("name", "itemsize", "width", "kind", "mantissa_bits", "big_endian")


class DType:
    """An element is `itemsize` bytes, made of words of `width` bytes: a complex number has two."""

    # No dataclass: that module would be a quarter of what the command loads.
    def __init__(
        self,
        name: str,
        code: int,
        itemsize: int,
        width: int,
        kind: Kind,
        mantissa_bits: int = 0,
        big_endian: bool = False,
        stand_in: Any = None,
    ) -> None:
        self.name, self.code, self.itemsize, self.width, self.kind = name, code, itemsize, width, kind
        self.mantissa_bits, self.big_endian, self.stand_in = mantissa_bits, big_endian, stand_in

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        spelling = self.stand_in
        if spelling is None:
            spelling = self.name if self.code in _IN_NUMPY else dtype_text.extension(self.name)
        numpy: np.dtype[Any] = np.dtype(spelling)
        return numpy

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, DType) and _identity(self) == _identity(other))

    def __repr__(self) -> str:
        return f"DType({self.name!r})"

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        # Two types are called complex32: the one with a code is read as pairs of float16.
        return f"ml_dtypes.{self.name}" if self.code == DESCRIBED and self.name in BY_NAME else self.name


def _builtin(code: int, name: str, kind: Kind, mantissa_bits: int = 0, stand_in: Any = None) -> DType:
    bits = re.search(r"\d+", name)
    itemsize = max(int(bits[0]) // 8, 1) if bits else 1
    width = itemsize // 2 if "complex" in name else itemsize
    return DType(name, code, itemsize, width, kind, mantissa_bits, stand_in=stand_in)


# Codes are part of the stored format. NumPy lacks the types with a stand-in.
_BUILTINS = [
    _builtin(0, "bool", Kind.OPAQUE),
    _builtin(1, "uint8", Kind.INTEGER),
    _builtin(2, "int8", Kind.INTEGER),
    _builtin(3, "uint16", Kind.INTEGER),
    _builtin(4, "int16", Kind.INTEGER),
    _builtin(5, "uint32", Kind.INTEGER),
    _builtin(6, "int32", Kind.INTEGER),
    _builtin(7, "uint64", Kind.INTEGER),
    _builtin(8, "int64", Kind.INTEGER),
    _builtin(9, "float16", Kind.FLOAT, 10),
    _builtin(10, "bfloat16", Kind.FLOAT, 7),
    _builtin(11, "float32", Kind.FLOAT, 23),
    _builtin(12, "float64", Kind.FLOAT, 52),
    _builtin(13, "complex32", Kind.FLOAT, 10, stand_in=[("real", "f2"), ("imag", "f2")]),
    _builtin(14, "complex64", Kind.FLOAT, 23),
    _builtin(15, "complex128", Kind.FLOAT, 52),
    _builtin(16, "float8_e4m3fn", Kind.FLOAT, 3),
    _builtin(17, "float8_e4m3fnuz", Kind.FLOAT, 3),
    _builtin(18, "float8_e4m3b11fnuz", Kind.FLOAT, 3),
    _builtin(19, "float8_e4m3", Kind.FLOAT, 3),
    _builtin(20, "float8_e5m2", Kind.FLOAT, 2),
    _builtin(21, "float8_e5m2fnuz", Kind.FLOAT, 2),
    _builtin(22, "float8_e3m4", Kind.FLOAT, 4),
    _builtin(23, "float8_e8m0fnu", Kind.OPAQUE),
    _builtin(24, "float6_e2m3fn", Kind.OPAQUE),
    _builtin(25, "float6_e3m2fn", Kind.OPAQUE),
    _builtin(26, "float4_e2m1fn", Kind.OPAQUE),
    _builtin(27, "float4_e2m1fn_x2", Kind.OPAQUE, stand_in="uint8"),
    _builtin(28, "int4", Kind.OPAQUE),
    _builtin(29, "uint4", Kind.OPAQUE),
    _builtin(30, "int2", Kind.OPAQUE),
    _builtin(31, "uint2", Kind.OPAQUE),
]
BY_CODE = {dtype.code: dtype for dtype in _BUILTINS}
BY_NAME = {dtype.name: dtype for dtype in _BUILTINS}
_IN_NUMPY = {*range(10), 11, 12, 14, 15}
BY_NUMPY: dict[np.dtype[Any], DType] = {}  # the built-in ones seen so far

# Later types of ml_dtypes. They are stored as text, as the first release stores and reads them.
UNCODED = {
    dtype.name: dtype
    for dtype in (
        _builtin(DESCRIBED, "int1", Kind.OPAQUE),
        _builtin(DESCRIBED, "uint1", Kind.OPAQUE),
        _builtin(DESCRIBED, "float8_e5m3fnu", Kind.OPAQUE),
        _builtin(DESCRIBED, "complex32", Kind.FLOAT, 10),
        _builtin(DESCRIBED, "bcomplex32", Kind.FLOAT, 7),
    )
}

UINT8, INT32 = BY_NAME["uint8"], BY_NAME["int32"]
FLOAT16, BFLOAT16, FLOAT32 = BY_NAME["float16"], BY_NAME["bfloat16"], BY_NAME["float32"]

SAFETENSORS_NAMES = {
    "BOOL": "bool",
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F4": "float4_e2m1fn_x2",
    # Four values share three bytes, which no array library can index.
    "F6_E2M3": "uint8",
    "F6_E3M2": "uint8",
}


def from_numpy(numpy: np.dtype[Any]) -> DType:
    return BY_NUMPY.get(numpy) or _described(numpy)


def from_label(label: object) -> DType:
    """The dtype meant by a name, a safetensors name, or a NumPy or torch dtype."""
    if isinstance(label, DType):
        return label
    name = str(label).removeprefix("torch.")
    if known := BY_NAME.get(SAFETENSORS_NAMES.get(name, name)) or UNCODED.get(name):
        return known
    try:
        numpy = np.dtype(label)  # type: ignore[call-overload]
    except (TypeError, ValueError, SyntaxError):
        raise ParameterError(f"dtype {label!r} is not one that hans knows") from None
    return from_numpy(numpy)


def big_endian(dtype: DType) -> DType:
    return from_numpy(dtype.numpy.newbyteorder(">")) if dtype.width > 1 else dtype


def little_endian(dtype: DType) -> DType:
    return from_numpy(dtype.numpy.newbyteorder("<")) if dtype.big_endian else dtype


def stored_name(dtype: DType) -> str:
    """A name that no release of NumPy can change."""
    return dtype.name if dtype.name.removeprefix(">") in BY_NAME else to_text(dtype).decode()


def to_text(dtype: DType) -> bytes:
    return dtype_text.write(dtype.numpy)


def from_text(text: bytes) -> DType:
    try:
        return from_numpy(dtype_text.read(text))
    except dtype_text.MALFORMED as error:
        raise UnsupportedFormatError(f"this NumPy cannot build the stored dtype {text[:80]!r}") from error


@lru_cache(maxsize=256)
def _described(numpy: np.dtype[Any]) -> DType:
    if numpy.hasobject:
        raise ObjectArrayError(f"dtype {numpy} holds references to objects, not data")
    if (known := BY_NAME.get(numpy.name)) and known.numpy == numpy:
        return BY_NUMPY.setdefault(numpy, known)
    if known and numpy.byteorder == ">" and known.numpy == numpy.newbyteorder("<"):
        return _spelt_as(known, numpy)
    if dtype_text.is_extension(numpy) and (known := UNCODED.get(numpy.name)):
        return _spelt_as(known, numpy)
    dtype_text.check_storable(numpy)
    kind = Kind.INTEGER if numpy.kind in "mM" else Kind.OPAQUE
    width = {"U": 4, "S": 1}.get(numpy.kind) or math.gcd(numpy.itemsize, 8)
    return DType(str(numpy), DESCRIBED, numpy.itemsize, width, kind, 0, numpy.byteorder == ">", numpy)


def _spelt_as(known: DType, numpy: np.dtype[Any]) -> DType:
    is_big = numpy.byteorder == ">"
    name = ">" * is_big + known.name
    return DType(name, DESCRIBED, known.itemsize, known.width, known.kind, known.mantissa_bits, is_big, numpy)
