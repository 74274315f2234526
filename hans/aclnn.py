"""The specified operators in their two-phase form, with the documented order of arguments.

Phase one, `*_get_workspace_size`, validates and returns the workspace size in bytes and an executor.
Phase two runs the executor in the caller's workspace, which is any writable contiguous buffer: at once, or
on a `hans.Stream`. Tensors and workspace must be left alone until the call has run. Where the C interface
returns a status, these raise `hans.ParameterError` with that status as its `code`.
"""

from typing import Any

from hans.codec.operator_calls import HANS_DECODE, HANS_ENCODE, prepare_decode, prepare_encode, view_buffers
from hans.core.executor import Executor, phase_two
from hans.core.stream import Stream

__all__ = [
    "Executor",
    "hans_decode",
    "hans_decode_get_workspace_size",
    "hans_encode",
    "hans_encode_get_workspace_size",
]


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
    return prepare_encode(
        input_tensor, pdf_ref, statistic, reshuff, mantissa_out, fixed_out, var_out, threads=threads
    ).phase_one()


def hans_encode(
    workspace: Any, workspace_size: int, executor: Executor, stream: Stream | None = None
) -> None:
    """Phase two of HansEncode."""
    phase_two(HANS_ENCODE, workspace, workspace_size, executor, stream)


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
    return prepare_decode(view_buffers(mantissa, fixed, var), pdf, reshuff, out, threads=threads).phase_one()


def hans_decode(
    workspace: Any, workspace_size: int, executor: Executor, stream: Stream | None = None
) -> None:
    """Phase two of HansDecode."""
    phase_two(HANS_DECODE, workspace, workspace_size, executor, stream)
