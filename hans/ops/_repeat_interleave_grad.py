"""RepeatInterleaveGrad."""

import math
from typing import Any

import numpy as np

from hans.core.errors import ParameterError
from hans.core.executor import Call
from hans.core.pool import thread_count
from hans.core.view import TensorView, writable_view_of
from hans.ops import _group_sums
from hans.ops._arguments import check_dtype, exact_sum, float_view, naturals, new_result, part, resolve_axis

REPEAT_INTERLEAVE_GRAD = "RepeatInterleaveGrad"


def repeat_interleave_grad(
    y_grad: Any, repeats: Any, axis: int, *, out: Any = None, threads: int | None = None
) -> Any:
    """The gradient of `repeat_interleave`: sums runs of `repeats` elements along `axis`.

    One repeat must divide the axis's length, and several must add up to it. `out` may have any shape
    with the right number of elements.
    """
    out, call = prepare_repeat_interleave_grad(y_grad, repeats, axis, out, threads)
    call.run()
    return out


def prepare_repeat_interleave_grad(
    y_grad: Any, repeats: Any, axis: Any, out: Any, threads: int | None
) -> tuple[Any, Call]:
    source = float_view(y_grad, "y_grad")
    axis = resolve_axis(axis, len(source.shape), "axis")
    before, length, after = source.shape[:axis], source.shape[axis], source.shape[axis + 1 :]
    groups, starts = _groups(repeats, length)
    shape = (*before, groups, *after)
    if out is None:
        out, result = new_result(shape, source.dtype, source.framework)
    else:
        result = writable_view_of(out, "out")
        check_dtype(result.dtype, "out", [source.dtype.name])
        if result.size != math.prod(shape):
            raise ParameterError(f"out must have as many elements as {shape}, and has shape {result.shape}")
    thread_count(threads, 1)

    def kernel(workspace: TensorView) -> None:
        _group_sums.sum_groups(source, length, math.prod(after), groups, starts, result, threads)

    return out, Call(REPEAT_INTERLEAVE_GRAD, kernel, 0, {"y_grad": source}, {"out": result})


def _groups(repeats: Any, length: int) -> tuple[int, TensorView | None]:
    """How many groups there are, and where each starts unless they are all of one size."""
    counts = naturals(repeats, "repeats")
    if counts.ndim > 1:
        raise ParameterError(f"repeats must have at most one dimension, not shape {counts.shape}")
    if counts.size == 1:
        repeat = counts.item()
        if repeat == length:
            return 1, None
        if not repeat or length % repeat:
            raise ParameterError(f"repeats is {repeat}, which does not divide the axis's length, {length}")
        return length // repeat, None
    if (total := exact_sum(counts)) != length:
        raise ParameterError(f"repeats adds up to {total}, not to the axis's length, {length}")
    starts = np.zeros(counts.size + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return counts.size, part(starts)
