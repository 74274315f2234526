import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

import hans
from hans import ops
from tests.ops.tensors import DTYPES, Maker, assert_close, assert_same_bits, makers, shapes

few = settings(max_examples=12)
Types = ops.AclDataType


def elewise(name, **fields):
    return ops.ElewiseParam(elewise_type=ops.ElewiseParam.ElewiseType[f"ELEWISE_{name}"], **fields)


def activation(name, **fields):
    return ops.ActivationParam(activation_type=ops.ActivationType[f"ACTIVATION_{name}"], **fields)


UNARY = [
    (elewise("COS"), torch.cos),
    (elewise("SIN"), torch.sin),
    (elewise("NEG"), torch.neg),
    (elewise("TANH"), torch.tanh),
    (elewise("MULS", muls_param=ops.ElewiseParam.MulsParam(var_attr=0.25)), lambda x: x * 0.25),
    (activation("RELU"), torch.relu),
    (activation("LOG"), torch.log),
    (activation("SIGMOID"), torch.sigmoid),
    (activation("SWISH"), functional.silu),
    (activation("SWISH", scale=0.5), lambda x: x * torch.sigmoid(0.5 * x)),
    (activation("GELU"), lambda x: functional.gelu(x, approximate="tanh")),
    (activation("GELU", gelu_mode=ops.ActivationParam.GeLUMode.NONE_MODE), functional.gelu),
    (activation("FAST_GELU"), lambda x: x * torch.sigmoid(1.702 * x)),
    (activation("FASTER_GELU_FORWARD"), lambda x: x * torch.sigmoid(1.702 * x)),
]
BINARY = {
    "ADD": torch.add,
    "SUB": torch.sub,
    "MUL": torch.mul,
    "REALDIV": torch.div,
    "LESS": torch.lt,
    "GREATER": torch.gt,
    "EQUAL": torch.eq,
}


def every_value(dtype):
    return torch.arange(-32768, 32768).short().view(dtype)


@given(makers, shapes(0), st.sampled_from(UNARY))
def test_unary(make, shape, case):
    x = make.randn(*shape, scale=3)
    assert_close(make.forward(case[0], x)[0], case[1](x.double()), make.dtype)


@pytest.mark.parametrize(("param", "reference"), UNARY)
def test_unary_over_the_whole_range(simd, param, reference):
    x = torch.cat([every_value(torch.bfloat16).float(), every_value(torch.float16).float()])
    x = x[~x.isinf()]
    (y,) = Maker().forward(param, x)
    torch.testing.assert_close(y.double(), reference(x.double()), rtol=2e-6, atol=5e-7, equal_nan=True)


@pytest.mark.parametrize("name", BINARY)
@few
@given(makers, shapes(), st.data())
def test_binary(name, make, shape, data):
    x = make.randn(*shape, scale=2).round()
    y = make.randn(*[data.draw(st.sampled_from([side, 1])) for side in shape[1:]], scale=2).round()
    expected = BINARY[name](x, y)
    assert_equal(make.forward(elewise(name), x, y)[0], expected)
    if name != "REALDIV":
        x, y = x.long() + 2**30, y.long() + 2**30
        assert_equal(make.forward(elewise(name), x, y)[0], BINARY[name](x, y))


def assert_equal(actual, expected):
    expected = expected.to(torch.int8) if expected.dtype == torch.bool else expected
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("shape", [(300, 1), (1, 130), (1,)])
def test_long_broadcasts(shape):
    make = Maker(torch.bfloat16)
    x, y = make.randn(300, 130), make.randn(*shape).half()
    assert_same_bits(make.forward(elewise("ADD"), x, y)[0], x + y)


@pytest.mark.parametrize("dtype", [*DTYPES, torch.int32, torch.int64])
@pytest.mark.parametrize("shape", [(3, 40, 1), (1, 40, 1), (3, 1, 1100), (1100,), (1,)])
def test_long_broadcasts_of_one_dtype(simd, dtype, shape):
    make = Maker(layout="padded")
    x, y = make.randn(3, 40, 1100, scale=99).to(dtype), make.randn(*shape, scale=99).to(dtype)
    assert_same_bits(make.forward(elewise("SUB"), y, x)[0], y - x)
    assert_equal(Maker().forward(elewise("LESS"), x, y)[0], x < y)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("name", [name for name in BINARY if name != "REALDIV"])
def test_integers_are_exact_and_wrap_around(simd, dtype, name):
    limits = torch.iinfo(dtype)
    x = torch.tensor(
        [limits.min, limits.min + 1, -3, 0, 1, 2**24 + 1, limits.max - 1, limits.max], dtype=dtype
    )
    x, y = x.repeat(9), x.repeat_interleave(9)
    assert_equal(Maker().forward(elewise(name), x, y)[0], BINARY[name](x, y))
    assert_equal(Maker().forward(elewise("CAST", out_tensor_type=Types.ACL_FLOAT), y[1:])[0], y[1:].float())


@given(makers, shapes())
def test_logical(make, shape):
    x, y = make.randn(*shape).to(torch.int8), make.randn(shape[-1]) > 0
    assert_equal(make.forward(elewise("LOGICAL_NOT"), x)[0], x.logical_not())
    assert_equal(make.forward(elewise("LOGICAL_AND"), x, y)[0], x.logical_and(y))
    assert_equal(make.forward(elewise("LOGICAL_OR"), x, y)[0], x.logical_or(y))


