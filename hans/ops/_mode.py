"""What every operation is made of: checked fields, a mode, and one call's tensors."""

import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from hans.codec.compressed_tensor import CompressedTensor
from hans.core.dtypes import BY_NAME, DType
from hans.core.errors import ParameterError, missing
from hans.core.pool import thread_count
from hans.core.results import check_disjoint, note_write
from hans.core.view import TensorView, writable_view_of
from hans.ops._arguments import (
    FLOATS,
    Shape,
    check_dtype,
    checked_out,
    integer,
    number,
    plain_view,
)
from hans.ops._enums import AclDataType
from hans.ops._views import new_result

Param = TypeVar("Param")
Member = TypeVar("Member", bound=enum.Enum)


class Fields(Generic[Param]):
    """Reads a Param's fields by dotted name. Those left unread must be at their defaults."""

    def __init__(self, param: Param) -> None:
        self._kind = type(param).__name__
        self._values: dict[str, Any] = {}
        self._defaults: dict[str, Any] = {}
        self._flatten(param, type(param)(), "")

    def _flatten(self, param: Any, default: Any, prefix: str) -> None:
        for field in dataclasses.fields(default):
            name, value, usual = prefix + field.name, getattr(param, field.name), getattr(default, field.name)
            if not dataclasses.is_dataclass(usual):
                self._values[name], self._defaults[name] = value, usual
            elif isinstance(value, type(usual)):
                self._flatten(value, usual, f"{name}.")
            else:
                raise ParameterError(f"{name} must be a {type(usual).__qualname__}, not {value!r}")

    def integer(self, name: str, minimum: int | None = None) -> int:
        return integer(self._values.pop(name), name, minimum)

    def integers(self, name: str, minimum: int | None = None) -> list[int]:
        values = self._values.pop(name)
        if not isinstance(values, list | tuple):
            raise ParameterError(f"{name} must be a list of integers, not {values!r}")
        return [integer(value, name, minimum) for value in values]

    def number(self, name: str, minimum: float = -np.inf) -> float:
        return number(self._values.pop(name), name, minimum)

    def flag(self, name: str) -> bool:
        value = self._values.pop(name)
        if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
            raise ParameterError(f"{name} must be True or False, not {value!r}")
        return bool(value)

    def choice(self, name: str, *built: Member) -> Member:
        value = self._values.pop(name)
        if value is None:
            raise missing(name)
        if not any(value is member for member in built):
            names = ", ".join(member.name for member in built)
            raise ParameterError(f"{self._kind}.{name} is {_shown(value)}; the supported values are {names}")
        return built[built.index(value)]

    def float_dtype(self, name: str) -> DType | None:
        """None where the dtype is to be inferred."""
        kind = self.choice(name, AclDataType.ACL_DT_UNDEFINED, *map(AclDataType, FLOATS))
        return BY_NAME.get(str(kind.value))

    def refuse_unread(self) -> None:
        for name, value in self._values.items():
            if np.ndim(value) != np.ndim(self._defaults[name]) or value != self._defaults[name]:
                raise ParameterError(
                    f"{self._kind}.{name} is {_shown(value)}, which is not supported in this mode: "
                    f"leave it at {_shown(self._defaults[name])}"
                )


def _shown(value: object) -> str:
    return value.name if isinstance(value, enum.Enum) else repr(value)


class Invocation:
    """One call's inputs, by name, and its results. Results are of the same kind as the first input read."""

    def __init__(self, given: dict[str, Any], out: dict[str, Any] | None, threads: int | None) -> None:
        thread_count(threads, 1)
        self.given, self.threads, self.framework = given, threads, ""
        self.results: list[Any] = []
        self._out = out
        self._inputs: dict[str, TensorView] = {}

    @property
    def has_out(self) -> bool:
        return self._out is not None

    def tensor(self, name: str, dtypes: Sequence[str] | None = FLOATS) -> TensorView:
        view = self._inputs[name] = plain_view(self.given[name], name)
        if dtypes is not None:
            check_dtype(view.dtype, name, dtypes)
        self.framework = self.framework or view.framework
        return view

    def optional(self, name: str) -> TensorView | None:
        """A float tensor that only some modes take."""
        return self.tensor(name) if name in self.given else None

    def maybe_compressed(self, name: str) -> tuple[TensorView | CompressedTensor, DType]:
        tensor = self.given[name]
        if isinstance(tensor, CompressedTensor):
            return tensor, tensor._dtype
        view = self.tensor(name, None)
        return view, view.dtype

    def outputs(self, *kinds: tuple[Shape, DType]) -> list[TensorView]:
        """Makes the results, or checks the caller's. This is the last check before anything is written."""
        if self._out is None:
            views = []
            for shape, dtype in kinds:
                result, view = new_result(shape, dtype, self.framework)
                self.results.append(result)
                views.append(view)
            return views
        checked = {
            name: checked_out(tensor, name, shape, dtype)
            for (name, tensor), (shape, dtype) in zip(self._out.items(), kinds, strict=True)
        }
        self._will_write(checked)
        self.results = list(self._out.values())
        return list(checked.values())

    def in_place(self, *names: str) -> None:
        """As `outputs`, where the results are these inputs."""
        self.results = [self.given[name] for name in names]
        for (label, tensor), name in zip((self._out or {}).items(), names, strict=False):
            if tensor is not self.given[name]:
                raise ParameterError(f"{label} must be {name} itself, which is updated in place")
        self._will_write({name: writable_view_of(self._inputs.pop(name), name) for name in names})

    def _will_write(self, views: dict[str, TensorView]) -> None:
        check_disjoint(views, self._inputs)
        note_write(*views.values())


class Mode(NamedTuple):
    inputs: tuple[str, ...]
    output_count: int
    run: Callable[[Invocation], None]
