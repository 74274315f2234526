"""Checks the operators' kernels against NumPy. It needs no torch, so it can run under emulation."""

import numpy as np

import hans
from hans import ops
from tests.helpers import BF16

TOLERANCE = {np.dtype(np.float32): 2e-5, np.dtype(np.float16): 1e-3, np.dtype(BF16): 8e-3}


def forward(param, *inputs):
    return ops.Operation(param).forward(inputs, threads=2)[0]


def elewise(name, *inputs, **fields):
    kind = ops.ElewiseParam.ElewiseType[f"ELEWISE_{name}"]
    return forward(ops.ElewiseParam(elewise_type=kind, **fields), *inputs)


def activation(name, x):
    return forward(ops.ActivationParam(activation_type=ops.ActivationType[f"ACTIVATION_{name}"]), x)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def elementwise_cases(x, y, a, b):
    distance = np.abs(a - b)
    losses = np.where(distance < 1, 0.5 * distance**2, distance - 0.5)
    yield "loss", ops.smooth_l1_loss(x, y, "none"), losses
    yield "mean loss", ops.smooth_l1_loss(x, y), losses.mean()[None]
    yield "add", elewise("ADD", x, y), a + b
    yield "multiply by a column", elewise("MUL", x, y[:, :1]), a * b[:, :1]
    yield "negate", elewise("NEG", x), -a
    yield "less", elewise("LESS", x, y), a < b
    for name, function in ("COS", np.cos), ("SIN", np.sin), ("TANH", np.tanh):
        yield name, elewise(name, x), function(a)
    yield "log", activation("LOG", np.abs(x)), np.log(np.abs(a))
    yield "swish", activation("SWISH", x), a / (1 + np.exp(-a))
    for kind in ops.AclDataType.ACL_INT8, ops.AclDataType.ACL_INT32, ops.AclDataType.ACL_INT64:
        whole = elewise("CAST", x, out_tensor_type=kind)
        yield f"to {kind.value}", whole, np.trunc(a)
        yield f"from {kind.value}", elewise("CAST", whole, out_tensor_type=kind.ACL_BF16), np.trunc(a)
    yield "integer product", elewise("MUL", whole, whole), np.trunc(a) ** 2
    narrow = x.astype(np.float32)
    scales = np.abs(narrow).max(1, keepdims=True) / np.float32(127)
    yield "quantize", elewise("DYNAMIC_QUANT", x), np.rint(narrow / scales)


def row_cases(x, y, a, b):
    yield "gather", ops.gather(x, [5, 0, 5]), a[[5, 0, 5]]
    yield "sums of rows", ops.repeat_interleave_grad(x, 3, 0), a.reshape(-1, 3, 150).sum(1)
    yield "even sums", ops.repeat_interleave_grad(x, 2, 1), a.reshape(-1, 75, 2).sum(2)
    repeats = np.array([1, 4, 10] * 10)
    yield (
        "uneven sums",
        ops.repeat_interleave_grad(x, repeats, 1),
        np.add.reduceat(a, repeats.cumsum() - repeats, 1),
    )
    for axis in (0, 1):
        yield f"softmax {axis}", forward(ops.SoftmaxParam(axes=[axis]), x), softmax(a, axis)
    param = ops.LayerNormParam(layer_type=ops.LayerNormParam.LayerNormType.LAYER_NORM_NORM)
    param.norm_param.begin_norm_axis = 1
    normal = (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5)
    yield "norm", forward(param, x, y[0], y[1]), normal * b[0] + b[1]
    turned = forward(ops.RopeParam(rotary_coeff=2), x[:, None], x[:, None], y, y, [len(x)])
    yield "rope", turned[:, 0], (a + np.hstack([-a[:, 75:], a[:, :75]])) * b


def product_cases(x, y, a, b):
    for transpose_b, weight in (True, y), (False, y.T.copy()):
        param = ops.LinearParam(has_bias=False, transpose_b=transpose_b)
        product = forward(param, x[:5], weight)
        assert forward(param, x[:5], hans.CompressedTensor(weight)).tobytes() == product.tobytes()
        yield f"linear {transpose_b}", product, a[:5] @ b.T
    cache, param = y.reshape(-1, 15, 1, 150), ops.PagedAttentionParam(head_num=5, kv_head_num=1, qk_scale=0.1)
    attended = forward(param, x[None, :5], cache, cache, [[0, 1, 2]], [40])
    yield "attention", attended[0], softmax(0.1 * a[:5] @ b[:40].T, 1) @ b[:40]


def check_all():
    """Returns how many results were checked."""
    count = 0
    for dtype in TOLERANCE:
        x, y = np.random.default_rng(0).normal(0, 2, (2, 465, 150)).astype(dtype)
        for cases in elementwise_cases, row_cases, product_cases:
            for name, actual, expected in cases(x, y, x.astype(np.float64), y.astype(np.float64)):
                tolerance = TOLERANCE.get(actual.dtype, 0)
                np.testing.assert_allclose(
                    actual.astype(np.float64), expected, tolerance, 1e-4, err_msg=f"{name}, {dtype}"
                )
                count += 1
    return count


if __name__ == "__main__":
    print(check_all())
