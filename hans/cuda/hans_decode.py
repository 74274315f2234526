"""HansDecode on a GPU. The CPU's own code checks the header and finds the segments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hans.codec import raise_for_segment
from hans.codec.hans_encode import (
    MAX_HEADER,
    Header,
    check_decode,
    check_header,
    probe_host,
    segment_count,
    segment_values,
)
from hans.core.dtypes import DType
from hans.core.results import check_disjoint, check_output_size, note_write
from hans.core.view import TensorView
from hans.cuda.gpu import Gpu
from hans.cuda.kernel_facts import ALIGNMENT, WARPS
from hans.cuda.probing import probe


def decode_on_gpu(
    gpu: Gpu,
    given: dict[str, Any],
    pdf: Any,
    reshuff: Any,
    out: Any,
    max_output_size: int | None,
    allocate: Callable[[tuple[int, ...], DType], Any],
) -> Any:
    """`given` has mantissa, fixed and var. `allocate` makes the result if `out` is None."""
    buffers = {name: gpu.view(buffer, name) for name, buffer in given.items()}
    mantissa, fixed, var = buffers.values()
    header = Header(gpu.read(fixed, 0, MAX_HEADER))
    check_output_size(header.nbytes, max_output_size)
    header.check_buffers(mantissa, fixed, var, partial(_probe, gpu))
    out = allocate(header.shape, header.dtype) if out is None else out
    target = gpu.writable_view(out, "out")
    check_header(header, target, reshuff)
    check_decode(buffers, None if pdf is None else gpu.view(pdf, "pdf"), reshuff, target)
    check_disjoint({"out": target}, buffers)
    places = header.locate(partial(gpu.read, fixed), partial(gpu.read, var))
    note_write(target)

    n, width = target.size, target.dtype.itemsize
    count, (fixed_used, var_used) = segment_count(n, width), header.used
    statuses = gpu.scratch(4 * count)
    sources = (
        gpu.readable(mantissa, mantissa.nbytes, ALIGNMENT),
        gpu.readable(fixed, fixed_used),
        gpu.readable(var, var_used),
        gpu.upload(places),
    )
    with gpu.writing(target, target.nbytes, ALIGNMENT) as words:
        gpu.launch(
            "hans_decode", -(-count // WARPS), *sources, n, width, segment_values(n, width), words, statuses
        )
        outcomes = gpu.download(statuses, count, np.uint32)
        first = int((outcomes != 0).argmax())
        raise_for_segment(int(outcomes[first]), first, count, "mantissa, fixed or var")
    return out


def _probe(gpu: Gpu, view: TensorView, size: int) -> bytes:
    return probe_host(view, size) if view.location == "cpu" else probe(gpu, gpu.readable(view, size), size)
