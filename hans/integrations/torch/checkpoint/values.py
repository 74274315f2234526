"""Items other than tensors, as JSON. torch's planners pickle them, and loading a pickle can run code."""

import base64
import io
import json
from collections import Counter, OrderedDict
from typing import Any

import numpy as np
import torch

from hans.codec.round_trip import compress, decompress
from hans.core.errors import CorruptDataError, ParameterError

_SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "size": torch.Size}
_MAPPINGS = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
_TAGS: dict[type, str] = {kind: tag for tag, kind in (*_SEQUENCES.items(), *_MAPPINGS.items())}
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


def from_planner(serialized: io.BytesIO, name: str) -> bytes:
    """The pickle read here is the one that the planner has just made, in this process."""
    try:
        value = torch.load(io.BytesIO(serialized.getvalue()), weights_only=False)
    except Exception as error:
        raise ParameterError(f"the planner must serialize {name} with torch.save: {error}") from error
    return json.dumps(to_json(value, name)).encode()


def for_planner(text: bytes, name: str) -> io.BytesIO:
    try:
        value = from_json(json.loads(text))
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise CorruptDataError(f"{name} is malformed: {error!r}") from error
    serialized = io.BytesIO()
    torch.save(value, serialized)
    serialized.seek(0)
    return serialized


def to_json(value: Any, name: str) -> Any:
    """JSON's own scalars stand for themselves, and everything else becomes [tag, content]."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in _TAGS:
        items = value.items() if isinstance(value, dict) else value
        return [_TAGS[kind], [to_json(item, name) for item in items]]
    if kind is complex:
        return ["complex", [value.real, value.imag]]
    if kind in _CONSTANTS:
        return ["constant", str(value).removeprefix("torch.")]
    if kind is torch.device:
        return ["device", str(value)]
    if kind is bytes:
        return ["bytes", _frame_text(value)]
    if kind is torch.Tensor:
        return ["tensor", _frame_text(value.cpu())]
    if kind is np.ndarray or isinstance(value, np.generic):
        return ["array" if kind is np.ndarray else "scalar", _frame_text(np.asarray(value))]
    raise ParameterError(
        f"{name} holds a {kind.__module__}.{kind.__qualname__}, which only a pickle could store; "
        "convert it to numbers, strings, bytes, containers or arrays"
    )


def from_json(stored: Any) -> Any:
    if not isinstance(stored, list):
        return stored
    tag, content = stored
    if tag in _SEQUENCES:
        return _SEQUENCES[tag]([from_json(item) for item in content])
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(from_json(item) for item in content))
    if tag == "complex":
        return complex(*content)
    if tag == "constant" and isinstance(constant := vars(torch)[content], _CONSTANTS):
        return constant
    if tag == "device":
        return torch.device(content)
    if tag in ("bytes", "tensor", "array", "scalar"):
        value = decompress(base64.b64decode(content), framework="pt" if tag == "tensor" else "np")
        return value[()] if tag == "scalar" else value
    raise ValueError(f"unknown kind of value {tag!r}")


def _frame_text(value: Any) -> str:
    return base64.b64encode(compress(value)).decode()
