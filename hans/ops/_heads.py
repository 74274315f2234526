"""The numbers of heads, which both attention operations read and check alike."""

from typing import Any

from hans.core.errors import ParameterError
from hans.core.view import TensorView
from hans.ops._mode import Fields


def head_counts(param: Fields[Any]) -> tuple[int, int]:
    """Of queries, and of keys and values."""
    heads = param.integer("head_num", 1)
    kv_heads = param.integer("kv_head_num", 0) or heads
    if heads % kv_heads:
        raise ParameterError(f"kv_head_num, {kv_heads}, must divide head_num, {heads}")
    return heads, kv_heads


def head_size(view: TensorView, name: str, heads: int) -> int:
    """Of a tensor that is [tokens, heads, size], or [tokens, heads * size]."""
    shape = view.shape
    if len(shape) == 3 and shape[1] == heads and shape[2]:
        return shape[2]
    if len(shape) == 2 and shape[1] and not shape[1] % heads:
        return shape[1] // heads
    raise ParameterError(f"{name} must be [tokens, {heads}, size] or [tokens, {heads} * size], not {shape}")


def result_shape(q: TensorView, heads: int, size: int) -> tuple[int, ...]:
    return (q.shape[0], heads, size) if len(q.shape) == 3 else (q.shape[0], heads * size)
