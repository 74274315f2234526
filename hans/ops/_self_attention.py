"""The SelfAttention operation, in blocks of queries and keys."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hans.core.errors import ParameterError
from hans.core.view import TensorView
from hans.ops import _attention, _elementwise
from hans.ops._arguments import as_float32, naturals, part
from hans.ops._attention_params import SelfAttentionParam
from hans.ops._blas import run_blas_tasks
from hans.ops._buffers import thread_tile
from hans.ops._heads import head_counts, head_size, result_shape
from hans.ops._integers import exact_sum
from hans.ops._mode import Fields, Invocation, Mode

_BLOCK_ROWS = 192  # of scores: a block's queries, times the heads that share their keys


class _Sequence(NamedTuple):
    position: int  # in the batch
    first_query: int
    queries: int
    first_key: int
    keys: int


class _Scoring(NamedTuple):
    clamp: tuple[float, float] | None
    is_causal: bool
    mask: TensorView | None


def self_attention_mode(param: Fields[SelfAttentionParam]) -> Mode:
    masks = SelfAttentionParam.MaskType
    param.choice("calc_type", SelfAttentionParam.CalcType.PA_ENCODER)
    param.choice("kernel_type", *SelfAttentionParam.KernelType)  # both get float32
    heads, kv_heads = head_counts(param)
    scale, dtype = param.number("q_scale") * param.number("qk_scale"), param.float_dtype("out_data_type")
    kind = param.choice(
        "mask_type", masks.MASK_TYPE_UNDEFINED, masks.MASK_TYPE_NORM, masks.MASK_TYPE_CAUSAL_MASK
    )
    has_mask = kind is masks.MASK_TYPE_NORM
    is_causal = (kind is not masks.MASK_TYPE_UNDEFINED and param.flag("is_triu_mask")) or (
        kind is masks.MASK_TYPE_CAUSAL_MASK
    )
    clamp = _clamp(param)

    def run(call: Invocation) -> None:
        q, k, v, mask = call.tensor("q"), call.tensor("k"), call.tensor("v"), call.optional("mask")
        size, value_size = head_size(q, "q", heads), head_size(v, "v", kv_heads)
        if head_size(k, "k", kv_heads) != size or k.shape[0] != v.shape[0]:
            raise ParameterError(
                f"k {k.shape} must have the head size of q {q.shape} and the tokens of v {v.shape}"
            )
        sequences = _sequences(naturals(call.given["seqlen"], "seqlen"), q.shape[0], k.shape[0])
        if mask is not None:
            _check_mask(mask, sequences)
        (out,) = call.outputs((result_shape(q, heads, value_size), dtype or q.dtype))
        if not out.size:
            return
        queries = as_float32(_by_head(q, kv_heads), call.threads, scale)
        keys, values = (as_float32(_by_head(view, kv_heads), call.threads) for view in (k, v))
        scoring = _Scoring(clamp, is_causal, mask)
        _attend(queries, keys, values, sequences, scoring, out, call.threads)

    return Mode(("q", "k", "v", *["mask"] * has_mask, "seqlen"), 1, run)


def _clamp(param: Fields[SelfAttentionParam]) -> tuple[float, float] | None:
    unclamped, clamped = SelfAttentionParam.ClampType
    if param.choice("clamp_type", unclamped, clamped) is unclamped:
        return None
    low = param.number("clamp_min")
    return low, param.number("clamp_max", low)


def _sequences(lengths: NDArray[np.int64], queries: int, keys: int) -> list[_Sequence]:
    if lengths.ndim == 1:
        lengths = np.stack([lengths, lengths])
    if lengths.ndim != 2 or [exact_sum(row) for row in lengths] != [queries, keys]:
        raise ParameterError(
            f"seqlen must be [batch] or [2, batch], adding up to {queries} queries and {keys} keys"
        )
    starts = lengths.cumsum(1) - lengths
    columns = np.stack([starts[0], lengths[0], starts[1], lengths[1]], 1).tolist()
    return [_Sequence(position, *column) for position, column in enumerate(columns)]


def _check_mask(mask: TensorView, sequences: list[_Sequence]) -> None:
    rows = max((sequence.queries for sequence in sequences), default=0)
    columns = max((sequence.keys for sequence in sequences), default=0)
    shape = mask.shape
    if len(shape) < 2 or shape[:-2] not in ((), (len(sequences),)) or shape[-2] < rows or shape[-1] < columns:
        raise ParameterError(
            f"mask must be at least [{rows}, {columns}], once or for each sequence, not {shape}"
        )


def _by_head(view: TensorView, kv_heads: int) -> TensorView:
    """As [kv_heads, tokens, the rest]."""
    rest = math.prod(view.shape[1:]) // kv_heads
    return part(view.array().reshape(view.shape[0], kv_heads, rest).swapaxes(0, 1))


def _attend(
    q: NDArray[np.float32],
    k: NDArray[np.float32],
    v: NDArray[np.float32],
    sequences: list[_Sequence],
    scoring: _Scoring,
    out: TensorView,
    threads: int | None,
) -> None:
    kv_heads, size, value_size = len(q), k.shape[2], v.shape[2]
    group, mask = q.shape[2] // size, scoring.mask
    step = max(1, _BLOCK_ROWS // group)
    mask_stride = 0 if mask is None else mask.shape[-1]
    mask_size = mask_stride * mask.shape[1] if mask is not None and len(mask.shape) == 3 else 0
    # Late blocks first: under a causal mask they take longest.
    blocks = [(sequence, first) for sequence in sequences for first in range(0, sequence.queries, step)][::-1]
    results = out.array().reshape(-1, kv_heads, group, value_size)  # only splits an axis, so it is no copy

    def attend_block(index: int) -> None:
        head, (sequence, first) = index // len(blocks), blocks[index % len(blocks)]
        count = min(step, sequence.queries - first)
        tokens, rows = (
            slice(sequence.first_query + first, sequence.first_query + first + count),
            count * group,
        )
        queries = q[head, tokens].reshape(rows, size)
        state, sums = thread_tile("state", rows, 2), thread_tile("sums", rows, value_size)
        state[:], sums[:] = (-np.inf, 0), 0
        visible = sequence.keys - (sequence.queries - first - 1 if scoring.is_causal else 0)
        end = min(sequence.keys, visible + count - 1)
        for start in range(0, end, _attention.KEY_BLOCK):
            width = min(_attention.KEY_BLOCK, end - start)
            keys = slice(sequence.first_key + start, sequence.first_key + start + width)
            scores = np.matmul(queries, k[head, keys].T, out=thread_tile("scores", rows, width))
            if scoring.clamp:
                scores.clip(*scoring.clamp, out=scores)
            mask_start = sequence.position * mask_size + first * mask_stride + start
            _attention.fold_block(scores, state, sums, group, mask, mask_start, mask_stride, visible - start)
            sums += np.matmul(scores, v[head, keys], out=thread_tile("product", rows, value_size))
        sums /= np.maximum(state[:, 1:], 1)  # the total is at least 1, unless every key is hidden
        _elementwise.write_floats(part(results[tokens, head]), sums)

    run_blas_tasks(attend_block, kv_heads * len(blocks), threads)
