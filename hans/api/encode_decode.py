"""encode and decode: HansEncode and HansDecode in one call each."""

import os
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from hans.api.host_copies import HostCopies
from hans.codec.hans_encode import (
    DECODE_ORDER,
    MAX_HEADER,
    Destination,
    Header,
    check_flag,
    check_flag_places,
    check_header,
    check_pdf,
    check_pdf_place,
    check_tensor,
    fitted_capacity,
    mantissa_size,
    map_if_path,
    name_buffers,
    naming_swaps,
    prepare_decode,
    prepare_encode,
    probe_host,
    view_buffers,
    whole_elements,
)
from hans.core.devices import common_device, device_of, framework_of, is_rocm, is_torch, result_device
from hans.core.dtypes import INT32
from hans.core.errors import MISSING_PARAMETER, ParameterError
from hans.core.pending_file import is_path
from hans.core.pool import thread_count
from hans.core.results import check_disjoint, check_framework, check_output_size, empty, note_write
from hans.core.view import view_of, writable_view_of
from hans.cuda.hans_decode import decode_on_gpu
from hans.cuda.hans_encode import encode_on_gpu
from hans.cuda.opening import open_gpu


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

    A tensor on a GPU is coded there, into the same bytes. Its buffers may be in device or in host memory.
    """
    pdf_out, *targets = _check_out(out)
    order = "encode takes (x, statistic, reshuff, pdf=pdf, out=(pdf, mantissa, fixed, var))"
    check_pdf_place({"x": x, **name_buffers(*targets)}, order)
    check_flag_places({"statistic": statistic, "reshuff": reshuff}, order)
    statistic = pdf is None if statistic is None else check_flag(statistic, "statistic")
    pdf_copy = None if pdf is None or pdf_out is pdf else pdf_out
    pdf = pdf_out if pdf is None else pdf
    if pdf is None and not statistic:
        raise ParameterError("statistic=False needs a pdf to read: pass pdf=", MISSING_PARAMETER)
    if device_of(x) == "cpu":
        pdf, *outputs = _encode_on_cpu(x, pdf, pdf_copy, statistic, reshuff, targets, threads)
    elif is_rocm(framework_of(x)):
        pdf, *outputs = _encode_on_copies(x, pdf, pdf_copy, statistic, reshuff, targets, threads)
    else:
        thread_count(threads, 1)  # unused here, but checked as on the CPU
        device = common_device({"x": x, "pdf": pdf, "the pdf in out": pdf_copy, **name_buffers(*targets)})
        with open_gpu(device, framework_of(x)) as gpu:
            pdf, *outputs = encode_on_gpu(
                gpu, x, pdf, pdf_copy, statistic, check_flag(reshuff, "reshuff"), targets
            )
    mantissa, fixed, var = outputs
    return pdf if pdf_out is None else pdf_out, mantissa, fixed, var


def _encode_on_copies(
    x: Any, pdf: Any, pdf_copy: Any, statistic: bool, reshuff: Any, targets: list[Any], threads: int | None
) -> list[Any]:
    buffers, inputs = dict(zip(("mantissa", "fixed", "var"), targets, strict=True)), {"x": x}
    outputs = {"the pdf in out": pdf_copy, **buffers}
    (outputs if statistic else inputs)["pdf"] = pdf
    host = HostCopies(common_device(inputs | outputs), inputs, outputs)
    on_host = [host[name] for name in buffers]
    made = _encode_on_cpu(
        host["x"], host["pdf"], host["the pdf in out"], statistic, reshuff, on_host, threads
    )
    host.write_back()
    return [
        host.to_device(result) if given is None else result if is_path(given) else given
        for given, result in zip((pdf, *targets), made, strict=True)
    ]


def _encode_on_cpu(
    x: Any, pdf: Any, pdf_copy: Any, statistic: bool, reshuff: Any, targets: list[Any], threads: int | None
) -> tuple[Any, Any, Any, Any]:
    source = check_tensor(view_of(x, "x"), "x")
    if pdf_copy is not None:
        pdf_copy = check_pdf(writable_view_of(pdf_copy, "the pdf in out"))
    if pdf is None:
        pdf = empty((1, 256), INT32, source.framework)
    with ExitStack() as cleanup:
        room = fitted_capacity(source.size)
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
            pdf,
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
    device: Any = None,
    threads: int | None = None,
    max_output_size: int | None = None,
) -> Any:
    """HansDecode: restore the tensor from the buffers, or the files, that `encode` wrote.

    The buffers carry their own coding table and layout, so `pdf` and `reshuff` are only checked. The result
    is a torch tensor if a buffer is one, unless `framework` says otherwise. `out`, of the tensor's dtype and
    element count, is filled and returned instead; after an error its contents are undefined.

    If a buffer or `out` is on a GPU, or `device` names one, that GPU decodes. The result stays there, unless
    `out` or `device` says otherwise.
    """
    given = name_buffers(map_if_path(mantissa), map_if_path(fixed), map_if_path(var))
    check_pdf_place({**given, "out": out}, DECODE_ORDER)
    check_flag_places({"reshuff": reshuff}, "decode takes (mantissa, fixed, var, pdf, reshuff, out=out)")
    if framework is None:
        framework = "pt" if any(map(is_torch, given.values())) else "np"
    framework, place = check_framework(framework), result_device(device, out)
    if (worker := common_device({**given, "out": out}, place or "cpu")) != "cpu":
        thread_count(threads, 1)
        owners = [tensor for tensor in (out, *given.values()) if device_of(tensor) != "cpu"]
        allocates = out is None and place != "cpu"
        arrays = framework if allocates else framework_of(owners[0])
        if is_rocm(arrays):
            host = HostCopies(worker, {**given, "pdf": pdf}, {"out": out})
            options: dict[str, Any] = {"threads": threads, "max_output_size": max_output_size}
            arguments = (*(host[name] for name in given), host["pdf"], reshuff)
            result = decode(*arguments, out=host["out"], framework=framework, **options)
            host.write_back()
            return host.to_device(result) if allocates else result if out is None else out
        with open_gpu(worker, arrays) as gpu:
            allocate = None if allocates else partial(empty, framework=framework)
            buffers = {name: gpu.view(buffer, name) for name, buffer in given.items()}
            with naming_swaps(buffers, gpu.read):
                return decode_on_gpu(gpu, buffers, pdf, reshuff, out, max_output_size, allocate)
    buffers = view_buffers(**given)
    with naming_swaps(buffers):
        header = Header(buffers["fixed"].read(0, MAX_HEADER))
        check_output_size(header.nbytes, max_output_size)
        header.check_buffers(buffers["mantissa"], buffers["fixed"], buffers["var"], probe_host)
    if out is None:
        out = empty(header.shape, header.dtype, framework)
        view_of(out, "out").advise_huge_pages()
    else:
        check_header(header, view_of(out, "out"), reshuff)
    prepare_decode(buffers, pdf, reshuff, out, threads=threads).run()
    return out


def bytes_used(fixed: Any) -> tuple[int, int]:
    """How many leading bytes of `fixed` and of `var` decoding needs, rounded up to whole elements."""
    if (device := device_of(fixed)) == "cpu":
        header = Header(view_of(map_if_path(fixed), "fixed").read(0, MAX_HEADER))
    elif is_rocm(framework_of(fixed)):
        return bytes_used(fixed.detach().cpu())
    else:
        with open_gpu(device, framework_of(fixed)) as gpu:
            header = Header(gpu.read(gpu.view(fixed, "fixed"), 0, MAX_HEADER))
    fixed_used, var_used = (whole_elements(used, header.dtype.itemsize) for used in header.used)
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
