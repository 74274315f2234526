"""Normalisation, Softmax, Rope, Split and Gather."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import hans
from hans import ops
from tests.ops.tensors import Maker, assert_close, assert_same_bits, makers, shapes

Layer, Rms = ops.LayerNormParam, ops.RmsNormParam


@given(makers, shapes(min_side=1), st.data())
def test_layer_norm(make, shape, data):
    first = data.draw(st.integers(0, len(shape) - 1))
    weighted = data.draw(st.integers(first, len(shape) - 1))
    x, gamma, beta = make.randn(*shape), make.randn(*shape[weighted:]), make.randn(*shape[weighted:])
    fields = Layer.NormParam(
        epsilon=0.01, begin_norm_axis=first, begin_params_axis=weighted * (weighted > first)
    )
    (y,) = make.forward(
        Layer(layer_type=Layer.LayerNormType.LAYER_NORM_NORM, norm_param=fields), x, gamma, beta
    )
    assert_close(y, functional.layer_norm(x.double(), shape[first:], eps=0.01) * gamma + beta, make.dtype)


def test_layer_norm_far_from_zero(simd):
    make, param = Maker(), Layer(layer_type=Layer.LayerNormType.LAYER_NORM_NORM)
    param.norm_param.begin_norm_axis = -1
    x, gamma, beta = make.randn(40, 3001) + 50, make.randn(3001), make.randn(3001)
    expected = functional.layer_norm(x.double(), [3001], gamma.double(), beta.double())
    assert_close(make.forward(param, x, gamma, beta)[0], expected, torch.float32)


@given(makers, shapes(min_side=1), st.booleans())
def test_rms_norm(make, shape, is_gemma):
    x, gamma = make.randn(*shape), make.randn(1, shape[-1])
    param = Rms(layer_type=Rms.RmsNormType.RMS_NORM_NORM, norm_param=Rms.NormParam(epsilon=0.1, rstd=True))
    if is_gemma:
        param.norm_param.model_type = Rms.ModelType.GEMMA_MODEL
    y, rstd = make.forward(param, x, gamma)
    assert_close(
        y, functional.rms_norm(x.double(), shape[-1:], gamma[0].double() + is_gemma, 0.1), make.dtype
    )
    assert_close(rstd, (x.double().square().mean(-1, keepdim=True) + 0.1).rsqrt(), torch.float32)


@given(makers, shapes(min_side=1), st.sampled_from(["pre", "post"]), st.booleans())
def test_norms_with_a_residual(make, shape, when, has_bias):
    (x, residual), (gamma, beta) = make.randn(2, *shape), make.randn(2, shape[-1])
    layer = Layer(layer_type=Layer.LayerNormType[f"LAYER_NORM_{when.upper()}NORM"])
    rms = Rms(layer_type=Rms.RmsNormType[f"RMS_NORM_{when.upper()}NORM"])
    layer_fields, rms_fields = (getattr(param, f"{when}_norm_param") for param in (layer, rms))
    layer_fields.zoom_scale_value, rms_fields.has_bias = 0.5, has_bias
    layer_fields.epsilon = rms_fields.epsilon = 0.1
    total, rms_total = x.double() + 0.5 * residual.double(), x.double() + residual + beta * has_bias
    cases = [
        (
            make.forward(layer, x, residual, gamma, beta),
            functional.layer_norm(total, shape[-1:], eps=0.1) * gamma + beta,
            total,
        ),
        (
            make.forward(rms, x, *[beta] * has_bias, residual, gamma),
            functional.rms_norm(rms_total, shape[-1:], eps=0.1) * gamma,
            rms_total,
        ),
    ]
    for results, *expected in cases:
        for result, wanted in zip(results, expected[: 1 + (when == "pre")], strict=True):
            assert_close(result, wanted, make.dtype)


@given(makers, shapes(), st.data())
def test_softmax(make, shape, data):
    first = data.draw(st.integers(0, len(shape) - 1))
    last = data.draw(st.integers(first, len(shape) - 1))
    x = make.randn(*shape, scale=5)
    (y,) = make.forward(ops.SoftmaxParam(axes=list(range(first, last + 1))), x)
    assert_close(y, x.double().flatten(first, last).softmax(first).reshape(shape), make.dtype)


@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_with_extremes(simd, axis):
    x = Maker().randn(70, 1501, scale=4) + 1000
    x[0], x[1, 5], x[2, 6], x[3, ::2] = -torch.inf, torch.nan, torch.inf, -torch.inf
    (y,) = Maker().forward(ops.SoftmaxParam(axes=[axis]), x)
    torch.testing.assert_close(y, x.softmax(axis), rtol=1e-5, atol=1e-12, equal_nan=True)


@given(
    makers, st.sampled_from([12, 16, 64]), st.sampled_from([2, 4, "adjacent"]), st.booleans(), st.booleans()
)
def test_rope(make, size, style, half_tables, flat):
    q, k, angles = make.randn(7, 4, size), make.randn(7, 2, size), make.randn(7, size // 2)
    span = 1 if style == "adjacent" else size // style
    tables = [angles.cos(), angles.sin()]
    turn = torch.complex(*(table.double() for table in tables)).view(7, 1, -1, span)

    def rotated(x):
        pairs = x.double().view(7, -1, size // (2 * span), 2, span)
        turned = torch.complex(pairs[..., 0, :], pairs[..., 1, :]) * turn
        return torch.stack([turned.real, turned.imag], -2).view(x.shape)

    if not half_tables:
        tables = [table.view(7, -1, 1, span).expand(-1, -1, 2, -1).reshape(7, size) for table in tables]
    if flat and (style == "adjacent" or not half_tables or (size == 12 and style == 4)):
        q, k = q.flatten(1), k.flatten(1)
    param = ops.RopeParam(rotary_coeff=tables[0].shape[1] if style == "adjacent" else style)
    for result, x in zip(make.forward(param, q, k, *tables, torch.tensor([3, 4])), (q, k), strict=True):
        assert_close(result, rotated(x), make.dtype)


@pytest.mark.parametrize("coefficient", [2, 4])
def test_rope_refuses_to_guess_the_head_size(coefficient):
    q, angles, param = Maker().randn(3, 2, 16), Maker().randn(3, 8), ops.RopeParam(rotary_coeff=coefficient)
    with pytest.raises(hans.ParameterError, match=r"cos and sin .* 8 or 16"):
        Maker().forward(param, q.flatten(1), q.flatten(1), angles.cos(), angles.sin(), [3])
    at_rest = Maker().forward(param, q.flatten(1), q.flatten(1), torch.ones(3, 8), torch.zeros(3, 8), [3])
    assert_same_bits(at_rest[0], q.flatten(1))


@given(makers, shapes(), st.sampled_from([[2, 2], [3, 3, 3], [1, 40], [5, 0, 2]]), st.data())
def test_split(make, shape, sizes, data):
    dim, shape = data.draw(st.integers(-len(shape), len(shape) - 1)), list(shape)
    shape[dim] = sum(sizes)
    x = make.randn(*shape)
    param = ops.SplitParam(
        split_dim=dim, split_num=len(sizes), split_sizes=sizes if len(set(sizes)) > 1 else []
    )
    for result, expected in zip(make.forward(param, x), x.split(sizes, dim), strict=True):
        assert_same_bits(result, expected)


@given(makers, shapes(min_side=1), st.data())
def test_gather_along_an_axis(make, shape, data):
    axis = data.draw(st.integers(0, len(shape) - 1))
    batch_dims = data.draw(st.integers(0, axis))
    x = make.randn(*shape)
    indices = (make.randn(*shape[:batch_dims], 2, 3, scale=99).long() % shape[axis]).int()
    batches = zip(x.reshape(-1, *shape[batch_dims:]), indices.view(-1, 6), strict=True)
    expected = torch.stack([table.index_select(axis - batch_dims, picks) for table, picks in batches])
    (y,) = make.forward(ops.GatherParam(axis=axis, batch_dims=batch_dims), x, indices)
    assert_same_bits(y, expected.reshape(*shape[:axis], 2, 3, *shape[axis + 1 :]))
