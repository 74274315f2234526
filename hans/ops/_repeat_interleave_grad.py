"""RepeatInterleaveGrad."""

import math
from typing import Any

from hans.core.errors import ParameterError
from hans.core.executor import Call
from hans.core.pool import thread_count
from hans.core.view import TensorView, writable_view_of
from hans.ops import _group_sums
from hans.ops._arguments import check_dtype, float_view, naturals_view, resolve_axis
from hans.ops._integers import exact_sum, running_sums
from hans.ops._views import new_result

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
    given = {}  # a new result needs no checks
    if out is None:
        out, result = new_result(shape, source.dtype, source.framework)
    else:
        result = given["out"] = writable_view_of(out, "out")
        check_dtype(result.dtype, "out", [source.dtype.name])
        if result.size != math.prod(shape):
            raise ParameterError(f"out must have as many elements as {shape}, and has shape {result.shape}")
    thread_count(threads, 1)

    def kernel(workspace: TensorView) -> None:
        _group_sums.sum_groups(source, length, math.prod(after), groups, starts, result, threads)

    return out, Call(REPEAT_INTERLEAVE_GRAD, kernel, 0, {"y_grad": source}, given)


def _groups(repeats: Any, length: int) -> tuple[int, TensorView | None]:
    """How many groups there are, and where each starts unless they are all of one size."""
    if type(repeats) is int and repeats >= 0:
        return _even_groups(repeats, length), None
    counts = naturals_view(repeats, "repeats")
    if len(counts.shape) > 1:
        raise ParameterError(f"repeats must have at most one dimension, not shape {counts.shape}")
    total = exact_sum(counts)
    if counts.size == 1:
        return _even_groups(total, length), None
    if total != length:
        raise ParameterError(f"repeats adds up to {total}, not to the axis's length, {length}")
    return counts.size, running_sums(counts)


def _even_groups(repeat: int, length: int) -> int:
    if repeat == length:
        return 1
    if not repeat or length % repeat:
        raise ParameterError(f"repeats is {repeat}, which does not divide the axis's length, {length}")
    return length // repeat
