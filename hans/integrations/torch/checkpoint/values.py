"""Items other than tensors, as JSON. torch's planners pickle them, and loading a pickle can run code."""

import base64
import io
import json
from collections import Counter, OrderedDict
from typing import Any

import numpy as np
import torch

from hans.api.round_trip import compress, decompress
from hans.codec import Frame
from hans.core.errors import ParameterError, UnsupportedFormatError
from hans.core.limits import MAX_NESTING
from hans.core.results import check_output_size
from hans.core.view import view_of
from hans.files.formats.json_limits import check_nesting
from hans.files.formats.problems import PastLimit
from hans.integrations.torch.checkpoint.parsing import parse_json, parsing, unknown

_SEQUENCES = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset, "size": torch.Size}
_MAPPINGS = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
_TAGS: dict[type, str] = {kind: tag for tag, kind in (*_SEQUENCES.items(), *_MAPPINGS.items())}
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)
_FRAMES = {"bytes": bytes, "tensor": torch.Tensor, "array": np.ndarray, "scalar": np.ndarray}


def from_planner(serialized: io.BytesIO, name: str) -> bytes:
    """The pickle read here is the one that the planner has just made, in this process."""
    try:
        value = torch.load(io.BytesIO(serialized.getvalue()), weights_only=False)
    except Exception as error:
        raise ParameterError(f"the planner must serialize {name} with torch.save: {error}") from error
    try:
        text = json.dumps(to_json(value, name)).encode()
        check_nesting([text])
    except (PastLimit, RecursionError):
        raise ParameterError(
            f"{name} is past a limit: as JSON, it is nested more than {MAX_NESTING} deep"
        ) from None
    return text


def for_planner(text: bytes, name: str, max_output_size: int | None = None) -> io.BytesIO:
    with parsing(name):
        value = Rebuilder(max_output_size).from_json(parse_json(text))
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


class Rebuilder:
    """`max_output_size` caps the total of the arrays within the values."""

    def __init__(self, max_output_size: int | None) -> None:
        self._max_output_size, self._output_size = max_output_size, 0

    def from_json(self, stored: Any) -> Any:
        if not isinstance(stored, list | dict):
            return stored
        if not isinstance(stored, list) or not isinstance(stored[0], str):
            raise ValueError("a value has no tag")
        tag, content = stored
        if tag in _SEQUENCES:
            return _SEQUENCES[tag]([self.from_json(item) for item in content])
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(self.from_json(item) for item in content))
        if tag == "complex":
            return complex(*content)
        if tag == "constant":
            if not isinstance(constant := vars(torch).get(content), _CONSTANTS):
                raise UnsupportedFormatError(
                    f"this torch has no dtype, layout or memory format {content!r:.80}"
                )
            return constant
        if tag == "device":
            return torch.device(str(content))
        if tag in _FRAMES:
            return self._from_frame(tag, base64.b64decode(content))
        raise unknown("kind of value", tag)

    def _from_frame(self, tag: str, blob: bytes) -> Any:
        self._output_size += Frame(view_of(blob, "a frame"), "a frame").nbytes
        check_output_size(self._output_size, self._max_output_size)
        value = decompress(blob, framework="pt" if tag == "tensor" else "np")
        if not isinstance(value, _FRAMES[tag]):
            raise ValueError(f"a frame holds no {tag}")
        return value[()] if isinstance(value, np.ndarray) and tag == "scalar" else value


def _frame_text(value: Any) -> str:
    return base64.b64encode(compress(value)).decode()
