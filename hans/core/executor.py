"""The two-phase call: phase one validates and returns an Executor, and phase two runs it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from hans.core.errors import ParameterError, missing
from hans.core.memory import borrow_scratch, return_scratch
from hans.core.results import check_disjoint, note_write
from hans.core.stream import Stream
from hans.core.view import TensorView, view_of, writable_view_of


@dataclass(frozen=True)
class Call:
    """A validated call. `kernel` takes a contiguous workspace of at least `workspace_size` bytes."""

    operator: str
    kernel: Callable[[TensorView], Any]
    workspace_size: int
    inputs: Mapping[str, TensorView]
    outputs: Mapping[str, TensorView]

    def __post_init__(self) -> None:
        check_disjoint(self.outputs, self.inputs)

    def run(self) -> Any:
        """Both phases at once, on hans's own scratch memory."""
        note_write(*self.outputs.values())
        scratch = borrow_scratch(self.workspace_size)
        try:
            return self.kernel(view_of(scratch, "workspace"))
        finally:
            return_scratch(scratch)

    def phase_one(self) -> tuple[int, "Executor"]:
        return self.workspace_size, Executor(self)


class Executor:
    """What phase one returns. It keeps the call's tensors alive, runs once, and then lets them go."""

    def __init__(self, call: Call) -> None:
        self._call: Call | None = call


def phase_two(
    operator: str, workspace: object, workspace_size: int, executor: Executor, stream: Stream | None
) -> None:
    if executor is None:
        raise missing("executor")
    if not isinstance(executor, Executor):
        raise ParameterError(f"executor must come from phase one, not be a {type(executor).__name__}")
    call = executor._call
    if call is None:
        raise ParameterError("executor has already run; call phase one again")
    if call.operator != operator:
        raise ParameterError(f"executor belongs to {call.operator}, not to {operator}")
    if stream is not None and not isinstance(stream, Stream):
        raise ParameterError(f"stream must be a hans.Stream or None, not {type(stream).__name__}")
    view = _check_workspace(call, workspace, workspace_size)
    note_write(*call.outputs.values())
    executor._call = None
    if stream is None:
        call.kernel(view)
    else:
        stream._enqueue(lambda: call.kernel(view))


def _check_workspace(call: Call, workspace: object, workspace_size: int) -> TensorView:
    if workspace is None and not call.workspace_size:
        workspace = bytearray()
    view = writable_view_of(workspace, "workspace")
    if not view.contiguous:
        raise ParameterError("workspace must be contiguous")
    if not isinstance(workspace_size, int | np.integer) or workspace_size < call.workspace_size:
        raise ParameterError(f"workspace_size is {workspace_size!r}, and {call.workspace_size} is needed")
    if view.nbytes < workspace_size:
        raise ParameterError(
            f"workspace holds {view.nbytes} bytes, less than workspace_size={workspace_size}"
        )
    check_disjoint({"workspace": view}, {**call.inputs, **call.outputs})
    return view
