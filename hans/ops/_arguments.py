"""Checks and conversions that the operators' arguments share."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hans.codec.compressed_tensor import CompressedTensor
from hans.core.dtypes import FLOAT32, DType, Kind
from hans.core.errors import ParameterError, missing
from hans.core.view import TensorView, view_of, writable_view_of
from hans.ops import _elementwise
from hans.ops._integers import all_up_to

Shape = tuple[int, ...]

FLOATS = ("float16", "bfloat16", "float32")
PYTHON_NUMBERS = (int, float, list, tuple, range)
_INTEGERS = (int, np.integer)
_REALS = (int, float, np.integer, np.floating)
_INT64_LIMIT = 2**63
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def check_dtype(dtype: DType, name: str, allowed: Sequence[str] = FLOATS) -> None:
    if dtype.name not in allowed:
        raise ParameterError(f"{name} must be {' or '.join(allowed)}, not {dtype}")


def check_shape(view: TensorView, name: str, *allowed: Shape) -> None:
    if view.shape not in allowed:
        raise ParameterError(f"{name} must have shape {' or '.join(map(str, allowed))}, not {view.shape}")


def check_rank(shape: Shape, name: str, layout: str, *allowed: int) -> None:
    if len(shape) not in allowed:
        raise ParameterError(f"{name} must have shape {layout}, not {shape}")


def integer(value: Any, name: str, minimum: int | None = None) -> int:
    if value is None:
        raise missing(name)
    if isinstance(value, bool) or not isinstance(value, _INTEGERS):
        raise ParameterError(f"{name} must be an integer, not {value!r}")
    if minimum is not None and value < minimum:
        raise ParameterError(f"{name} must be at least {minimum}, not {value}")
    return int(value)


def number(value: Any, name: str, minimum: float = -math.inf) -> float:
    if value is None:
        raise missing(name)
    is_real = isinstance(value, _REALS) and not isinstance(value, bool)
    if not is_real or not abs(value.item() if isinstance(value, np.generic) else value) <= _LARGEST_FLOAT32:
        raise ParameterError(f"{name} must be a number that is finite in float32, not {value!r}")
    if value < minimum:
        raise ParameterError(f"{name} must be at least {minimum}, not {value}")
    return float(value)


def resolve_axis(axis: Any, rank: int, name: str) -> int:
    if not -rank <= integer(axis, name) < rank:
        raise ParameterError(f"{name} is {axis}, and the tensor has {rank} dimensions")
    return int(axis) % rank


def integers(values: Any, name: str) -> NDArray[np.int64]:
    """A tensor, a list or a number, as a private, contiguous int64 array that no one else can change."""
    array = _integer_array(values, name)
    if array.dtype.kind == "u" and array.size and array.max() >= _INT64_LIMIT:
        raise ParameterError(f"{name} holds {array.max()}, which is too large")
    return array.astype(np.int64, order="C")


def naturals(values: Any, name: str) -> NDArray[np.int64]:
    array = integers(values, name)
    check_below(array, name, _INT64_LIMIT)
    return array


def naturals_view(values: Any, name: str, limit: int = _INT64_LIMIT) -> TensorView:
    """As `naturals`, all below `limit`, but a contiguous int64 tensor is not copied."""
    if not isinstance(values, PYTHON_NUMBERS):
        view = view_of(values, name)
        is_ready = view.dtype.name == "int64" and view.contiguous and not view.address % 8
        if is_ready and all_up_to(view, limit - 1):
            return view
    array = integers(values, name)
    check_below(array, name, limit)
    return part(array)


def check_below(values: NDArray[np.int64], name: str, limit: int) -> None:
    """Refuses negative numbers too."""
    if all_up_to(values, min(limit, _INT64_LIMIT) - 1):
        return
    if values.min() < 0:
        raise ParameterError(f"{name} must not be negative, and holds {values.min()}")
    raise ParameterError(f"{name} holds {values.max()}, and must be below {limit}")


def _integer_array(values: Any, name: str) -> NDArray[Any]:
    if type(values) is np.ndarray and values.dtype.kind in "iu":
        return values
    if isinstance(values, PYTHON_NUMBERS):
        try:
            array = np.asarray(values)
        except (ValueError, TypeError) as error:
            raise ParameterError(f"{name} must be a regular array of integers: {error}") from error
        if array.size and array.dtype.kind not in "iu":
            raise ParameterError(f"{name} must hold 64-bit integers, not {array.dtype}")
        return array if array.size else array.astype(np.int64)
    view = view_of(values, name)
    if view.dtype.kind != Kind.INTEGER or view.dtype.numpy.kind not in "iu":
        raise ParameterError(f"{name} must hold integers, not {view.dtype}")
    return view.array()


def plain_view(tensor: Any, name: str) -> TensorView:
    if isinstance(tensor, CompressedTensor):
        raise ParameterError(f"{name} cannot be a CompressedTensor: decompress it first")
    return view_of(tensor, name)


def float_view(tensor: Any, name: str) -> TensorView:
    view = plain_view(tensor, name)
    check_dtype(view.dtype, name)
    return view


def promoted(a: DType, b: DType) -> DType:
    return a if a.name == b.name else FLOAT32


def common_shape(views: dict[str, TensorView]) -> Shape:
    first, *others = views.values()
    shape = first.shape
    for view in others:
        if view.shape == shape:
            continue
        sides = list(zip_longest(reversed(shape), reversed(view.shape), fillvalue=1))
        if any(1 != a != b != 1 for a, b in sides):
            described = " and ".join(f"{name} {view.shape}" for name, view in views.items())
            raise ParameterError(f"the shapes of {described} do not broadcast")
        shape = tuple(b if a == 1 else a for a, b in reversed(sides))
    return shape


def part(array: NDArray[Any]) -> TensorView:
    """View an array of our own making."""
    return view_of(array, "an array")


def as_float32(view: TensorView, threads: int | None, scale: float = 1) -> NDArray[np.float32]:
    """A contiguous copy."""
    array = np.empty(view.shape, np.float32)
    _elementwise.apply("copy" if scale == 1 else "scale", [view], part(array), threads, scale)
    return array


def checked_out(out: Any, name: str, shape: Shape, dtype: DType) -> TensorView:
    view = writable_view_of(out, name)
    check_shape(view, name, shape)
    if view.dtype.numpy != dtype.numpy:
        raise ParameterError(f"{name} must be {dtype}, not {view.dtype}")
    return view
