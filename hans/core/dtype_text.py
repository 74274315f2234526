"""NumPy dtypes as JSON, for those that have no code of their own."""

from __future__ import annotations

import json
import re
from typing import Any

from hans.core.errors import ParameterError, UnsupportedFormatError
from hans.core.lazy_numpy import np
from hans.core.limits import MAX_DTYPE_NESTING, MAX_DTYPE_TEXT

MALFORMED = (TypeError, ValueError, KeyError, AttributeError, OverflowError, SyntaxError)

_TYPE_CODE = re.compile(r"[<>|=]?[A-Za-z?][0-9]{0,10}(\[[0-9]{0,10}[A-Za-z]{1,2}\])?")
_TOO_DEEP = f"the dtype is nested more than {MAX_DTYPE_NESTING} deep"
_STRUCT_KEYS = {"names", "formats", "offsets", "titles", "itemsize"}


def extension(name: str) -> Any:
    import ml_dtypes  # on demand: it can take longer to import than a model takes to compress

    if not hasattr(ml_dtypes, name):
        raise UnsupportedFormatError(
            f"ml_dtypes {ml_dtypes.__version__} has no type {name[:80]!r}: upgrade ml_dtypes"
        )
    return getattr(ml_dtypes, name)


def is_extension(numpy: np.dtype[Any]) -> bool:
    return numpy.type.__module__.startswith("ml_dtypes")


def is_type_code(text: object) -> bool:
    """Such as "<f4" or "<M8[5s]". NumPy's parser takes much more, and some of that crashes it."""
    return isinstance(text, str) and _TYPE_CODE.fullmatch(text) is not None


def write(numpy: np.dtype[Any]) -> bytes:
    return json.dumps(_describe(numpy), separators=(",", ":")).encode()


def read(text: bytes) -> np.dtype[Any]:
    """Raises one of MALFORMED for a text that is within the limits, and is no dtype."""
    if len(text) > MAX_DTYPE_TEXT:
        raise UnsupportedFormatError(f"the stored dtype takes more than {MAX_DTYPE_TEXT} bytes to describe")
    try:
        numpy = _rebuild(json.loads(text.decode()))
        if numpy.subdtype:
            raise ValueError("only a field can be an array")
    except RecursionError:
        raise UnsupportedFormatError(_TOO_DEEP) from None
    return numpy


def check_storable(numpy: np.dtype[Any]) -> None:
    try:
        can_rebuild = _rebuild(json.loads(write(numpy))) == numpy
    except RecursionError:
        raise ParameterError(f"{_TOO_DEEP}; view the array as bytes") from None
    except (TypeError, ValueError):
        can_rebuild = False
    if not can_rebuild:
        raise ParameterError(f"dtype {numpy} cannot be stored; view the array as bytes")


def _describe(numpy: np.dtype[Any]) -> Any:
    if numpy.subdtype:
        return [_describe(numpy.subdtype[0]), numpy.subdtype[1]]
    if numpy.names is not None and numpy.fields is not None:
        fields = [numpy.fields[name] for name in numpy.names]
        return {
            "names": numpy.names,
            "formats": [_describe(entry[0]) for entry in fields],
            "offsets": [entry[1] for entry in fields],
            "titles": [entry[2] if len(entry) > 2 else None for entry in fields],
            "itemsize": numpy.itemsize,
        }
    if is_extension(numpy):
        return (">" if numpy.byteorder == ">" else "<") + "ml_dtypes." + numpy.type.__name__
    return numpy.str


def _rebuild(description: Any, depth: int = 0) -> np.dtype[Any]:
    """Takes only what `_describe` gives."""
    numpy: np.dtype[Any]
    if depth > MAX_DTYPE_NESTING:
        raise RecursionError
    if isinstance(description, list):
        item, shape = description
        if not all(type(length) is int for length in shape):
            raise ValueError("not a shape")
        numpy = np.dtype((_rebuild(item, depth + 1), tuple(shape)))
    elif isinstance(description, dict) and description.keys() == _STRUCT_KEYS:
        formats = [_rebuild(item, depth + 1) for item in description["formats"]]
        numpy = np.dtype({**description, "formats": formats})  # type: ignore[call-overload]
    elif description[1:].startswith("ml_dtypes."):
        numpy = np.dtype(extension(description.partition(".")[2]))
        numpy = numpy.newbyteorder(">") if description[0] == ">" else numpy
    elif is_type_code(description):
        numpy = np.dtype(description)
    else:
        raise ValueError("not a type code")
    return numpy
