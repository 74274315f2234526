"""The LayerNorm, RmsNorm and Softmax operations."""

import math

from hans.core.dtypes import FLOAT32
from hans.core.errors import ParameterError
from hans.core.view import TensorView
from hans.ops import _rows
from hans.ops._arguments import Shape, check_shape, part, resolve_axis
from hans.ops._mode import Fields, Invocation, Mode
from hans.ops._params import LayerNormParam, RmsNormParam, SoftmaxParam
from hans.ops._views import broadcast


def layer_norm_mode(param: Fields[LayerNormParam]) -> Mode:
    _undefined, plain, pre, post, _end = LayerNormParam.LayerNormType
    kind = param.choice("layer_type", plain, pre, post)
    if kind is not plain:
        group = "pre_norm_param" if kind is pre else "post_norm_param"
        epsilon, zoom = param.number(f"{group}.epsilon", 0), param.number(f"{group}.zoom_scale_value")
        return _residual_mode(("x", "residual", "gamma", "beta"), epsilon, zoom, gives_sum=kind is pre)
    epsilon = param.number("norm_param.epsilon", 0)
    norm_axis = param.integer("norm_param.begin_norm_axis")
    params_axis = param.integer("norm_param.begin_params_axis")

    def run(call: Invocation) -> None:
        x = call.tensor("x")
        first = resolve_axis(norm_axis, len(x.shape), "begin_norm_axis")
        first_weighted = (
            resolve_axis(params_axis, len(x.shape), "begin_params_axis") if params_axis else first
        )
        if first_weighted < first:
            raise ParameterError(f"begin_params_axis, {params_axis}, is before begin_norm_axis, {norm_axis}")
        gamma, beta = (
            broadcast(_weights(call, name, x.shape[first_weighted:]), x.shape[first:])
            for name in ("gamma", "beta")
        )
        (y,) = call.outputs((x.shape, x.dtype))
        _rows.normalize(x, gamma, y, epsilon, call.threads, beta=beta)

    return Mode(("x", "gamma", "beta"), 1, run)


def rms_norm_mode(param: Fields[RmsNormParam]) -> Mode:
    _undefined, plain, pre, post = RmsNormParam.RmsNormType
    kind = param.choice("layer_type", plain, pre, post)
    if kind is not plain:
        group = "pre_norm_param" if kind is pre else "post_norm_param"
        inputs = ("x", *["bias"] * param.flag(f"{group}.has_bias"), "residual", "gamma")
        return _residual_mode(inputs, param.number(f"{group}.epsilon", 0), 1, gives_sum=kind is pre)
    epsilon, gives_rstd = param.number("norm_param.epsilon", 0), param.flag("norm_param.rstd")
    model = param.choice("norm_param.model_type", *RmsNormParam.ModelType)
    offset = float(model is RmsNormParam.ModelType.GEMMA_MODEL)

    def run(call: Invocation) -> None:
        x = call.tensor("x")
        gamma = _weights(call, "gamma", x.shape[-1:])
        y, *extra = call.outputs((x.shape, x.dtype), *[((*x.shape[:-1], 1), FLOAT32)] * gives_rstd)
        rstd = extra[0] if extra else None
        _rows.normalize(x, gamma, y, epsilon, call.threads, gamma_offset=offset, rstd=rstd)

    return Mode(("x", "gamma"), 1 + gives_rstd, run)


def _residual_mode(inputs: tuple[str, ...], epsilon: float, zoom: float, *, gives_sum: bool) -> Mode:
    def run(call: Invocation) -> None:
        x, residual = call.tensor("x"), call.tensor("residual")
        check_shape(residual, "residual", x.shape)
        weights = {
            name: _weights(call, name, x.shape[-1:]) for name in ("gamma", "beta", "bias") if name in inputs
        }
        y, *extra = call.outputs(*[(x.shape, x.dtype)] * (1 + gives_sum))
        _rows.normalize(
            x,
            weights["gamma"],
            y,
            epsilon,
            call.threads,
            beta=weights.get("beta"),
            bias=weights.get("bias"),
            residual=residual,
            zoom=zoom,
            total=extra[0] if extra else None,
        )

    return Mode(inputs, 1 + gives_sum, run)


def _weights(call: Invocation, name: str, shape: Shape) -> TensorView:
    """An input of `shape`, perhaps after dimensions of length 1."""
    if not shape or 0 in shape:
        raise ParameterError("x has no elements in the dimensions to normalise")
    view = call.tensor(name)
    check_shape(view, name, (1,) * (len(view.shape) - len(shape)) + shape)
    return view if view.shape == shape else part(view.array().reshape(shape))


def softmax_mode(param: Fields[SoftmaxParam]) -> Mode:
    axes = param.integers("axes")
    if not axes or axes != list(range(axes[0], axes[0] + len(axes))) or (axes[0] < 0 and len(axes) > 1):
        raise ParameterError(f"axes must be consecutive and ascending, or one negative axis, not {axes}")

    def run(call: Invocation) -> None:
        x = call.tensor("x")
        end = resolve_axis(axes[-1], len(x.shape), "the last of axes") + 1
        (y,) = call.outputs((x.shape, x.dtype))
        _rows.softmax(x, math.prod(x.shape[end - len(axes) : end]), math.prod(x.shape[end:]), y, call.threads)

    return Mode(("x",), 1, run)
