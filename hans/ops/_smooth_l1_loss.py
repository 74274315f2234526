"""SmoothL1Loss."""

import math
from typing import Any

import numpy as np

from hans.core.errors import ParameterError, missing
from hans.core.executor import Call
from hans.core.pool import thread_count
from hans.core.view import TensorView, writable_view_of
from hans.ops import _elementwise
from hans.ops._arguments import (
    check_dtype,
    check_shape,
    common_shape,
    float_view,
    number,
    part,
    promoted,
)
from hans.ops._views import broadcast, new_result

SMOOTH_L1_LOSS = "SmoothL1Loss"
_REDUCTIONS = ("none", "mean", "sum")
_MAX_RANK = 8


def smooth_l1_loss(
    input: Any,
    target: Any,
    reduction: int | str = "mean",
    beta: float = 1.0,
    *,
    out: Any = None,
    threads: int | None = None,
) -> Any:
    """0.5 d² / beta where d = |input - target| is below `beta`, and d - 0.5 beta elsewhere.

    `reduction` is "none" (0), "mean" (1) or "sum" (2); a reduced result has shape (1,). The inputs
    broadcast, and two different dtypes give float32. `out` may have any of the three float dtypes.
    """
    out, call = prepare_smooth_l1_loss(input, target, reduction, beta, out, threads, "input", "out")
    call.run()
    return out


def prepare_smooth_l1_loss(
    input: Any,
    target: Any,
    reduction: Any,
    beta: Any,
    out: Any,
    threads: int | None,
    input_name: str,
    out_name: str,
) -> tuple[Any, Call]:
    if target is None:
        raise missing("target")
    inputs = {input_name: float_view(input, input_name), "target": float_view(target, "target")}
    for name, view in inputs.items():
        if not 1 <= len(view.shape) <= _MAX_RANK:
            raise ParameterError(f"{name} must have 1 to {_MAX_RANK} dimensions, not {len(view.shape)}")
    reduction, beta = _reduction_name(reduction), number(beta, "beta", 0)
    shape = common_shape(inputs)
    x, y = inputs.values()
    result_shape = shape if reduction == "none" else (1,)
    given = {}  # a new result needs no checks
    if out is None:
        out, result = new_result(result_shape, promoted(x.dtype, y.dtype), x.framework)
    else:
        result = given[out_name] = writable_view_of(out, out_name)
        check_dtype(result.dtype, out_name)
        check_shape(result, out_name, result_shape)
    thread_count(threads, 1)
    operands, size = [broadcast(x, shape), broadcast(y, shape)], math.prod(shape)

    def kernel(workspace: TensorView) -> None:
        if reduction == "none":
            _elementwise.apply("smooth_l1", operands, result, threads, beta)
            return
        total = _elementwise.sum_smooth_l1(operands, beta, workspace, threads)
        if reduction == "mean":
            total = total / size if size else math.nan
        with np.errstate(over="ignore"):
            _elementwise.apply("copy", [part(np.array([total], np.float32))], result, 1)

    workspace_size = 0 if reduction == "none" else _elementwise.sum_workspace_size(size)
    return out, Call(SMOOTH_L1_LOSS, kernel, workspace_size, inputs, given)


def _reduction_name(reduction: Any) -> str:
    if isinstance(reduction, str) and reduction in _REDUCTIONS:
        return reduction
    if isinstance(reduction, int | np.integer) and not isinstance(reduction, bool) and 0 <= reduction <= 2:
        return _REDUCTIONS[reduction]
    raise ParameterError(f'reduction must be 0, 1, 2, "none", "mean" or "sum", not {reduction!r}')
