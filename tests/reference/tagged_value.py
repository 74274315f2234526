"""The JSON form of a checkpoint's other values."""

import base64

from .conventions import require, require_known
from .features import meet
from .frame import read_frame


def read_tagged(value):
    """Returns a plain value as it is, and otherwise (tag, content), with the content read too."""
    if not isinstance(value, list):
        require(not isinstance(value, dict), "a tagged value is not a JSON object")
        meet("untagged", type(value).__name__)
        return value
    tag, content = value
    if tag in ("list", "tuple", "set", "frozenset", "size"):
        content = [read_tagged(element) for element in content]
    elif tag in ("dict", "ordered_dict", "counter"):
        entries = [read_tagged(entry) for entry in content]
        require(all(kind == "tuple" and len(pair) == 2 for kind, pair in entries), "entries are pairs")
        content = [pair for _, pair in entries]
    elif tag == "complex":
        require(len(content) == 2, "a complex number has two parts")
    elif tag in ("constant", "device"):
        require(isinstance(content, str), "constants and devices are named")
    else:
        require_known(tag in ("bytes", "tensor", "array", "scalar"), "tag", tag)
        frame = read_frame(base64.b64decode(content, validate=True))
        content = frame.dtype, frame.shape, frame.content
    meet("tag", tag)
    return tag, content
