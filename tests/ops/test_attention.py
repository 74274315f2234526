import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import hans
from hans import ops
from tests.ops.tensors import Maker, assert_close, assert_same_bits, makers

Self = ops.SelfAttentionParam
head_counts = st.sampled_from([(1, 1), (4, 4), (6, 2), (3, 1)])
batches = st.lists(st.sampled_from([1, 2, 0, 9, 70]), min_size=1, max_size=3)


def encoder(heads, kv_heads, mask="UNDEFINED", **fields):
    mask_type = Self.MaskType[f"MASK_TYPE_{mask}"]
    return Self(
        calc_type=Self.CalcType.PA_ENCODER,
        head_num=heads,
        kv_head_num=kv_heads,
        mask_type=mask_type,
        **fields,
    )


def attention(q, k, v, scale, visible=None):
    if not len(q) or not len(k):
        return torch.zeros(*q.shape[:2], v.shape[2], dtype=torch.float64)
    q, k, v = (x.double().transpose(0, 1)[None] for x in (q, k, v))
    return functional.scaled_dot_product_attention(q, k, v, visible, scale=scale, enable_gqa=True)[
        0
    ].transpose(0, 1)


def check_self_attention(make, heads, lengths, extra_keys, masking):
    key_lengths = [length + extra_keys for length in lengths]
    q, k = make.randn(sum(lengths), heads[0], 20), make.randn(sum(key_lengths), heads[1], 20)
    v = make.randn(sum(key_lengths), heads[1], 12)
    visible = make.randn(len(lengths), max(lengths) + 1, max(key_lengths) + 2) > -0.5
    visible[:, 1:2] = False
    kind, masks = (
        "NORM",
        [torch.where(visible, 0, 1 if make.dtype == torch.bfloat16 else -torch.inf).to(make.dtype)],
    )
    if masking == "shared":
        masks, visible = [masks[0][0]], visible[:1].expand_as(visible)
    elif masking in ("UNDEFINED", "CAUSAL_MASK"):
        kind, masks, visible = masking, [], torch.ones_like(visible)
    if masking in ("triu", "CAUSAL_MASK"):
        visible = visible.tril(extra_keys)
    param = encoder(*heads, kind, q_scale=0.5, qk_scale=0.6, is_triu_mask=int(masking == "triu"))
    seqlen = torch.tensor([lengths, key_lengths] if extra_keys else lengths, dtype=torch.int32)
    parts = zip(q.split(lengths), k.split(key_lengths), v.split(key_lengths), visible, strict=True)
    expected = torch.cat([attention(a, b, c, 0.3, seen[: len(a), : len(b)]) for a, b, c, seen in parts])
    assert_close(make.forward(param, q, k, v, *masks, seqlen)[0], expected, make.dtype)


MASKINGS = ["UNDEFINED", "CAUSAL_MASK", "shared", "each", "triu"]


@given(makers, head_counts, batches, st.sampled_from([0, 5]), st.sampled_from(MASKINGS))
def test_self_attention(make, heads, lengths, extra_keys, masking):
    check_self_attention(make, heads, lengths, extra_keys, masking)


@pytest.mark.parametrize("masking", MASKINGS)
def test_self_attention_across_key_blocks(simd, masking):
    check_self_attention(Maker(), (2, 1), [600, 3], 500, masking)


def test_clamp_with_flat_heads():
    q, k, v = Maker().randn(3, 9, 8)
    param = encoder(1, 0, clamp_type=Self.ClampType.CLAMP_TYPE_MIN_MAX, clamp_min=-1.0, clamp_max=0.5)
    assert_close(
        Maker().forward(param, q, k, v, [9])[0], (q @ k.T).clamp(-1, 0.5).softmax(1) @ v, torch.float32
    )


def test_no_whole_score_matrix_is_held():
    x = np.ones((4096, 1, 8), np.float32)
    tracemalloc.start()
    ops.Operation(encoder(1, 1)).forward([x, x, x, [4096]], threads=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096 * 4096 * 4 / 10


@given(makers, head_counts, batches, st.sampled_from([1, 16, 100]))
def test_writing_then_reading_a_paged_cache(make, heads, lengths, block_size):
    width = -(-max(lengths) // block_size) + 1
    tables = (
        torch.randperm(len(lengths) * width, generator=torch.Generator().manual_seed(0)).view(-1, width).int()
    )
    slots = torch.cat(
        [
            (table[:, None] * block_size + torch.arange(block_size)).flatten()[:n]
            for table, n in zip(tables, lengths, strict=True)
        ]
    )
    k, v = make.randn(len(slots) + 1, heads[1], 20), make.randn(len(slots) + 1, heads[1], 44)
    blanks = [
        torch.full((tables.numel(), block_size, *x.shape[1:]), torch.nan, dtype=make.dtype) for x in (k, v)
    ]
    caches = [make.given(blank) for blank in blanks]
    inputs = [make.given(k), make.given(v), *caches, torch.cat([slots, torch.tensor([-1])]).int()]
    written = ops.Operation(ops.ReshapeAndCacheParam()).forward(inputs)
    for result, cache, expected, x in zip(written, caches, blanks, (k, v), strict=True):
        expected.flatten(0, 1)[slots] = x[:-1]
        assert result is cache
        assert_same_bits(cache, expected)
    tables[:, -1] = -1  # never reached
    q = make.randn(len(lengths), heads[0], 20)
    param = ops.PagedAttentionParam(head_num=heads[0], kv_head_num=heads[1], qk_scale=0.3)
    (y,) = make.forward(param, q, *blanks, tables, torch.tensor(lengths, dtype=torch.int32))
    assert_same_bits(make.forward(param, q.flatten(1), *blanks, tables, lengths)[0], y.flatten(1))
    parts = zip(q.split(1), k[:-1].split(lengths), v[:-1].split(lengths), strict=True)
    assert_close(y, torch.cat([attention(*sequence, 0.3) for sequence in parts]), make.dtype)


@pytest.mark.parametrize("slots", [[0, 8], [3, 3], [0]])
def test_bad_slots_write_nothing(slots):
    rows, caches = torch.ones(2, 1, 4), torch.zeros(2, 2, 4, 1, 4)
    with pytest.raises(hans.ParameterError, match=r"slot_mapping|key must"):
        ops.Operation(ops.ReshapeAndCacheParam()).forward([rows, rows, *caches, slots])
    assert not caches.any()


@pytest.mark.parametrize(
    ("table", "length", "named"),
    [
        ([0, 2], 5, "block_tables"),
        ([0, -1], 5, "block_tables"),
        ([0, 1], 9, "context_lens"),
        ([0, 1], -1, "context_lens"),
    ],
)
def test_reads_outside_the_cache_are_refused(table, length, named):
    paged = ops.Operation(ops.PagedAttentionParam(head_num=1))
    with pytest.raises(hans.ParameterError, match=named):
        paged.forward([torch.ones(1, 1, 4), *torch.zeros(2, 2, 4, 1, 4), [table], [length]])
