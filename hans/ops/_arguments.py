"""Checks and conversions that the operators' arguments share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hans.codec.compressed_tensor import CompressedTensor
from hans.core.dtypes import FLOAT32, DType, Kind
from hans.core.errors import ParameterError, missing
from hans.core.results import empty
from hans.core.view import TensorView, view_of, writable_view_of
from hans.ops import _elementwise

Shape = tuple[int, ...]

FLOATS = ("float16", "bfloat16", "float32")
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
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise ParameterError(f"{name} must be an integer, not {value!r}")
    if minimum is not None and value < minimum:
        raise ParameterError(f"{name} must be at least {minimum}, not {value}")
    return int(value)


def number(value: Any, name: str, minimum: float = -math.inf) -> float:
    if value is None:
        raise missing(name)
    is_real = isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)
    if not is_real or not abs(value.item() if isinstance(value, np.generic) else value) <= _LARGEST_FLOAT32:
        raise ParameterError(f"{name} must be a number that is finite in float32, not {value!r}")
    if value < minimum:
        raise ParameterError(f"{name} must be at least {minimum}, not {value}")
    return float(value)


def resolve_axis(axis: Any, rank: int, name: str) -> int:
    if not -rank <= integer(axis, name) < rank:
        raise ParameterError(f"{name} is {axis}, and the tensor has {rank} dimensions")
    return int(axis) % rank


def naturals(values: Any, name: str, *, allow_negative: bool = False) -> NDArray[np.int64]:
    """A tensor, a list or a number, as a private, contiguous int64 array that no one else can change."""
    array = _integer_array(values, name)
    if array.size and array.dtype == np.uint64 and array.max() >= 2**63:
        raise ParameterError(f"{name} holds {array.max()}, which is too large")
    array = array.astype(np.int64, order="C")
    if array.size and not allow_negative and array.min() < 0:
        raise ParameterError(f"{name} must not be negative, and holds {array.min()}")
    return array


def _integer_array(values: Any, name: str) -> NDArray[Any]:
    if isinstance(values, int | float | list | tuple | range):
        try:
            array = np.asarray(values)
        except (ValueError, TypeError) as error:
            raise ParameterError(f"{name} must be a regular array of integers: {error}") from error
        if array.size and array.dtype.kind not in "iu":
            raise ParameterError(f"{name} must hold 64-bit integers, not {array.dtype}")
        return array
    view = view_of(values, name)
    if view.dtype.kind != Kind.INTEGER or view.dtype.numpy.kind not in "iu":
        raise ParameterError(f"{name} must hold integers, not {view.dtype}")
    return view.array()


def indices_below(values: Any, limit: int, name: str) -> NDArray[np.int64]:
    """As `naturals`, but a large int64 tensor is read only once, and not copied."""
    array = _integer_array(values, name)
    if array.dtype.kind == "i" and array.size:
        array = np.require(array, np.int64, ["C", "A"])
        if array.view(np.uint64).max() < limit:  # negative numbers look huge
            return array
    array = naturals(array.astype(np.int64) if not array.size else array, name)
    check_below(array, limit, name)
    return array


def check_below(values: NDArray[np.int64], limit: int, name: str) -> None:
    if values.size and values.max() >= limit:
        raise ParameterError(f"{name} holds {values.max()}, and must be below {limit}")


def exact_sum(values: NDArray[np.int64]) -> int:
    """Of natural numbers, without wrapping around."""
    fits = not values.size or int(values.max()) * values.size < 2**63
    return int(values.sum()) if fits else sum(map(int, values.flat))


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
    shapes = {view.shape for view in views.values()}
    try:
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        described = " and ".join(f"{name} {view.shape}" for name, view in views.items())
        raise ParameterError(f"the shapes of {described} do not broadcast") from None


def broadcast(view: TensorView, shape: Shape) -> TensorView:
    return view if view.shape == shape else part(np.broadcast_to(view.array(), shape))


def part(array: NDArray[Any]) -> TensorView:
    """View an array of our own making."""
    return view_of(array, "an array")


def as_float32(view: TensorView, threads: int | None, scale: float = 1) -> NDArray[np.float32]:
    """A contiguous copy."""
    array = np.empty(view.shape, np.float32)
    _elementwise.apply("copy" if scale == 1 else "scale", [view], part(array), threads, scale)
    return array


def new_result(shape: Shape, dtype: DType, framework: str) -> tuple[Any, TensorView]:
    tensor = empty(shape, dtype, framework)
    view = view_of(tensor, "out")
    if framework == "pt":
        view.advise_huge_pages()
    return tensor, view


def checked_out(out: Any, name: str, shape: Shape, dtype: DType) -> TensorView:
    view = writable_view_of(out, name)
    check_shape(view, name, shape)
    if view.dtype.numpy != dtype.numpy:
        raise ParameterError(f"{name} must be {dtype}, not {view.dtype}")
    return view
