"""HansDecode on a GPU. Kernels decode what the arguments imply, and bring back what the header's checks need.

Those checks are the CPU's own, and come after the one wait.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from hans.codec import raise_for_segment
from hans.codec.hans_encode import (
    ELEMENT_MULTIPLE,
    MAX_HEADER,
    MIN_ELEMENTS,
    Header,
    check_decode,
    check_header,
    probe_positions,
    segment_count,
    segment_values,
)
from hans.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, UINT8, DType
from hans.core.errors import ParameterError
from hans.core.results import check_disjoint, check_output_size, note_write
from hans.core.view import TensorView
from hans.cuda.gpu import Gpu, Landing
from hans.cuda.kernel_facts import ALIGNMENT, WARPS

PROBES, PLACE_SIZE = 16, 32  # as in kernels/
DIRECTORY = MAX_HEADER + 2 * PROBES  # its place in the evidence

Allocate = Callable[[tuple[int, ...], DType], Any]


def decode_on_gpu(
    gpu: Gpu,
    given: dict[str, Any],
    pdf: Any,
    reshuff: Any,
    out: Any,
    max_output_size: int | None,
    allocate: Allocate | None,
) -> Any:
    """`given` has mantissa, fixed and var. Without `out`, `allocate` makes a result in host memory."""
    buffers = {name: gpu.view(buffer, name) for name, buffer in given.items()}
    mantissa, fixed, var = buffers.values()
    pdf_view = None if pdf is None else gpu.view(pdf, "pdf")
    target = None if out is None else gpu.writable_view(out, "out")

    def check(target: TensorView) -> None:
        check_decode(buffers, pdf_view, reshuff, target)
        check_disjoint({"out": target}, buffers)

    def check_against(header: Header, probe: Callable[[TensorView, int], bytes]) -> None:
        check_output_size(header.nbytes, max_output_size)
        header.check_buffers(mantissa, fixed, var, probe)
        if target is not None:
            check_header(header, target, reshuff)

    used = fixed.nbytes, var.nbytes
    try:
        check_output_size(0, max_output_size)
        known = None if gpu.can_reach(fixed) else Header(fixed.read(0, MAX_HEADER))
        dtypes = _possible_dtypes(buffers, target, known, max_output_size)
        if known is not None:  # so that no more crosses the link
            used = min(known.used[0], fixed.nbytes), min(known.used[1], var.nbytes)
        if target is not None:
            check(target)
    except ParameterError:  # the header may explain it better
        check_against(Header(gpu.read(fixed, 0, MAX_HEADER)), partial(_probe_slowly, gpu))
        raise

    sizes = {dtype.itemsize: _decoded_size(mantissa, dtype) for dtype in dtypes}
    size, landing = max(sizes.values()), None
    if target is None and allocate is None and len(dtypes) == 1:
        out = gpu.empty((size // dtypes[0].itemsize,), dtypes[0])
    if out is None:
        landing = Landing(gpu, size, is_for_host=allocate is not None)
    else:
        note_write(written := gpu.view(out, "out") if target is None else target)
    sources = (
        (gpu.readable(mantissa, mantissa.nbytes, ALIGNMENT), mantissa.nbytes),
        *((gpu.readable(view, size), size) for view, size in zip((fixed, var), used, strict=True)),
    )
    with gpu.writing(written, size, ALIGNMENT) if landing is None else nullcontext(landing.address) as words:
        attempts = {width: _Attempt(gpu, sources, dtypes, width, sizes[width], words) for width in sizes}
    gpu.wait()

    evidence = next(iter(attempts.values())).evidence.tobytes()
    header = Header(evidence[: min(used[0], MAX_HEADER)])
    check_against(header, lambda view, _: evidence[MAX_HEADER + PROBES * (view is var) :][:PROBES])
    if target is None:
        fits = out is not None and header.dtype == dtypes[0]
        out = out.reshape(header.shape) if fits else (allocate or gpu.empty)(header.shape, header.dtype)
        check_header(header, target := gpu.view(out, "out"), reshuff)
        check(target)
    attempts[header.dtype.itemsize].check(header)
    if landing is not None:
        landing.deliver(target, header.nbytes)
    return out


def _possible_dtypes(
    buffers: dict[str, TensorView], target: TensorView | None, known: Header | None, limit: int | None
) -> list[DType]:
    """One, unless all the buffers are bytes. The header that says which may be on the GPU."""
    typed = [each.dtype for each in (target, known, *buffers.values()) if each is not None]
    dtypes = []
    for dtype in (BFLOAT16, FLOAT16, FLOAT32):
        n, rest = divmod(buffers["mantissa"].nbytes, dtype.itemsize - 1)
        is_whole = not rest and n >= MIN_ELEMENTS and not n % ELEMENT_MULTIPLE
        is_allowed = limit is None or n * dtype.itemsize <= limit
        if is_whole and is_allowed and next((each for each in typed if each is not UINT8), dtype) == dtype:
            dtypes.append(dtype)
    if not dtypes:
        raise ParameterError("mantissa, fixed and var must have the tensor's dtype, or be uint8")
    return dtypes


def _decoded_size(mantissa: TensorView, dtype: DType) -> int:
    return mantissa.nbytes // (dtype.itemsize - 1) * dtype.itemsize


class _Attempt:
    """Queues the decoding of `size` bytes. It writes nothing unless the header has this width."""

    def __init__(
        self,
        gpu: Gpu,
        sources: tuple[tuple[int, int], ...],
        dtypes: list[DType],
        width: int,
        size: int,
        words: int,
    ) -> None:
        n, (mantissa, fixed, var) = size // width, sources
        count, step = segment_count(n, width), segment_values(n, width)
        codes = sum(1 << dtype.code for dtype in dtypes if dtype.itemsize == width)
        report, places = gpu.scratch(DIRECTORY + 8 * count), gpu.scratch(count * PLACE_SIZE)
        gpu.launch("locate_segments", 1, *mantissa, *fixed, *var, codes, count, step, report, places)
        buffers, statuses = (mantissa[0], fixed[0], var[0]), report + DIRECTORY + 4 * count
        gpu.launch("hans_decode", -(-count // WARPS), *buffers, places, n, width, step, words, statuses)
        self.evidence, self._count = gpu.fetch(report, DIRECTORY + 8 * count), count

    def check(self, header: Header) -> None:
        directory, statuses = self.evidence[DIRECTORY:].view(np.uint32).reshape(2, self._count)
        listed = directory.tobytes()
        header.locate(lambda _, size: listed[:size], lambda _, size: listed[len(listed) - size :])
        first = int((statuses != 0).argmax())
        raise_for_segment(int(statuses[first]), first, self._count, "mantissa, fixed or var")


def _probe_slowly(gpu: Gpu, view: TensorView, size: int) -> bytes:
    return b"".join(gpu.read(view, position, 1) for position in probe_positions(size))
