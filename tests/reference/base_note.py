"""Finding a frame's base in the base model."""

import itertools
import json
import math
from posixpath import basename, dirname

from .cast import cast
from .conventions import Cursor, require, require_known
from .features import meet
from .loan import borrowed


def is_long(note):
    return note[8:].partition(b"\0")[2].startswith(b"\0")


def base_for(note, size, model):
    if callable(model):  # in a solid archive
        return borrowed(note, size, model)
    cursor = Cursor(note)
    offset = cursor.u64()
    parts = cursor.rest().decode("utf-8", "surrogatepass").split("\0", 2)
    require(len(parts) == 3, "a base note has a place, a dtype and a name")
    place, dtype, name = parts
    fields = _read_long(name) if is_long(note) else {"dtype": dtype, "names": [name]}
    meet("base note", "from the start" if offset == 0 else "from an offset")

    found = (_find(model or {}, place, fields["dtype"], name) for name in fields["names"])
    number, tensor = next(((number, tensor) for number, tensor in enumerate(found) if tensor), (0, None))
    require(tensor, "the base has the tensor")
    meet("long note", "a later name", when=number > 0)
    content = _in_order(tensor, fields.get("axes"))
    if "as" in fields:
        content = cast(content, fields["dtype"], fields["as"])
    return content[offset : offset + size]


def _read_long(text):
    fields = json.loads(text)
    binding = {key for key in fields if not key.startswith("_")}
    require_known(binding <= {"dtype", "names", "as", "axes"}, "key", binding)
    require(1 <= len(fields["names"]) <= 8, "a long note has 1 to 8 names")
    require(fields.get("as") != fields["dtype"], "a cast is to another type")
    meet("long note", "several names", when=len(fields["names"]) > 1)
    meet("long note", "cast", when="as" in fields)
    meet("long note", "axes", when="axes" in fields)
    return fields


def _find(model, place, dtype, name):
    candidates = sorted(path for path, tensors in model.items() if (dtype, name) in tensors)
    meet("base note", "several candidates", when=len(candidates) > 1)
    preferred = [
        *(path for path in candidates if path == place),
        *(path for path in candidates if dirname(path) == dirname(place)),
        *(path for path in candidates if basename(path) == basename(place)),
        *candidates,
    ]
    return model[preferred[0]][dtype, name] if preferred else None


def _in_order(tensor, axes):
    """Its content is row-major. Without `axes`, the order is that of its file."""
    long = [axis for axis, length in enumerate(tensor.shape) if length > 1]
    if axes is None:
        order = sorted(long, key=lambda axis: -tensor.strides[axis]) if tensor.strides else long
    else:
        require(sorted(axes) == list(range(len(long))), "a note lists each long axis once")
        order = [long[number] for number in axes]
    if order == long:
        return tensor.content
    itemsize = len(tensor.content) // math.prod(tensor.shape)
    steps = [itemsize * math.prod(tensor.shape[axis + 1 :]) for axis in order]
    positions = itertools.product(*(range(tensor.shape[axis]) for axis in order))
    starts = (sum(i * step for i, step in zip(position, steps, strict=True)) for position in positions)
    return b"".join(tensor.content[start : start + itemsize] for start in starts)
