"""The operations on a paged key/value cache: ReshapeAndCache writes it, and PagedAttention reads it."""

import numpy as np
from numpy.typing import NDArray

from hans.core.errors import ParameterError
from hans.core.view import TensorView
from hans.ops import _attention, _copies
from hans.ops._arguments import check_below, check_rank, check_shape, integers, part
from hans.ops._attention_params import PagedAttentionParam, ReshapeAndCacheParam
from hans.ops._heads import head_counts, head_size, result_shape
from hans.ops._integers import all_up_to
from hans.ops._mode import Fields, Invocation, Mode

_CACHE_LAYOUT = "[blocks, block_size, kv_heads, size]"


def reshape_and_cache_mode(param: Fields[ReshapeAndCacheParam]) -> Mode:
    return Mode(("key", "value", "key_cache", "value_cache", "slot_mapping"), 2, _write_cache)


def _write_cache(call: Invocation) -> None:
    slots = integers(call.given["slot_mapping"], "slot_mapping")
    check_rank(slots.shape, "slot_mapping", "[tokens]", 1)
    pairs = []
    for name in ("key", "value"):
        rows = call.tensor(name, None)
        cache = call.tensor(f"{name}_cache", [rows.dtype.name])
        check_rank(cache.shape, f"{name}_cache", _CACHE_LAYOUT, 4)
        blocks, block_size, heads, size = cache.shape
        check_shape(rows, name, (slots.size, heads, size), (slots.size, heads * size))
        pairs.append((rows, cache))
    check_shape(cache, "value_cache", (*pairs[0][1].shape[:3], size))
    _check_slots(slots, blocks * block_size)
    call.in_place("key_cache", "value_cache")
    for rows, cache in pairs:
        _copies.scatter(rows, part(slots), cache, call.threads)


def _check_slots(slots: NDArray[np.int64], limit: int) -> None:
    """Negative slots are skipped."""
    if not all_up_to(slots, limit - 1):
        slots = slots[slots >= 0]
        check_below(slots, "slot_mapping", limit)
    if slots.size > 1:
        used = np.sort(slots)
        if (repeated := used[1:][used[1:] == used[:-1]]).size:
            raise ParameterError(f"slot_mapping names slot {repeated[0]} more than once")


def paged_attention_mode(param: Fields[PagedAttentionParam]) -> Mode:
    heads, kv_heads = head_counts(param)
    scale, dtype = param.number("qk_scale"), param.float_dtype("out_data_type")

    def run(call: Invocation) -> None:
        q, keys, values = map(call.tensor, ("q", "key_cache", "value_cache"))
        size, tokens = head_size(q, "q", heads), q.shape[0]
        check_rank(keys.shape, "key_cache", _CACHE_LAYOUT, 4)
        check_rank(values.shape, "value_cache", _CACHE_LAYOUT, 4)
        blocks, block_size = keys.shape[:2]
        check_shape(keys, "key_cache", (blocks, block_size, kv_heads, size))
        check_shape(values, "value_cache", (blocks, block_size, kv_heads, values.shape[3]))
        tables = integers(call.given["block_tables"], "block_tables")
        lengths = integers(call.given["context_lens"], "context_lens")
        if tables.ndim != 2 or len(tables) != tokens or lengths.shape != (tokens,):
            raise ParameterError(
                f"block_tables {tables.shape} and context_lens {lengths.shape} must be "
                f"[{tokens}, max_blocks] and [{tokens}], for the {tokens} queries"
            )
        check_below(lengths, "context_lens", tables.shape[1] * block_size + 1)
        if not all_up_to(tables, blocks - 1):  # entries beyond a context may hold anything
            used = tables[np.arange(tables.shape[1]) * block_size < lengths[:, None]]
            check_below(used, "block_tables", blocks)
        (out,) = call.outputs((result_shape(q, heads, values.shape[3]), dtype or q.dtype))
        keys, values = _with_whole_heads(keys), _with_whole_heads(values)
        _attention.attend_paged(q, keys, values, part(tables), part(lengths), scale, out, call.threads)

    return Mode(("q", "key_cache", "value_cache", "block_tables", "context_lens"), 1, run)


def _with_whole_heads(cache: TensorView) -> TensorView:
    """The kernel takes any strides but the last."""
    return cache if cache.strides[3] == cache.dtype.itemsize else part(cache.array().copy())
