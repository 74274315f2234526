"""The Elewise operation."""

from collections.abc import Sequence

from hans.core.dtypes import BY_NAME
from hans.core.errors import ParameterError
from hans.ops import _elementwise
from hans.ops._arguments import FLOATS, check_dtype, common_shape, promoted
from hans.ops._enums import AclDataType
from hans.ops._mode import Fields, Invocation, Mode
from hans.ops._params import ElewiseParam
from hans.ops._quantize import (
    INT8,
    dequantize_mode,
    dynamic_quantize_mode,
    quantize_channels_mode,
    quantize_mode,
)
from hans.ops._views import broadcast

Type = ElewiseParam.ElewiseType

_TRUTHS = ("int8", "bool")
_WIDE_INTEGERS = ("int32", "int64")


def unary_mode(formula: str, scalar: float = 0, dtypes: Sequence[str] = FLOATS) -> Mode:
    def run(call: Invocation) -> None:
        x = call.tensor("x", dtypes)
        (y,) = call.outputs((x.shape, x.dtype if dtypes is FLOATS else INT8))
        _elementwise.apply(formula, [x], y, call.threads, scalar)

    return Mode(("x",), 1, run)


def _binary_mode(
    formula: str, dtypes: Sequence[str] = FLOATS + _WIDE_INTEGERS, *, gives_truth: bool = False
) -> Mode:
    def run(call: Invocation) -> None:
        x, y = call.tensor("x", dtypes), call.tensor("y", dtypes)
        if dtypes is not _TRUTHS:
            check_dtype(y.dtype, "y", FLOATS if x.dtype.name in FLOATS else [x.dtype.name])
        shape = common_shape({"x": x, "y": y})
        (out,) = call.outputs((shape, INT8 if gives_truth else promoted(x.dtype, y.dtype)))
        _elementwise.apply(formula, [broadcast(x, shape), broadcast(y, shape)], out, call.threads)

    return Mode(("x", "y"), 1, run)


def _cast_mode(param: Fields[ElewiseParam]) -> Mode:
    _undefined, *targets = AclDataType
    dtype = BY_NAME[str(param.choice("out_tensor_type", *targets).value)]

    def run(call: Invocation) -> None:
        x = call.tensor("x", FLOATS + _TRUTHS + _WIDE_INTEGERS)
        if dtype.name in FLOATS:
            _elementwise.apply("copy", [x], call.outputs((x.shape, dtype))[0], call.threads)
            return
        # The caller's `out` stays as it was unless every value fits.
        fits = not call.has_out or _elementwise.to_integers(x, dtype, None, call.threads)
        if not (fits and _elementwise.to_integers(x, dtype, call.outputs((x.shape, dtype))[0], call.threads)):
            raise ParameterError(f"x holds values that {dtype} cannot represent")

    return Mode(("x",), 1, run)


_PLAIN = {
    Type.ELEWISE_COS: unary_mode("cosine"),
    Type.ELEWISE_SIN: unary_mode("sine"),
    Type.ELEWISE_NEG: unary_mode("negate"),
    Type.ELEWISE_TANH: unary_mode("tanh"),
    Type.ELEWISE_LOGICAL_NOT: unary_mode("logical_not", dtypes=_TRUTHS),
    Type.ELEWISE_ADD: _binary_mode("add"),
    Type.ELEWISE_SUB: _binary_mode("subtract"),
    Type.ELEWISE_MUL: _binary_mode("multiply"),
    Type.ELEWISE_REALDIV: _binary_mode("divide", FLOATS),
    Type.ELEWISE_LOGICAL_AND: _binary_mode("logical_and", _TRUTHS, gives_truth=True),
    Type.ELEWISE_LOGICAL_OR: _binary_mode("logical_or", _TRUTHS, gives_truth=True),
    Type.ELEWISE_LESS: _binary_mode("less", gives_truth=True),
    Type.ELEWISE_GREATER: _binary_mode("greater", gives_truth=True),
    Type.ELEWISE_EQUAL: _binary_mode("equal", gives_truth=True),
}
_WITH_FIELDS = {
    Type.ELEWISE_CAST: _cast_mode,
    Type.ELEWISE_MULS: lambda param: unary_mode("scale", param.number("muls_param.var_attr")),
    Type.ELEWISE_QUANT: quantize_mode,
    Type.ELEWISE_QUANT_PER_CHANNEL: quantize_channels_mode,
    Type.ELEWISE_DEQUANT_PER_CHANNEL: dequantize_mode,
    Type.ELEWISE_DYNAMIC_QUANT: dynamic_quantize_mode,
}


def elewise_mode(param: Fields[ElewiseParam]) -> Mode:
    kind = param.choice("elewise_type", *_PLAIN, *_WITH_FIELDS)
    return _PLAIN[kind] if kind in _PLAIN else _WITH_FIELDS[kind](param)
