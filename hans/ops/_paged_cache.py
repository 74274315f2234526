"""The operations on a paged key/value cache: ReshapeAndCache writes it, and PagedAttention reads it."""

import numpy as np

from hans.core.errors import ParameterError
from hans.core.view import TensorView
from hans.ops import _attention, _copies
from hans.ops._arguments import check_below, check_rank, check_shape, naturals, part
from hans.ops._attention_params import PagedAttentionParam, ReshapeAndCacheParam
from hans.ops._heads import head_counts, head_size, result_shape
from hans.ops._mode import Fields, Invocation, Mode

_CACHE_LAYOUT = "[blocks, block_size, kv_heads, size]"


def reshape_and_cache_mode(param: Fields[ReshapeAndCacheParam]) -> Mode:
    return Mode(("key", "value", "key_cache", "value_cache", "slot_mapping"), 2, _write_cache)


def _write_cache(call: Invocation) -> None:
    slots = naturals(call.given["slot_mapping"], "slot_mapping", allow_negative=True)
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
    check_below(slots, blocks * block_size, "slot_mapping")
    if slots.size > 1:
        used = np.sort(slots[slots >= 0])
        if (repeated := used[1:][used[1:] == used[:-1]]).size:
            raise ParameterError(f"slot_mapping names slot {repeated[0]} more than once")
    call.in_place("key_cache", "value_cache")
    for rows, cache in pairs:
        _copies.scatter(rows, part(slots), cache, call.threads)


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
        tables = naturals(call.given["block_tables"], "block_tables", allow_negative=True)
        lengths = naturals(call.given["context_lens"], "context_lens")
        if tables.ndim != 2 or len(tables) != tokens or lengths.shape != (tokens,):
            raise ParameterError(
                f"block_tables {tables.shape} and context_lens {lengths.shape} must be "
                f"[{tokens}, max_blocks] and [{tokens}], for the {tokens} queries"
            )
        check_below(lengths, tables.shape[1] * block_size + 1, "context_lens")
        used = tables[np.arange(tables.shape[1]) * block_size < lengths[:, None]]
        check_below(naturals(used, "block_tables"), blocks, "block_tables")
        (out,) = call.outputs((result_shape(q, heads, values.shape[3]), dtype or q.dtype))
        keys, values = _with_whole_heads(keys), _with_whole_heads(values)
        _attention.attend_paged(q, keys, values, part(tables), part(lengths), scale, out, call.threads)

    return Mode(("q", "key_cache", "value_cache", "block_tables", "context_lens"), 1, run)


def _with_whole_heads(cache: TensorView) -> TensorView:
    """The kernel takes any strides but the last."""
    return cache if cache.strides[3] == cache.dtype.itemsize else part(cache.array().copy())
