"""torch's tensors and a checkpoint's other values, in forms that the manifest can hold."""

import json
from collections import Counter, OrderedDict

import numpy as np
import torch

SEQUENCES = {list: "list", tuple: "tuple", set: "set", frozenset: "frozenset", torch.Size: "size"}
MAPPINGS = {dict: "dict", OrderedDict: "ordered_dict", Counter: "counter"}


def parts_of(tensor):
    """The dtype's name, the shape and the content."""
    content = tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
    return str(tensor.dtype).removeprefix("torch."), list(tensor.shape), content


def tagged(value):
    """What the reference decoder returns for this value."""
    kind = type(value)
    if kind in SEQUENCES:
        return SEQUENCES[kind], [tagged(element) for element in value]
    if kind in MAPPINGS:
        return MAPPINGS[kind], [[tagged(key), tagged(element)] for key, element in value.items()]
    if kind is complex:
        return "complex", [value.real, value.imag]
    if kind in (torch.dtype, torch.layout):
        return "constant", str(value).removeprefix("torch.")
    if kind is torch.device:
        return "device", str(value)
    if kind is bytes:
        return "bytes", ("uint8", [len(value)], value)
    if kind is torch.Tensor:
        return "tensor", parts_of(value)
    if isinstance(value, np.ndarray | np.generic):
        return "array" if kind is np.ndarray else "scalar", (value.dtype.name, value.shape, value.tobytes())
    return value


def as_text(tagged_value):
    """Text compares equal even where it holds NaN, and tells 1 from 1.0 and True."""
    return json.dumps(tagged_value, default=bytes.hex)
