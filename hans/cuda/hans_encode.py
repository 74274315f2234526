"""HansEncode on a GPU. Kernels count, plan, code and place, so the host waits once, for the sizes."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from hans.codec.hans_encode import (
    MAX_HEADER,
    check_outputs,
    check_pdf,
    check_tensor,
    fitted_capacity,
    layout_flags,
    make_header,
    mantissa_size,
    segment_values,
    whole_elements,
)
from hans.core.dtypes import INT32
from hans.core.results import check_disjoint, note_write
from hans.core.view import TensorView
from hans.cuda.gpu import Gpu
from hans.cuda.kernel_facts import ALIGNMENT, THREADS, WARPS
from hans.cuda.outputs import Outputs

PDF_SIZE, PLAN_SIZE, RUN_SIZE, MAX_CORES = 1024, 5128, 24, 64  # as in kernels/
SLOT_SLACK = 5120  # what one tile can overshoot by, and a stream's start, states and sizes
COUNTING_BLOCKS = 1024
PIECES_PER_THREAD = 16  # at least, so that clearing a block's counters pays
RUN_PART = 16 << 10  # bytes of a run for one block


class Coded(NamedTuple):
    """Segments in scratch memory. Each is the end of its slot, and then the start: `sizes` has both sizes."""

    sizes: int
    segments: int
    slots: int
    slot_size: int


def encode_on_gpu(
    gpu: Gpu, x: Any, pdf: Any, pdf_copy: Any, statistic: bool, reshuff: bool, targets: Sequence[Any]
) -> list[Any]:
    """Returns pdf, mantissa, fixed and var. `targets` are for the last three, as Outputs takes them."""
    source = check_tensor(gpu.view(x, "x"), "x")
    pdf = gpu.empty((1, 256), INT32) if pdf is None else pdf
    counts = check_pdf(gpu.writable_view(pdf, "pdf") if statistic else gpu.view(pdf, "pdf"))
    inputs, pdfs = ({"x": source}, {"pdf": counts}) if statistic else ({"x": source, "pdf": counts}, {})
    if pdf_copy is not None:
        pdfs["the pdf in out"] = check_pdf(gpu.writable_view(pdf_copy, "the pdf in out"))
    with ExitStack() as cleanup:
        outputs = Outputs(gpu, source, targets, cleanup)
        check_outputs(outputs.given, source)
        check_disjoint({**outputs.given, **pdfs}, inputs)
        note_write(*outputs.given.values(), *pdfs.values())

        n, width = source.size, source.dtype.itemsize
        words = gpu.readable(source, source.nbytes, ALIGNMENT)
        mantissa = outputs.open("mantissa", mantissa_size(source), ALIGNMENT, is_filled=True)
        table = gpu.scratch(PDF_SIZE) if statistic else gpu.readable(counts, PDF_SIZE, 4)
        counted = _count(gpu, source, words) if statistic else 0
        coded = code_segments(gpu, words, n, width, segment_values(n, width), counted, table, mantissa)
        for view in pdfs.values():
            with gpu.writing(view, PDF_SIZE) as address:
                gpu.copy(address, table, PDF_SIZE)
        sizes = _place(gpu, source, coded, mantissa, reshuff, outputs)
        return [pdf, *outputs.finish([mantissa_size(source), *sizes])]


def _count(gpu: Gpu, source: TensorView, words: int) -> int:
    pieces, counts = source.nbytes // ALIGNMENT, gpu.upload(np.zeros(256, np.uint64))
    blocks = min(-(-pieces // (THREADS * PIECES_PER_THREAD)), COUNTING_BLOCKS)
    gpu.launch("count_top_bytes", blocks, words, pieces, source.dtype.itemsize, counts)
    return counts


def code_segments(
    gpu: Gpu, words: int, n: int, width: int, step: int, counts: int, pdf: int, mantissa: int
) -> Coded:
    """Codes segments of `step` elements. The pdf is first made from `counts`, unless that is 0."""
    count, slot_size, plan = -(-n // step), step + SLOT_SLACK, gpu.scratch(PLAN_SIZE)
    gpu.launch("plan_operator", 1, counts, pdf, step, n - (count - 1) * step, width, plan)
    slots, sizes = gpu.scratch(count * slot_size), gpu.scratch(8 * count)
    gpu.launch(
        f"hans_encode_{width}", -(-count // WARPS), words, n, step, plan, mantissa, slots, slot_size, sizes
    )
    return Coded(sizes, count, slots, slot_size)


def _place(
    gpu: Gpu, source: TensorView, coded: Coded, mantissa: int, reshuff: bool, outputs: Outputs
) -> tuple[int, int]:
    """Moves the segments to `fixed` and `var`, and waits. Returns the bytes that were written of each."""
    width, given, room = source.dtype.itemsize, outputs.given, fitted_capacity(source.size)
    flags = layout_flags(reshuff, "fixed" not in given)
    capacity = given["fixed"].nbytes if "fixed" in given else room
    var_size = given["var"].nbytes if "var" in given else max(room - capacity, 0)
    var_size = min(var_size, whole_elements(room, width))
    fixed, var = outputs.open("fixed", capacity), outputs.open("var", var_size)
    header = make_header(source, flags, capacity, 0, 0, b"", b"", b"")

    count = coded.segments
    copy_count, zero_count = 4 * count + 2, min(count, MAX_CORES) + 2
    copies, zeros = gpu.scratch(copy_count * RUN_SIZE), gpu.scratch(zero_count * RUN_SIZE)
    directory, used = gpu.scratch(4 * count), gpu.scratch(16)
    buffers = fixed, capacity, var, var_size
    gpu.launch(
        "place_segments", 1, *coded, width, flags, len(header), *buffers, directory, copies, zeros, used
    )
    _copy_runs(gpu, copies, copy_count, coded.slot_size // 2)
    _copy_runs(gpu, zeros, zero_count, 0 if flags else capacity // zero_count)
    probed = mantissa, mantissa_size(source), var
    gpu.launch("seal_header", 1, gpu.upload(header), len(header), used, directory, count, *probed, fixed)

    found = gpu.fetch(used, 2, np.uint64)
    gpu.wait()
    fixed_used, var_used = (whole_elements(size, width) for size in found.tolist())
    return max(fixed_used, MAX_HEADER) if flags else capacity, var_used


def _copy_runs(gpu: Gpu, runs: int, count: int, usual_size: int) -> None:
    parts = usual_size // RUN_PART + 1
    gpu.launch("copy_runs", count * parts, runs, parts)
