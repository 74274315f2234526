"""The specified operators in their two-phase form, with the documented order of arguments.

Phase one, `*_get_workspace_size`, validates and returns the workspace size in bytes and an executor.
Phase two runs the executor in the caller's workspace, which is any writable contiguous buffer: at once, or
on a `hans.Stream`. Tensors and workspace must be left alone until the call has run. Where the C interface
returns a status, these raise `hans.ParameterError` with that status as its `code`.
"""

from typing import Any

from hans.codec.hans_encode import (
    HANS_DECODE,
    HANS_ENCODE,
    check_flag_places,
    check_pdf_place,
    prepare_decode,
    prepare_encode,
    view_buffers,
    wrong_order,
)
from hans.core.errors import missing
from hans.core.executor import Executor, phase_two
from hans.core.stream import Stream

__all__ = [
    "Executor",
    "hans_decode",
    "hans_decode_get_workspace_size",
    "hans_encode",
    "hans_encode_get_workspace_size",
    "repeat_interleave_grad",
    "repeat_interleave_grad_get_workspace_size",
    "smooth_l1_loss",
    "smooth_l1_loss_get_workspace_size",
]

_PHASE_ORDER = "phase one returns (size, executor), and phase two takes (workspace, size, executor, stream)"


def hans_encode_get_workspace_size(
    input_tensor: Any,
    pdf_ref: Any,
    statistic: bool,
    reshuff: bool,
    mantissa_out: Any,
    fixed_out: Any,
    var_out: Any,
    *,
    threads: int | None = None,
) -> tuple[int, Executor]:
    """Phase one of HansEncode. See `hans.encode`."""
    order = "HansEncode takes (input_tensor, pdf_ref, statistic, reshuff, mantissa_out, fixed_out, var_out)"
    flags = {"statistic": statistic, "reshuff": reshuff}
    outputs = {"mantissa_out": mantissa_out, "fixed_out": fixed_out, "var_out": var_out}
    check_pdf_place({"input_tensor": input_tensor, **flags, **outputs}, order)
    check_flag_places(flags, order)
    return prepare_encode(
        input_tensor, pdf_ref, statistic, reshuff, mantissa_out, fixed_out, var_out, threads=threads
    ).phase_one()


def hans_encode(
    workspace: Any, workspace_size: int, executor: Executor, stream: Stream | None = None
) -> None:
    """Phase two of HansEncode."""
    _phase_two(HANS_ENCODE, workspace, workspace_size, executor, stream)


def hans_decode_get_workspace_size(
    mantissa: Any,
    fixed: Any,
    var: Any,
    pdf: Any,
    reshuff: bool | None,
    out: Any,
    *,
    threads: int | None = None,
) -> tuple[int, Executor]:
    """Phase one of HansDecode. It reads no data, so the encoder may still be queued. See `hans.decode`."""
    order = "HansDecode takes (mantissa, fixed, var, pdf, reshuff, out)"
    check_pdf_place({"mantissa": mantissa, "fixed": fixed, "var": var, "out": out}, order)
    check_flag_places({"reshuff": reshuff}, order)
    return prepare_decode(view_buffers(mantissa, fixed, var), pdf, reshuff, out, threads=threads).phase_one()


def hans_decode(
    workspace: Any, workspace_size: int, executor: Executor, stream: Stream | None = None
) -> None:
    """Phase two of HansDecode."""
    _phase_two(HANS_DECODE, workspace, workspace_size, executor, stream)


# The companion operators are imported on demand, to keep them out of `import hans`.


def repeat_interleave_grad_get_workspace_size(
    y_grad: Any, repeats: Any, axis: int, out: Any, *, threads: int | None = None
) -> tuple[int, Executor]:
    """Phase one of RepeatInterleaveGrad, which reads `repeats`. See `hans.ops.repeat_interleave_grad`."""
    from hans.ops._repeat_interleave_grad import prepare_repeat_interleave_grad

    if out is None:
        raise missing("out")
    return prepare_repeat_interleave_grad(y_grad, repeats, axis, out, threads)[1].phase_one()


def repeat_interleave_grad(
    workspace: Any, workspace_size: int, executor: Executor, stream: Stream | None = None
) -> None:
    """Phase two of RepeatInterleaveGrad."""
    from hans.ops._repeat_interleave_grad import REPEAT_INTERLEAVE_GRAD

    _phase_two(REPEAT_INTERLEAVE_GRAD, workspace, workspace_size, executor, stream)


def smooth_l1_loss_get_workspace_size(
    self: Any, target: Any, reduction: int | str, beta: float, result: Any, *, threads: int | None = None
) -> tuple[int, Executor]:
    """Phase one of SmoothL1Loss. See `hans.ops.smooth_l1_loss`."""
    from hans.ops._smooth_l1_loss import prepare_smooth_l1_loss

    if result is None:
        raise missing("result")
    _, call = prepare_smooth_l1_loss(self, target, reduction, beta, result, threads, "self", "result")
    return call.phase_one()


def smooth_l1_loss(
    workspace: Any, workspace_size: int, executor: Executor, stream: Stream | None = None
) -> None:
    """Phase two of SmoothL1Loss."""
    from hans.ops._smooth_l1_loss import SMOOTH_L1_LOSS

    _phase_two(SMOOTH_L1_LOSS, workspace, workspace_size, executor, stream)


def _phase_two(
    operator: str, workspace: Any, workspace_size: int, executor: Executor, stream: Stream | None
) -> None:
    for name, value in {"workspace": workspace, "workspace_size": workspace_size, "stream": stream}.items():
        if isinstance(value, Executor):
            raise wrong_order(f"the executor was given as {name}", _PHASE_ORDER)
    if isinstance(workspace, int) and not isinstance(workspace_size, int):
        raise wrong_order("the size was given as workspace", _PHASE_ORDER)
    phase_two(operator, workspace, workspace_size, executor, stream)