@pytest.mark.parametrize(
    ("kind", "dtype"), [(Types.ACL_FLOAT16, torch.float16), (Types.ACL_BF16, torch.bfloat16)]
)
def test_casts_round_as_torch_does(simd, kind, dtype):
    narrow = every_value(dtype)
    (wide,) = Maker().forward(elewise("CAST", out_tensor_type=Types.ACL_FLOAT), narrow)
    assert_equal(wide, narrow.float())
    nearby = torch.tensor([0, 1, -1, 0xFFF, 0x1000, 0x1001, 0x7FFF, 0x8000, 0x8001], dtype=torch.int32)
    x = (wide.view(torch.int32)[:, None] + nearby).view(torch.float32)
    assert_equal(Maker().forward(elewise("CAST", out_tensor_type=kind), x)[0], x.to(dtype))


@given(makers, shapes(), st.sampled_from([Types.ACL_INT8, Types.ACL_INT32, Types.ACL_INT64]))
def test_integer_casts(make, shape, kind):
    x = make.randn(*shape, scale=10)
    (whole,) = make.forward(elewise("CAST", out_tensor_type=kind), x)
    assert_same_bits(whole, x.to(getattr(torch, kind.value)))
    assert_same_bits(make.forward(elewise("CAST", out_tensor_type=Types.ACL_FLOAT), whole)[0], whole.float())


@pytest.mark.parametrize(
    ("kind", "dtype", "fitting", "misfits"),
    [
        (Types.ACL_INT8, torch.float32, [-128.9, 127.9], [128, -129, torch.nan, -torch.inf]),
        (Types.ACL_INT32, torch.float32, [-(2.0**31), 2.0**31 - 128], [2.0**31, -(2.0**31) - 256]),
        (Types.ACL_INT64, torch.bfloat16, [-(2.0**63), 2.0**62], [2.0**63, -(2.0**63) * 1.01, torch.nan]),
        (Types.ACL_INT8, torch.int32, [-128, 127], [128, -129, 256]),
        (Types.ACL_INT32, torch.int64, [-(2**31), 2**31 - 1], [2**31, -(2**31) - 1, 2**40]),
        (Types.ACL_INT64, torch.int8, [-128, 127], []),
    ],
)
def test_cast_refuses_what_does_not_fit(simd, kind, dtype, fitting, misfits):
    param, x = elewise("CAST", out_tensor_type=kind), torch.tensor(fitting * 40_001, dtype=dtype)
    (y,) = Maker().forward(param, x)
    assert_same_bits(y, x.to(y.dtype))
    for position, value in zip([-1, 70_000, 0, 9], misfits, strict=False):
        wrong, out = x.clone(), torch.zeros_like(y)
        wrong[position] = value
        for outputs in None, [out]:
            with pytest.raises(hans.ParameterError, match="cannot represent"):
                ops.Operation(param).forward([wrong], out=outputs)
        assert not out.any()


def saturate(x):
    return x.clamp(-128, 127).to(torch.int8)


@given(makers, shapes(min_side=1))
def test_quantization(make, shape):
    x, scale = make.randn(*shape, scale=40), make.randn(shape[-1]).abs() + 0.1
    offset = make.randn(shape[-1], scale=9).to(torch.int8)
    param = elewise("QUANT", quant_param=ops.ElewiseParam.QuantParam(input_scale=2.0, input_offset=-3))
    assert_same_bits(make.forward(param, x)[0], saturate((x.float() * 2).round() - 3))
    (y,) = make.forward(elewise("QUANT_PER_CHANNEL"), x, scale, offset)
    assert_same_bits(y, saturate((x.float() / scale.float()).round() + offset))
    dequantize = elewise("DEQUANT_PER_CHANNEL")
    assert_close(make.forward(dequantize, y, scale, offset)[0], (y.double() - offset) * scale, make.dtype)
    assert_close(make.forward(dequantize, y, scale, offset[:0])[0], y.double() * scale, make.dtype)


@given(makers, shapes(min_side=1))
def test_dynamic_quantization(make, shape):
    x = make.randn(*shape) + 1
    y, scale = make.forward(elewise("DYNAMIC_QUANT"), x)
    assert_close(scale, x.double().abs().amax(-1) / 127, torch.float32)
    assert_same_bits(y, saturate((x.float() / scale[..., None]).round()))
    param = elewise("DYNAMIC_QUANT", quant_param=ops.ElewiseParam.QuantParam(asymmetric=True))
    y, scale, offset = make.forward(param, x)
    assert_close(scale, (x.double().amax(-1).relu() + (-x).double().amax(-1).relu()) / 255, torch.float32)
    assert ((y - offset[..., None] - x.float() / scale[..., None]).abs() <= 0.501).all()


def test_dynamic_quantization_of_zeros_and_nan(simd):
    x = Maker().randn(3, 77)
    x[0], x[1, 20] = 0, torch.nan
    y, scale = Maker().forward(elewise("DYNAMIC_QUANT"), x)
    assert_equal(scale, torch.tensor([1, torch.nan, x[2].abs().max() / 127]))
    assert not y[:2].any()


@given(makers, shapes())
def test_swiglu(make, shape):
    x, y_grad = make.randn(*shape[:-1], 2 * shape[-1]), make.randn(*shape)
    exact = x.double().requires_grad_()
    expected = functional.silu(exact[..., : shape[-1]]) * exact[..., shape[-1] :]
    expected.backward(y_grad.double())
    assert_close(make.forward(activation("SWIGLU_FORWARD"), x)[0], expected.detach(), make.dtype)
    assert_close(make.forward(activation("SWIGLU_BACKWARD"), y_grad, x)[0], exact.grad, make.dtype)
