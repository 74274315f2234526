"""Elewise's conversions to and from int8. They round ties to even, saturate, and turn NaN into 0."""

from collections.abc import Sequence

import numpy as np

from hans.core.dtypes import BY_NAME, FLOAT32, DType
from hans.core.errors import ParameterError
from hans.ops import _elementwise, _rows
from hans.ops._arguments import FLOATS, as_float32, common_shape, part
from hans.ops._enums import AclDataType
from hans.ops._mode import Fields, Invocation, Mode
from hans.ops._params import ElewiseParam
from hans.ops._views import broadcast

INT8 = BY_NAME["int8"]


def _allow_int8_result(param: Fields[ElewiseParam]) -> None:
    param.choice("out_tensor_type", AclDataType.ACL_DT_UNDEFINED, AclDataType.ACL_INT8)


def quantize_mode(param: Fields[ElewiseParam]) -> Mode:
    _allow_int8_result(param)
    scale, offset = param.number("quant_param.input_scale"), param.integer("quant_param.input_offset")
    if not -128 <= offset <= 127:
        raise ParameterError(f"quant_param.input_offset must be from -128 to 127, not {offset}")

    def run(call: Invocation) -> None:
        x = call.tensor("x")
        _elementwise.apply("quantize", [x], call.outputs((x.shape, INT8))[0], call.threads, scale, offset)

    return Mode(("x",), 1, run)


def _channels_mode(formula: str, dtypes: Sequence[str], result: DType | None) -> Mode:
    def run(call: Invocation) -> None:
        x, scale = call.tensor("x", dtypes), call.tensor("scale")
        views = {"x": x, "scale": scale, "offset": call.tensor("offset", (*FLOATS, "int8"))}
        if views["offset"].shape == (0,):
            views["offset"] = part(np.zeros(x.shape[-1:], np.float32))
        if common_shape(views) != x.shape:
            raise ParameterError(f"scale and offset must broadcast to the shape of x, {x.shape}")
        (y,) = call.outputs((x.shape, result or scale.dtype))
        # Widened once, instead of once for each row.
        factors = [part(as_float32(views[name], call.threads)) for name in ("scale", "offset")]
        _elementwise.apply(formula, [x, *[broadcast(view, x.shape) for view in factors]], y, call.threads)

    return Mode(("x", "scale", "offset"), 1, run)


def quantize_channels_mode(param: Fields[ElewiseParam]) -> Mode:
    _allow_int8_result(param)
    return _channels_mode("quantize_channels", FLOATS, INT8)


def dequantize_mode(param: Fields[ElewiseParam]) -> Mode:
    return _channels_mode("dequantize_channels", ["int8"], param.float_dtype("out_tensor_type"))


def dynamic_quantize_mode(param: Fields[ElewiseParam]) -> Mode:
    _allow_int8_result(param)
    is_asymmetric = param.flag("quant_param.asymmetric")

    def run(call: Invocation) -> None:
        x = call.tensor("x")
        if not x.shape or not x.shape[-1]:
            raise ParameterError(f"x must have a last dimension that is not empty, not shape {x.shape}")
        y, scales, *offsets = call.outputs((x.shape, INT8), *[(x.shape[:-1], FLOAT32)] * (1 + is_asymmetric))
        _rows.quantize(x, y, scales, offsets[0] if offsets else None, call.threads)

    return Mode(("x",), 2 + is_asymmetric, run)
