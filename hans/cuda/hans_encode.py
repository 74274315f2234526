"""HansEncode on a GPU. The kernels count, code and move bytes; the CPU's own code plans and places them."""

import struct
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from hans.codec.hans_encode import (
    check_outputs,
    check_pdf,
    check_tensor,
    export_plan,
    mantissa_size,
    pdf_from_counts,
    segment_values,
)
from hans.core.dtypes import INT32
from hans.core.results import check_disjoint, note_write
from hans.core.view import TensorView
from hans.cuda.gpu import Gpu
from hans.cuda.kernel_facts import ALIGNMENT, THREADS, WARPS
from hans.cuda.outputs import Outputs
from hans.cuda.placing import Pieces, place

PLAN = struct.Struct("<1024sII2048s2048s")
SLOT_SLACK = 5120  # what one tile can overshoot by, and a stream's start, states and sizes
COUNTING_BLOCKS = 1024
PIECES_PER_THREAD = 16  # at least, so that clearing a block's counters pays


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
        with gpu.scope(), outputs.writing("mantissa", mantissa_size(source), ALIGNMENT) as (mantissa, _):
            words = gpu.readable(source, source.nbytes, ALIGNMENT)
            pdf_bytes = _count(gpu, source, words) if statistic else gpu.read(counts, 0, counts.nbytes)
            for view in pdfs.values():
                gpu.write(view, pdf_bytes)
            n, width = source.size, source.dtype.itemsize
            bodies, escapes = code_segments(
                gpu, words, n, width, segment_values(n, width), pdf_bytes, mantissa
            )
            place(gpu, source, bodies, escapes, mantissa, reshuff, outputs)
        return [pdf, *outputs.finish()]


def _count(gpu: Gpu, source: TensorView, words: int) -> bytes:
    pieces, counts = source.nbytes // ALIGNMENT, gpu.upload(np.zeros(256, np.uint64))
    blocks = min(-(-pieces // (THREADS * PIECES_PER_THREAD)), COUNTING_BLOCKS)
    gpu.launch("count_top_bytes", blocks, words, pieces, source.dtype.itemsize, counts)
    return pdf_from_counts(gpu.download(counts, 256, np.uint64).tolist())


def code_segments(
    gpu: Gpu, words: int, n: int, width: int, step: int, pdf: bytes, mantissa: int
) -> tuple[Pieces, Pieces]:
    """Codes segments of `step` elements into scratch memory. Each is its body, and then its escapes."""
    count, slot_size = -(-n // step), step + SLOT_SLACK
    spans, start, last_start = export_plan(pdf, step, n - (count - 1) * step, width)
    plan = gpu.upload(PLAN.pack(spans, len(start), len(last_start), start, last_start))
    slots, results = gpu.scratch(count * slot_size), gpu.scratch(8 * count)
    gpu.launch(
        f"hans_encode_{width}", -(-count // WARPS), words, n, step, plan, mantissa, slots, slot_size, results
    )
    bodies, escapes = gpu.download(results, 2 * count, np.uint32).astype(np.int64).reshape(count, 2).T
    starts = slots + slot_size * np.arange(count)
    return Pieces(starts + slot_size - bodies, bodies), Pieces(starts, escapes)
