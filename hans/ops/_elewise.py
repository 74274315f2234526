"""The Elewise operation."""

from collections.abc import Sequence

import numpy as np

from hans.core.dtypes import BY_NAME, FLOAT32
from hans.core.errors import ParameterError
from hans.ops import _elementwise
from hans.ops._arguments import FLOATS, broadcast, check_dtype, common_shape, part, promoted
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

Type = ElewiseParam.ElewiseType

_TRUTHS = ("int8", "bool")
_WIDE_INTEGERS = ("int32", "int64")  # float32 cannot hold these, so NumPy computes on them


def unary_mode(formula: str, scalar: float = 0, dtypes: Sequence[str] = FLOATS) -> Mode:
    def run(call: Invocation) -> None:
        x = call.tensor("x", dtypes)
        (y,) = call.outputs((x.shape, x.dtype if dtypes is FLOATS else INT8))
        _elementwise.apply(formula, [x], y, call.threads, scalar)

    return Mode(("x",), 1, run)


def _binary_mode(formula: str, on_integers: np.ufunc | None = None, *, gives_truth: bool = False) -> Mode:
    is_logical = formula.startswith("logical")
    dtypes = _TRUTHS if is_logical else FLOATS + (_WIDE_INTEGERS if on_integers else ())

    def run(call: Invocation) -> None:
        x, y = call.tensor("x", dtypes), call.tensor("y", dtypes)
        is_integer = x.dtype.name in _WIDE_INTEGERS
        if not is_logical:
            check_dtype(y.dtype, "y", [x.dtype.name] if is_integer else FLOATS)
        shape = common_shape({"x": x, "y": y})
        (out,) = call.outputs((shape, INT8 if gives_truth else promoted(x.dtype, y.dtype)))
        if on_integers and is_integer:
            on_integers(x.array(), y.array(), out=out.array())
        else:
            _elementwise.apply(formula, [broadcast(x, shape), broadcast(y, shape)], out, call.threads)

    return Mode(("x", "y"), 1, run)


def _cast_mode(param: Fields[ElewiseParam]) -> Mode:
    _undefined, *targets = AclDataType
    dtype = BY_NAME[str(param.choice("out_tensor_type", *targets).value)]

    def run(call: Invocation) -> None:
        x = call.tensor("x", FLOATS + _TRUTHS + _WIDE_INTEGERS)
        if dtype.name in FLOATS:
            source = part(x.array().astype(np.float32)) if x.dtype.name in _WIDE_INTEGERS else x
            _elementwise.apply("copy", [source], call.outputs((x.shape, dtype))[0], call.threads)
            return
        values = x.array().astype(FLOAT32.numpy, copy=False) if x.dtype.name in FLOATS else x.array()
        limits = np.iinfo(dtype.numpy)
        if x.size and not limits.min - 1 < values.min().item() <= values.max().item() < limits.max + 1:
            raise ParameterError(f"x holds values that {dtype} cannot represent")
        np.copyto(call.outputs((x.shape, dtype))[0].array(), values, casting="unsafe")

    return Mode(("x",), 1, run)


_PLAIN = {
    Type.ELEWISE_COS: unary_mode("cosine"),
    Type.ELEWISE_SIN: unary_mode("sine"),
    Type.ELEWISE_NEG: unary_mode("negate"),
    Type.ELEWISE_TANH: unary_mode("tanh"),
    Type.ELEWISE_LOGICAL_NOT: unary_mode("logical_not", dtypes=_TRUTHS),
    Type.ELEWISE_ADD: _binary_mode("add", np.add),
    Type.ELEWISE_SUB: _binary_mode("subtract", np.subtract),
    Type.ELEWISE_MUL: _binary_mode("multiply", np.multiply),
    Type.ELEWISE_REALDIV: _binary_mode("divide"),
    Type.ELEWISE_LOGICAL_AND: _binary_mode("logical_and", gives_truth=True),
    Type.ELEWISE_LOGICAL_OR: _binary_mode("logical_or", gives_truth=True),
    Type.ELEWISE_LESS: _binary_mode("less", np.less, gives_truth=True),
    Type.ELEWISE_GREATER: _binary_mode("greater", np.greater, gives_truth=True),
    Type.ELEWISE_EQUAL: _binary_mode("equal", np.equal, gives_truth=True),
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
