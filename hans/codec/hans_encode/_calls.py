"""Phase one of HansEncode and HansDecode: every check that needs no data."""

from typing import Any

import numpy as np

from hans.codec.hans_encode import _decoder, _encoder
from hans.codec.hans_encode._argument_order import PDF_SHAPES, naming_swaps
from hans.codec.hans_encode._operator_header import MAX_HEADER, Header, probe_host
from hans.codec.hans_encode._slots import DTYPES, ELEMENT_MULTIPLE, MIN_ELEMENTS, layout_flags, segment_count
from hans.core.dtypes import INT32, UINT8
from hans.core.errors import ParameterError, missing
from hans.core.executor import Call
from hans.core.pool import thread_count
from hans.core.view import TensorView, view_of, writable_view_of

HANS_ENCODE, HANS_DECODE = "HansEncode", "HansDecode"


def encode_bound(n: int) -> int:
    """The most bytes that `fixed` and `var` together can need for `n` elements, of any dtype."""
    if not isinstance(n, int | np.integer) or n < 0:
        raise ParameterError(f"n must be a number of elements, not {n!r}")
    return int(n + n // 64 + MAX_HEADER)


def fitted_capacity(n: int) -> int:
    """The room in a `fixed` that hans sizes. The bytes used are rounded up to whole elements."""
    return encode_bound(n) + 4


def mantissa_size(tensor: TensorView) -> int:
    return tensor.nbytes - tensor.size


def check_tensor(tensor: TensorView, name: str) -> TensorView:
    if tensor.dtype not in DTYPES:
        raise ParameterError(
            f"{name} must be float16, bfloat16 or float32, not {tensor.dtype}; hans.compress takes any dtype"
        )
    if tensor.size < MIN_ELEMENTS or tensor.size % ELEMENT_MULTIPLE:
        raise ParameterError(
            f"{name} must have at least {MIN_ELEMENTS} elements, and a multiple of {ELEMENT_MULTIPLE}, "
            f"not {tensor.size}; hans.compress takes any size"
        )
    return tensor


def check_pdf(pdf: TensorView) -> TensorView:
    if pdf.dtype != INT32 or pdf.shape not in PDF_SHAPES:
        raise ParameterError(f"pdf must be int32 of shape (1, 256) or (256,), not {pdf.dtype} {pdf.shape}")
    return pdf


def check_flag(value: Any, name: str) -> bool:
    if value is None:
        raise missing(name)
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise ParameterError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_layout(buffers: dict[str, TensorView], tensor: TensorView) -> None:
    for name, buffer in buffers.items():
        if buffer.dtype != tensor.dtype and buffer.dtype is not UINT8:
            raise ParameterError(f"{name} must have the tensor's dtype, {tensor.dtype}, not {buffer.dtype}")
    if "mantissa" in buffers and buffers["mantissa"].nbytes != mantissa_size(tensor):
        size = mantissa_size(tensor)
        message = f"mantissa must have exactly {size} bytes, not {buffers['mantissa'].nbytes}"
        if fitting := [name for name, buffer in buffers.items() if buffer.nbytes == size]:
            message += f"; {fitting[0]} has, so check the order, which is mantissa, fixed, var"
        raise ParameterError(message)


def check_outputs(outputs: dict[str, TensorView], source: TensorView) -> None:
    """Of mantissa, fixed and var, those that exist already."""
    check_layout(outputs, source)
    fixed, var = outputs.get("fixed"), outputs.get("var")
    if fixed is not None and fixed.nbytes < MAX_HEADER:
        raise ParameterError(f"fixed must have at least {MAX_HEADER} bytes, not {fixed.nbytes}")
    if fixed is not None and var is not None and fixed.nbytes + var.nbytes < encode_bound(source.size):
        raise ParameterError(
            f"fixed and var must have at least {encode_bound(source.size)} bytes together, "
            f"not {fixed.nbytes + var.nbytes}"
        )


def prepare_encode(
    x: Any,
    pdf: Any,
    statistic: Any,
    reshuff: Any,
    mantissa: Any,
    fixed: Any,
    var: Any,
    *,
    threads: int | None,
    fitted: bool = False,
) -> Call:
    source = check_tensor(view_of(x, "the input"), "the input")
    statistic, reshuff = check_flag(statistic, "statistic"), check_flag(reshuff, "reshuff")
    counts = check_pdf(writable_view_of(pdf, "pdf") if statistic else view_of(pdf, "pdf"))
    given = {"mantissa": mantissa, "fixed": fixed, "var": var}
    outputs = {name: writable_view_of(buffer, name) for name, buffer in given.items()}
    check_outputs(outputs, source)
    mantissa, fixed, var = outputs.values()
    inputs = {"the input": source}
    (outputs if statistic else inputs)["pdf"] = counts
    workers = thread_count(threads, segment_count(source.size, source.dtype.itemsize))

    def kernel(workspace: TensorView) -> tuple[int, int]:
        return _encoder.run_hans_encode(
            source, counts, statistic, layout_flags(reshuff, fitted), mantissa, fixed, var, workspace, workers
        )

    return Call(HANS_ENCODE, kernel, workers * _encoder.WORKSPACE_PER_THREAD, inputs, outputs)


def name_buffers(mantissa: Any, fixed: Any, var: Any) -> dict[str, Any]:
    """`var` may be None, as it is often unused."""
    return {"mantissa": mantissa, "fixed": fixed, "var": b"" if var is None else var}


def view_buffers(mantissa: Any, fixed: Any, var: Any) -> dict[str, TensorView]:
    return {name: view_of(buffer, name) for name, buffer in name_buffers(mantissa, fixed, var).items()}


def check_decode(
    buffers: dict[str, TensorView], pdf: TensorView | None, reshuff: Any, target: TensorView
) -> None:
    check_layout(buffers, check_tensor(target, "out"))
    if pdf is not None and pdf.shape not in PDF_SHAPES:
        raise ParameterError(f"pdf must be of shape (1, 256) or (256,), not {pdf.shape}")
    if reshuff is not None:
        check_flag(reshuff, "reshuff")


def check_header(header: Header, target: TensorView, reshuff: Any) -> None:
    if target.dtype != header.dtype or target.nbytes != header.nbytes:
        raise ParameterError(
            f"out is {target.dtype} {target.shape}, and the buffers hold {header.dtype} {header.shape}"
        )
    if reshuff is not None and check_flag(reshuff, "reshuff") != header.reshuff:
        raise ParameterError(
            f"reshuff is {bool(reshuff)}, and the buffers were written with {header.reshuff}"
        )


def prepare_decode(
    buffers: dict[str, TensorView], pdf: Any, reshuff: Any, out: Any, *, threads: int | None
) -> Call:
    target = writable_view_of(out, "out")
    check_decode(buffers, None if pdf is None else view_of(pdf, "pdf"), reshuff, target)
    mantissa, fixed, var = buffers.values()
    workers = thread_count(threads, segment_count(target.size, target.dtype.itemsize))

    def kernel(workspace: TensorView) -> None:
        # Read only now: on a stream, the encoder may not have run when phase one does.
        with naming_swaps(buffers):
            header = Header(fixed.read(0, MAX_HEADER))
            header.check_buffers(mantissa, fixed, var, probe_host)
        check_header(header, target, reshuff)
        _decoder.run_hans_decode(header, mantissa, fixed, var, target, workspace, workers)

    return Call(HANS_DECODE, kernel, workers * _decoder.WORKSPACE_PER_THREAD, buffers, {"out": target})
