"""Finding a frame's base in the base model."""

from posixpath import basename, dirname

from .conventions import Cursor, require
from .features import meet


def base_for(note, size, model):
    cursor = Cursor(note)
    offset = cursor.u64()
    parts = cursor.rest().decode("utf-8", "surrogatepass").split("\0", 2)
    require(len(parts) == 3, "a base note has a place, a dtype and a name")
    place, dtype, name = parts
    candidates = sorted(path for path, tensors in (model or {}).items() if (dtype, name) in tensors)
    require(candidates, "the base has the tensor")
    meet("base note", "from the start" if offset == 0 else "from an offset")
    meet("base note", "several candidates", when=len(candidates) > 1)

    preferred = [
        *(path for path in candidates if path == place),
        *(path for path in candidates if dirname(path) == dirname(place)),
        *(path for path in candidates if basename(path) == basename(place)),
        *candidates,
    ]
    return model[preferred[0]][dtype, name][offset : offset + size]
