"""Comparing state dicts bit for bit."""

import numpy as np
import torch


def assert_same_state(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_same_state(actual[key], expected[key])
    elif isinstance(expected, list | tuple):
        for a, b in zip(actual, expected, strict=True):
            assert_same_state(a, b)
    elif isinstance(expected, torch.Tensor):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert _bytes_of(actual) == _bytes_of(expected)
    elif isinstance(expected, np.ndarray):
        assert (actual.dtype, actual.tobytes()) == (expected.dtype, expected.tobytes())
    else:
        assert repr(actual) == repr(expected)


def size_of(folder):
    return sum(file.stat().st_size for file in folder.iterdir())


def _bytes_of(tensor):
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
    return flat.view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
