"""One workload of a million elements or more for each operator, with the same work in PyTorch and NumPy."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from hans import ops
from hans.core.view import view_of


class Case(NamedTuple):
    name: str
    goal: float  # our speed over the faster peer's
    ours: Callable[[], Any]
    pytorch: Callable[[], Any]
    numpy: Callable[[], Any] | None = None
    bare: Callable[[], Any] | None = None  # only moves the same bytes, between tensors that exist already


def as_numpy(tensor: torch.Tensor) -> np.ndarray:
    return view_of(tensor, "tensor").array()


def standalone_cases(dtype: torch.dtype, threads: int) -> Iterator[Case]:
    x, y = torch.randn(2, 2048, 2048).to(dtype)
    a, b = as_numpy(x), as_numpy(y)
    words, other_words = x.view(torch.int32), y.view(torch.int32)
    spare = torch.empty_like(words)

    def loss(reduction: str) -> Case:
        def in_numpy() -> Any:
            distance = np.abs(a - b)
            losses = np.where(distance < 1, 0.5 * distance * distance, distance - 0.5)
            return losses if reduction == "none" else losses.mean(dtype=np.float32)

        return Case(
            f"smooth_l1_loss, {reduction}",
            2,
            lambda: ops.smooth_l1_loss(x, y, reduction, threads=threads),
            lambda: functional.smooth_l1_loss(x, y, reduction=reduction),
            in_numpy,
            partial(torch.bitwise_xor, words, other_words, out=spare) if reduction == "none" else None,
        )

    def even(axis: int) -> Case:
        shape = (512, 4, 2048) if axis == 0 else (2048, 512, 4)
        return Case(
            f"repeat_interleave_grad, 4 on axis {axis}",
            2,
            lambda: ops.repeat_interleave_grad(x, 4, axis, threads=threads),
            lambda: x.view(shape).sum(axis + 1),
            lambda: a.reshape(shape).sum(axis + 1),
            x.view(torch.float32).sum,
        )

    def uneven(axis: int) -> Case:
        repeats = torch.tensor([1, 3, 5, 7]).repeat(128)[torch.randperm(512)]
        owners, starts = torch.repeat_interleave(repeats), (repeats.cumsum(0) - repeats).numpy()
        shape = (512, 2048) if axis == 0 else (2048, 512)
        return Case(
            f"repeat_interleave_grad, vector on axis {axis}",
            2,
            lambda: ops.repeat_interleave_grad(x, repeats, axis, threads=threads),
            lambda: x.new_zeros(shape).index_add_(axis, owners, x),
            lambda: np.add.reduceat(a, starts, axis),
            x.view(torch.float32).sum,
        )

    def gather(name: str, table: torch.Tensor, count: int) -> Case:
        indices, array = torch.randint(len(table), (count,)), as_numpy(table)
        return Case(
            f"gather, {name}",
            1,
            lambda: ops.gather(table, indices, threads=threads),
            lambda: table.index_select(0, indices),
            lambda: array.take(indices.numpy(), 0),
            partial(spare.copy_, words) if table is x else None,
        )

    yield from (loss("mean"), loss("none"), even(0), even(1), uneven(0), uneven(1))
    yield from (gather("rows", x, 2048), gather("elements", x.view(-1), 1 << 20))


def _randn(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    return torch.randn(shape).to(dtype)


def _operation_case(
    threads: int, detail: str, param: object, inputs: list[Any], pytorch: Callable[[], Any]
) -> Case:
    operation = ops.Operation(param)
    name = operation.name.removesuffix("Operation") + (detail and f", {detail}")
    return Case(name, 0.7, lambda: operation.forward(inputs, threads=threads), pytorch)


def operation_cases(dtype: torch.dtype, threads: int) -> Iterator[Case]:
    randn, case = partial(_randn, dtype), partial(_operation_case, threads)
    x, y, gamma, beta = randn(1024, 2048), randn(1024, 2048), randn(2048), randn(2048)
    layer, rms, elewise, activation = (
        ops.LayerNormParam,
        ops.RmsNormParam,
        ops.ElewiseParam,
        ops.ActivationParam,
    )
    param: Any = layer(
        layer_type=layer.LayerNormType.LAYER_NORM_NORM, norm_param=layer.NormParam(begin_norm_axis=1)
    )
    yield case("", param, [x, gamma, beta], lambda: functional.layer_norm(x, [2048], gamma, beta))
    param = rms(layer_type=rms.RmsNormType.RMS_NORM_NORM)
    yield case("", param, [x, gamma], lambda: functional.rms_norm(x, [2048], gamma, 1e-5))
    yield case("add", elewise(elewise_type=elewise.ElewiseType.ELEWISE_ADD), [x, y], lambda: x + y)
    yield case("cos", elewise(elewise_type=elewise.ElewiseType.ELEWISE_COS), [x], x.cos)
    param = activation(activation_type=ops.ActivationType.ACTIVATION_GELU)
    yield case("GELU", param, [x], lambda: functional.gelu(x, approximate="tanh"))
    param = activation(activation_type=ops.ActivationType.ACTIVATION_SWIGLU_FORWARD)
    yield case("SwiGLU", param, [x], lambda: functional.silu(x[:, :1024]) * x[:, 1024:])
    yield case("last axis", ops.SoftmaxParam(axes=[1]), [x], lambda: x.softmax(1))
    yield case("first axis", ops.SoftmaxParam(axes=[0]), [x], lambda: x.softmax(0))
    split = case("", ops.SplitParam(split_dim=1), [x], lambda: [half.contiguous() for half in x.chunk(2, 1)])
    yield split._replace(bare=partial(torch.empty_like(x).copy_, x))
    columns = torch.randint(2048, (1024,))
    yield case("columns", ops.GatherParam(axis=1), [x, columns], lambda: x.index_select(1, columns))
    one, many, linear = randn(1, 2048), randn(128, 2048), ops.LinearParam(has_bias=False)
    yield case("1 row", linear, [one, y], lambda: functional.linear(one, y))
    yield case("128 rows", linear, [many, y], lambda: functional.linear(many, y))

    cos, sin = randn(2, 1024, 1, 32).repeat(1, 1, 1, 2)

    def rotated(flat: torch.Tensor) -> torch.Tensor:
        heads = flat.view(1024, -1, 64)
        return (heads * cos + torch.cat([-heads[..., 32:], heads[..., :32]], -1) * sin).flatten(1)

    inputs = [x, y, cos[:, 0], sin[:, 0], [1024]]
    yield case("", ops.RopeParam(rotary_coeff=2), inputs, lambda: [rotated(x), rotated(y)])

    q, (k, v), attention = randn(1024, 16, 64), randn(2, 1024, 4, 64), ops.SelfAttentionParam
    heads = {"head_num": 16, "kv_head_num": 4, "qk_scale": 0.125}

    def attend(*tensors: torch.Tensor, is_causal: bool = False) -> torch.Tensor:
        by_head = (tensor.transpose(1, 2) for tensor in tensors)
        return functional.scaled_dot_product_attention(
            *by_head, is_causal=is_causal, enable_gqa=True
        ).transpose(1, 2)

    param = attention(
        calc_type=attention.CalcType.PA_ENCODER, mask_type=attention.MaskType.MASK_TYPE_CAUSAL_MASK, **heads
    )
    yield case("causal", param, [q, k, v, [1024]], lambda: attend(q[None], k[None], v[None], is_causal=True))

    keys, values = randn(2, 512, 16, 4, 64)
    tables = torch.randperm(512).view(8, 64)
    yield case(
        "",
        ops.PagedAttentionParam(**heads),
        [q[:8], keys, values, tables.int(), [1024] * 8],
        lambda: attend(q[:8, None], keys[tables].flatten(1, 2), values[tables].flatten(1, 2)),
    )
    slots, new = torch.randperm(8192)[:4096], randn(2, 4096, 4, 64)
    copies = [keys.clone().flatten(0, 1), values.clone().flatten(0, 1)]
    yield case(
        "",
        ops.ReshapeAndCacheParam(),
        [*new, keys, values, slots.int()],
        lambda: [cache.index_copy_(0, slots, rows) for cache, rows in zip(copies, new, strict=True)],
    )


def mode_cases(dtype: torch.dtype, threads: int) -> Iterator[Case]:
    """The Operations' other modes, where they take a path of their own."""
    randn, case = partial(_randn, dtype), partial(_operation_case, threads)
    x, y, gamma, beta = randn(1024, 2048), randn(1024, 2048), randn(2048), randn(2048)
    types = ops.AclDataType

    def elewise(label: str, inputs: list[Any], pytorch: Callable[[], Any], **fields: Any) -> Case:
        kind = ops.ElewiseParam.ElewiseType[f"ELEWISE_{label.split()[0].upper()}"]
        return case(label, ops.ElewiseParam(elewise_type=kind, **fields), inputs, pytorch)

    def activation(label: str, inputs: list[Any], pytorch: Callable[[], Any], **fields: Any) -> Case:
        kind = ops.ActivationType[f"ACTIVATION_{label.split()[0].upper()}"]
        return case(label, ops.ActivationParam(activation_type=kind, **fields), inputs, pytorch)

    def to_int8(values: torch.Tensor) -> torch.Tensor:
        return values.round_().clamp_(-128, 127).to(torch.int8)

    def by_row() -> list[torch.Tensor]:
        scale = x.abs().amax(1, keepdim=True).float() / 127
        return [to_int8(x / scale), scale]

    def swiglu_backward() -> torch.Tensor:
        gate, value = x.chunk(2, 1)
        gate_grad = torch.ops.aten.silu_backward(half * value, gate)
        return torch.cat([gate_grad, half * functional.silu(gate)], 1)

    positive, scale, half = x.abs() + 1, gamma.abs() / 8 + 0.01, randn(1024, 1024)
    small, offset, (p, q) = to_int8(x * 30), to_int8(beta * 9), torch.randn(2, 1024, 2048) > 0
    other = types.ACL_BF16 if dtype == torch.float32 else types.ACL_FLOAT
    yield elewise("add of a row", [x, gamma], lambda: x + gamma)
    yield elewise("mul by a column", [x, column := randn(1024, 1)], lambda: x * column)
    yield elewise("realdiv", [x, positive], lambda: x / positive)
    yield elewise("neg", [x], x.neg)
    yield elewise("tanh", [x], x.tanh)
    yield elewise("less", [x, y], lambda: x < y)
    yield elewise("logical_and", [p, q], lambda: p & q)
    yield elewise("logical_not", [p], lambda: ~p)
    yield elewise("cast to a float", [x], lambda: x.to(getattr(torch, other.value)), out_tensor_type=other)
    yield elewise("cast to int32", [positive], positive.int, out_tensor_type=types.ACL_INT32)
    for integer in (torch.int32, torch.int64):
        a, b = torch.randint(1000, (2, 1024, 2048), dtype=integer)
        name, kind = str(integer).removeprefix("torch."), types(str(dtype).removeprefix("torch."))
        yield elewise(f"add of {name}", [a, b], partial(torch.add, a, b))
        yield elewise(f"mul of {name}", [a, b], partial(torch.mul, a, b))
        yield elewise(f"equal of {name}", [a, b], partial(torch.eq, a, b))
        yield elewise(f"cast from {name}", [a], partial(a.to, dtype), out_tensor_type=kind)
    quant = ops.ElewiseParam.QuantParam(input_scale=32.0)
    yield elewise("quant", [x], lambda: to_int8(x * 32), quant_param=quant)
    yield elewise("quant_per_channel", [x, scale, offset], lambda: to_int8((x / scale).add_(offset)))
    yield elewise(
        "dequant_per_channel", [small, scale, offset], lambda: small.to(dtype).sub_(offset).mul_(scale)
    )
    yield elewise("dynamic_quant", [x], by_row)
    yield activation("relu", [x], x.relu)
    yield activation("sigmoid", [x], x.sigmoid)
    yield activation("swish", [x], lambda: functional.silu(x))
    yield activation("log", [positive], positive.log)
    yield activation(
        "gelu by erf", [x], lambda: functional.gelu(x), gelu_mode=ops.ActivationParam.GeLUMode.NONE_MODE
    )
    yield activation("swiglu_backward", [half, x], swiglu_backward)

    layer, rms = ops.LayerNormParam, ops.RmsNormParam
    param: Any = layer(layer_type=layer.LayerNormType.LAYER_NORM_POSTNORM)
    yield case(
        "postnorm", param, [x, y, gamma, beta], lambda: functional.layer_norm(x + y, [2048], gamma, beta)
    )
    param = rms(layer_type=rms.RmsNormType.RMS_NORM_PRENORM)
    yield case(
        "prenorm", param, [x, y, gamma], lambda: [functional.rms_norm(z := x + y, [2048], gamma, 1e-5), z]
    )
    short = x.view(-1, 32)
    yield case("rows of 32", ops.SoftmaxParam(axes=[1]), [short], lambda: short.softmax(1))
    yield case("first axis", ops.SplitParam(), [x], lambda: [rows.clone() for rows in x.chunk(2)])

    weight, plain = y.T.contiguous(), ops.LinearParam(has_bias=False, transpose_b=False)
    for count in (1, 8, 16, 64):
        rows = randn(count, 2048)
        label = f"{count} row{'s' * (count > 1)}"
        yield case(f"{label} by [k, n]", plain, [rows, weight], partial(torch.mm, rows, weight))
        inputs = [rows, y, beta[:1024]]
        yield case(f"{label} with bias", ops.LinearParam(), inputs, partial(functional.linear, *inputs))

    tensors, attention = randn(3, 512, 16, 64), ops.SelfAttentionParam
    by_head, encoder = tensors.transpose(1, 2)[:, None], attention.CalcType.PA_ENCODER
    hidden = (torch.rand(512, 512) < 0.5).fill_diagonal_(False)
    added = torch.zeros(512, 512, dtype=dtype).masked_fill(hidden, -torch.inf)

    def attend(mask: torch.Tensor | None) -> torch.Tensor:
        return functional.scaled_dot_product_attention(*by_head, mask).transpose(1, 2)

    param = attention(calc_type=encoder, head_num=16, qk_scale=0.125)
    yield case("no mask", param, [*tensors, [512]], partial(attend, None))
    param.mask_type = attention.MaskType.MASK_TYPE_NORM
    yield case("given mask", param, [*tensors, added, [512]], partial(attend, added))
