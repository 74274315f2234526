"""A base of another float type stands for its cast. The frame is the same as against that cast."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from hans.codec import Frame
from hans.core.casting import can_cast, cast_into
from hans.core.dtypes import DType
from hans.core.errors import MismatchError
from hans.core.lazy_numpy import np
from hans.core.view import TensorView, view_of


def needs_cast(base: TensorView, dtype: DType, nbytes: int) -> bool:
    return can_cast(base.dtype, dtype) and base.size * dtype.itemsize == nbytes


def cast(base: Any, old: DType, new: DType) -> TensorView:
    result = np.empty(view_of(base, "base").nbytes // old.itemsize * new.itemsize, np.uint8)
    cast_into(base, old, result, new)
    return view_of(result, "base")


def decode_against(
    base: TensorView | None,
    frame: Frame,
    decode: Callable[[TensorView | None], object],
    on_host: Callable[[TensorView], Any] = lambda view: view,
) -> None:
    if base is None or not frame.has_base or not needs_cast(base, frame.dtype, frame.nbytes):
        decode(base)
        return
    if base.nbytes == frame.nbytes:
        with suppress(MismatchError):  # it may be the right bytes, under another type's name
            decode(base)
            return
    decode(cast(on_host(base), base.dtype, frame.dtype))
