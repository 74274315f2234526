"""encode and decode: HansEncode and HansDecode in one call each."""

import os
from contextlib import ExitStack
from typing import Any

import numpy as np

from hans.codec._hans_decode import check_buffers
from hans.codec._slots import MAX_HEADER, Header
from hans.codec.offload import Destination, map_if_path
from hans.codec.operator_calls import (
    check_flag,
    check_pdf,
    check_tensor,
    encode_bound,
    mantissa_size,
    prepare_decode,
    prepare_encode,
    view_buffers,
)
from hans.core.dtypes import INT32
from hans.core.errors import MISSING_PARAMETER, ParameterError
from hans.core.pending_file import is_path
from hans.core.results import check_disjoint, check_framework, check_output_size, empty, note_write
from hans.core.view import view_of, writable_view_of


def encode(
    x: Any,
    statistic: bool | None = None,
    reshuff: bool = False,
    *,
    pdf: Any = None,
    out: Any = None,
    threads: int | None = None,
) -> tuple[Any, Any, Any, Any]:
    """HansEncode: code the top byte of each element with rANS, and return (pdf, mantissa, fixed, var).

    `x` is float16, bfloat16 or float32, with at least 32768 elements and a multiple of 64.
    `statistic=True` counts the pdf, `False` only reads it, and `None` counts unless `pdf` is given.
    `reshuff=True` packs the cores' results end to end.

    `out` is (pdf, mantissa, fixed, var). Each may be a buffer to fill, or None to allocate one that fits.
    The last three may also be paths, which are replaced by memory-mapped files.
    """
    source = check_tensor(view_of(x, "x"), "x")
    pdf_out, *targets = _check_out(out)
    statistic = pdf is None if statistic is None else check_flag(statistic, "statistic")
    pdf_copy = None
    if pdf is None:
        pdf = pdf_out
    elif pdf_out is not None and pdf_out is not pdf:
        pdf_copy = check_pdf(writable_view_of(pdf_out, "the pdf in out"))
    if pdf is None and not statistic:
        raise ParameterError("statistic=False needs a pdf to read: pass pdf=", MISSING_PARAMETER)
    if pdf is None:
        pdf = empty((1, 256), INT32, source.framework)

    with ExitStack() as cleanup:
        room = encode_bound(source.size) + 4  # the bytes used are rounded up to whole elements
        mantissa = Destination(targets[0], mantissa_size(source), cleanup)
        fixed = Destination(targets[1], room, cleanup)
        var = Destination(targets[2], max(room - view_of(fixed.buffer, "fixed").nbytes, 0), cleanup)
        if pdf_copy is not None:
            others = {"x": source, "mantissa": mantissa.buffer, "fixed": fixed.buffer, "var": var.buffer}
            check_disjoint({"the pdf in out": pdf_copy}, {k: view_of(v, k) for k, v in others.items()})
            del others
        fixed_used, var_used = prepare_encode(
            source,
            pdf,
            statistic,
            reshuff,
            mantissa.buffer,
            fixed.buffer,
            var.buffer,
            threads=threads,
            fitted=fixed.is_fitted,
        ).run()
        if pdf_copy is not None:
            note_write(pdf_copy)
            np.copyto(pdf_copy.array(), view_of(pdf, "pdf").array().reshape(256))
        return (
            pdf if pdf_out is None else pdf_out,
            mantissa.finish(mantissa_size(source), source.dtype, source.framework),
            fixed.finish(max(fixed_used, MAX_HEADER), source.dtype, source.framework),
            var.finish(var_used, source.dtype, source.framework),
        )


def decode(
    mantissa: Any,
    fixed: Any,
    var: Any,
    pdf: Any = None,
    reshuff: bool | None = None,
    *,
    out: Any = None,
    framework: str | None = None,
    threads: int | None = None,
    max_output_size: int | None = None,
) -> Any:
    """HansDecode: restore the tensor from the buffers, or the files, that `encode` wrote.

    The buffers carry their own coding table and layout, so `pdf` and `reshuff` are only checked. The result
    is a torch tensor if a buffer is one, unless `framework` says otherwise. `out`, of the tensor's dtype and
    element count, is filled and returned instead; after an error its contents are undefined.
    """
    buffers = view_buffers(map_if_path(mantissa), map_if_path(fixed), map_if_path(var))
    if framework is None:
        framework = "pt" if any(buffer.framework == "pt" for buffer in buffers.values()) else "np"
    framework = check_framework(framework)
    header = Header(buffers["fixed"])
    check_output_size(header.nbytes, max_output_size)
    check_buffers(header, *buffers.values())
    if out is None:
        out = empty(header.shape, header.dtype, framework)
        view_of(out, "out").advise_huge_pages()
    elif (target := view_of(out, "out")).dtype != header.dtype or target.nbytes != header.nbytes:
        raise ParameterError(
            f"out is {target.dtype} {target.shape}, and the buffers hold {header.dtype} {header.shape}"
        )
    prepare_decode(buffers, pdf, reshuff, out, threads=threads).run()
    return out


def bytes_used(fixed: Any) -> tuple[int, int]:
    """How many leading bytes of `fixed` and of `var` decoding needs, rounded up to whole elements."""
    header = Header(view_of(map_if_path(fixed), "fixed"))
    fixed_used, var_used = (used + -used % header.dtype.itemsize for used in header.used)
    return fixed_used, var_used


def _check_out(out: Any) -> tuple[Any, ...]:
    if out is None:
        return (None,) * 4
    if not isinstance(out, tuple | list) or len(out) != 4:
        raise ParameterError("out must be a tuple of four: (pdf, mantissa, fixed, var)")
    paths = [os.path.realpath(target) for target in out if is_path(target)]
    if len(set(paths)) < len(paths):
        raise ParameterError("out names the same file twice")
    return tuple(out)
