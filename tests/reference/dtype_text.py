"""The JSON that describes a dtype without a code."""

import math
import re

from .conventions import require, require_known
from .dtypes import ML_DTYPES_ITEMSIZES
from .features import meet


def itemsize_of(form):
    if isinstance(form, str):
        return _of_string(form)
    if isinstance(form, list):
        meet("dtype text", "array")
        element, shape = form
        return itemsize_of(element) * math.prod(shape)
    return _of_structure(form)


def _of_string(form):
    if match := re.fullmatch(r"[<>|]ml_dtypes\.(\w+)", form):
        meet("dtype text", "ml_dtypes")
        require_known(match[1] in ML_DTYPES_ITEMSIZES, "ml_dtypes type", match[1])
        return ML_DTYPES_ITEMSIZES[match[1]]
    meet("dtype text", "type string")
    match = re.fullmatch(r"[<>|]([biufcmMSUV])(\d+)(\[\w+\])?", form)
    require(match, "a type string is a byte order, a kind and a size")
    return int(match[2]) * (4 if match[1] == "U" else 1)


def _of_structure(form):
    meet("dtype text", "structure")
    require(set(form) == {"names", "formats", "offsets", "titles", "itemsize"}, "a structure has five keys")
    for _, field, offset, title in zip(
        form["names"], form["formats"], form["offsets"], form["titles"], strict=True
    ):
        require(offset + itemsize_of(field) <= form["itemsize"], "a field lies within its structure")
        if title is not None:
            meet("dtype text", "title")
    return form["itemsize"]
