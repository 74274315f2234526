"""The Linear operation."""

import numpy as np

from hans.core.errors import ParameterError
from hans.ops import _elementwise
from hans.ops._arguments import FLOATS, check_dtype, check_rank, check_shape, part
from hans.ops._mode import Fields, Invocation, Mode
from hans.ops._params import LinearParam
from hans.ops._products import multiply
from hans.ops._views import broadcast


def linear_mode(param: Fields[LinearParam]) -> Mode:
    transpose_a, transpose_b = param.flag("transpose_a"), param.flag("transpose_b")
    has_bias, accumulates = param.flag("has_bias"), param.flag("en_accum")
    dtype = param.float_dtype("out_data_type")
    if has_bias and accumulates:
        raise ParameterError("en_accum takes no bias: set has_bias to False")

    def run(call: Invocation) -> None:
        x = call.tensor("x")
        weight, weight_dtype = call.maybe_compressed("weight")
        check_dtype(weight_dtype, "weight")
        check_rank(x.shape, "x", "[m, k] or [batch, m, k]", 2, 3)
        check_rank(weight.shape, "weight", "[n, k]" if transpose_b else "[k, n]", 2)
        if transpose_a:
            x = part(x.array().swapaxes(-1, -2))
        n, k = weight.shape if transpose_b else weight.shape[::-1]
        if x.shape[-1] != k:
            raise ParameterError(f"x has k = {x.shape[-1]}, and weight {weight.shape} has k = {k}")
        shape = (*x.shape[:-1], n)
        if accumulates:
            y = addend = call.tensor("accumulator", [dtype.name] if dtype else FLOATS)
            check_shape(y, "accumulator", shape)
            call.in_place("accumulator")
        else:
            if has_bias:
                check_shape(addend := call.tensor("bias"), "bias", (n,), (1, n))
            (y,) = call.outputs((shape, dtype or x.dtype))
        if has_bias or accumulates:
            product = part(np.empty(shape, np.float32))
            multiply(x, weight, transpose_b, product, call.threads)
            _elementwise.apply("add", [product, broadcast(addend, shape)], y, call.threads)
        else:
            multiply(x, weight, transpose_b, y, call.threads)

    return Mode(("x", "weight", *["bias"] * has_bias, *["accumulator"] * accumulates), 1, run)
