"""Making results in the caller's framework, and checking the buffers that a caller supplies."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache, partial
from numbers import Integral
from typing import Any

from hans.core.dtypes import DType
from hans.core.errors import ParameterError, UnsupportedFormatError
from hans.core.lazy_numpy import np
from hans.core.limits import MIN_INDEX_ALLOWANCE
from hans.core.torch_tensors import import_torch, note_torch_write, torch_dtype
from hans.core.view import TensorView

_FRAMEWORKS = {"np": "np", "numpy": "np", "pt": "pt", "torch": "pt", "pytorch": "pt"}


def check_framework(framework: str) -> str:
    if not isinstance(framework, str) or framework not in _FRAMEWORKS:
        raise ParameterError(f'framework must be "np" or "pt", not {framework!r}')
    return _FRAMEWORKS[framework]


def check_output_size(nbytes: int, max_output_size: int | None) -> None:
    if max_output_size is None:
        return
    if not isinstance(max_output_size, Integral) or max_output_size < 0:
        raise ParameterError(f"max_output_size must be a number of bytes or None, not {max_output_size!r}")
    if nbytes > max_output_size:
        raise ParameterError(f"the output takes {nbytes} bytes, more than max_output_size={max_output_size}")


def check_index_size(nbytes: int, max_output_size: int | None, owner: object) -> None:
    check_output_size(0, max_output_size)
    if max_output_size is not None and nbytes > max(max_output_size, MIN_INDEX_ALLOWANCE):
        raise ParameterError(
            f"the index of {owner} takes {nbytes} bytes, more than max_output_size={max_output_size}"
        )


def empty(shape: tuple[int, ...], dtype: DType, framework: str) -> Any:
    if framework == "pt":
        return _torch_maker(dtype)(shape)
    if len(shape) > 32 and np.__version__.startswith("1."):
        raise UnsupportedFormatError(f"a tensor of {len(shape)} dimensions needs NumPy 2")
    return np.ndarray(shape, dtype.numpy)  # np.empty would widen a string type of length 0


@cache
def _torch_maker(dtype: DType) -> Callable[[tuple[int, ...]], Any]:
    torch = import_torch()
    return partial(torch.empty, dtype=torch_dtype(dtype), device=torch.device("cpu"))


def adopt(data: np.ndarray[Any, Any], dtype: DType, framework: str) -> Any:
    """A flat array of bytes as a flat tensor of `dtype`, without a copy."""
    if framework != "pt":
        return data.view(dtype.numpy)
    if not data.size:
        return empty((0,), dtype, framework)
    return import_torch().from_numpy(data).view(torch_dtype(dtype))


def check_disjoint(outputs: Mapping[str, TensorView], inputs: Mapping[str, TensorView]) -> None:
    others = dict(inputs)
    for name, output in outputs.items():
        for other_name, other in others.items():
            if output.overlaps(other) and _may_share_elements(output, other):
                raise ParameterError(f"{name} shares memory with {other_name}")
        others[name] = output


def note_write(*outputs: TensorView) -> None:
    for output in outputs:
        if output.framework == "pt":
            note_torch_write(output.owner)


def _may_share_elements(a: TensorView, b: TensorView) -> bool:
    return np.may_share_memory(a.array(), b.array(), max_work=10_000)  # type: ignore[arg-type]
