"""HansEncode on a GPU. The kernels count, code and move bytes; the CPU's own code plans and places them."""

import struct
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from hans.codec._operator_header import MAX_HEADER, header_size, make_header
from hans.codec._pdf import export_plan, pdf_from_counts
from hans.codec._slots import layout_flags, place_all, segment_count, segment_values
from hans.codec.offload import Destination
from hans.codec.operator_calls import check_outputs, check_pdf, check_tensor, fitted_capacity, mantissa_size
from hans.core.dtypes import INT32
from hans.core.pending_file import is_path
from hans.core.results import check_disjoint, note_write
from hans.core.view import TensorView
from hans.cuda.driver import THREADS
from hans.cuda.gpu import Array, Gpu
from hans.cuda.probing import probe
from hans.cuda.structures import ALIGNMENT, PLACE, WARPS

PLAN = struct.Struct("<1024sII2048s2048s")
SLOT_SLACK = 5120  # what one tile can overshoot by, and a stream's start, states and sizes
COUNTING_BLOCKS = 1024
PIECES_PER_THREAD = 16  # at least, so that clearing a block's counters pays

OUTPUTS = ("mantissa", "fixed", "var")


@dataclass(frozen=True)
class Allocator:
    """In place of a buffer: `make` is given the number of elements, once that is known."""

    make: Callable[[int], Any]


def encode_on_gpu(
    gpu: Gpu, x: Any, pdf: Any, pdf_copy: Any, statistic: bool, reshuff: bool, targets: Sequence[Any]
) -> tuple[Any, Any, Any, Any]:
    """Each of the three targets is a buffer, a path, an Allocator, or None for device memory that fits."""
    source = check_tensor(gpu.view(x, "x"), "x")
    pdf = gpu.empty((1, 256), INT32) if pdf is None else pdf
    counts = check_pdf(gpu.writable_view(pdf, "pdf") if statistic else gpu.view(pdf, "pdf"))
    pdfs = {"pdf": counts} if statistic else {}
    if pdf_copy is not None:
        pdfs["the pdf in out"] = check_pdf(gpu.writable_view(pdf_copy, "the pdf in out"))
    given = {
        name: gpu.writable_view(target, name)
        for name, target in zip(OUTPUTS, targets, strict=True)
        if not (target is None or is_path(target) or isinstance(target, Allocator))
    }
    check_outputs(given, source)
    check_disjoint({**given, **pdfs}, {"x": source} if statistic else {"x": source, "pdf": counts})
    note_write(*given.values(), *pdfs.values())

    words = gpu.readable(source, source.nbytes, ALIGNMENT)
    pdf_bytes = _count(gpu, source, words) if statistic else gpu.read(counts, 0, counts.nbytes)
    for view in pdfs.values():
        gpu.write(view, pdf_bytes)
    with ExitStack() as cleanup:
        outputs = _Outputs(gpu, source, dict(zip(OUTPUTS, targets, strict=True)), cleanup)
        with gpu.scope(), ExitStack() as staged:
            mantissa = staged.enter_context(outputs.writing("mantissa", mantissa_size(source), ALIGNMENT))
            coded = _code(gpu, source, words, pdf_bytes, mantissa)
            flags = layout_flags(reshuff, "fixed" not in given)
            capacity = given["fixed"].nbytes if "fixed" in given else fitted_capacity(source.size)
            _place(gpu, source, coded, flags, capacity, mantissa, outputs, staged)
        return (pdf, *outputs.finish())  # type: ignore[return-value]


class _Outputs:
    """Makes each output when its size is known, so device memory is never cut down afterwards."""

    def __init__(self, gpu: Gpu, source: TensorView, targets: dict[str, Any], cleanup: ExitStack) -> None:
        self._gpu, self._source, self._targets, self._cleanup = gpu, source, targets, cleanup
        self._files: dict[str, tuple[Destination, int]] = {}

    def writing(self, name: str, size: int, alignment: int = 1) -> Any:
        target, dtype = self._targets[name], self._source.dtype
        if target is None:
            target = self._gpu.empty((size // dtype.itemsize,), dtype)
        elif isinstance(target, Allocator):
            target = target.make(size // dtype.itemsize)
        elif is_path(target):
            self._files[name] = Destination(target, size, self._cleanup), size
            target = self._files[name][0].buffer
        self._targets[name] = target
        view = self._gpu.view(target, name)
        return self._gpu.writing(view, min(size, view.nbytes), alignment)

    def room(self, name: str, size: int) -> int:
        """As much of `size` as the output holds."""
        return min(size, self._gpu.view(self._targets[name], name).nbytes)

    def finish(self) -> list[Any]:
        for name, (file, size) in self._files.items():
            self._targets[name] = file.finish(size, self._source.dtype, self._source.framework)
        return list(self._targets.values())


@dataclass(frozen=True)
class _Coded:
    """Each segment is two pieces of scratch memory: its body, and its escapes."""

    addresses: tuple[Array, Array]
    sizes: tuple[Array, Array]


def _count(gpu: Gpu, source: TensorView, words: int) -> bytes:
    pieces, counts = source.nbytes // ALIGNMENT, gpu.upload(np.zeros(256, np.uint64))
    blocks = min(-(-pieces // (THREADS * PIECES_PER_THREAD)), COUNTING_BLOCKS)
    gpu.launch("count_top_bytes", blocks, words, pieces, source.dtype.itemsize, counts)
    return pdf_from_counts(gpu.download(counts, 256, np.uint64).tolist())


def _code(gpu: Gpu, source: TensorView, words: int, pdf: bytes, mantissa: int) -> _Coded:
    n, width = source.size, source.dtype.itemsize
    step, count = segment_values(n, width), segment_count(n, width)
    spans, start, last_start = export_plan(pdf, step, n - (count - 1) * step, width)
    plan = gpu.upload(PLAN.pack(spans, len(start), len(last_start), start, last_start))
    slot_size = step + SLOT_SLACK
    slots, results = gpu.scratch(count * slot_size), gpu.scratch(8 * count)
    gpu.launch(
        f"hans_encode_{width}", -(-count // WARPS), words, n, step, plan, mantissa, slots, slot_size, results
    )
    bodies, escapes = gpu.download(results, 2 * count, np.uint32).astype(np.int64).reshape(count, 2).T
    starts = slots + slot_size * np.arange(count)
    return _Coded((starts + slot_size - bodies, starts), (bodies, escapes))


def _place(
    gpu: Gpu,
    source: TensorView,
    coded: _Coded,
    flags: int,
    capacity: int,
    mantissa: int,
    outputs: _Outputs,
    staged: ExitStack,
) -> None:
    width, start = source.dtype.itemsize, header_size(source)
    directory = (coded.sizes[0] + coded.sizes[1]).astype("<u4").tobytes()
    placed, fixed_used, var_used = place_all(source.size, width, flags, start, capacity, directory)
    places = np.frombuffer(placed, PLACE)
    fixed_end = max(fixed_used + -fixed_used % width, MAX_HEADER) if flags else capacity
    var_end = var_used + -var_used % width
    fixed = staged.enter_context(outputs.writing("fixed", fixed_end))
    var = staged.enter_context(outputs.writing("var", var_end))

    bodies = np.append(gpu.upload(directory), coded.addresses[0]), np.append(len(directory), coded.sizes[0])
    escapes = np.append(0, coded.addresses[1]), np.append(0, coded.sizes[1])
    runs = [*_runs(places, fixed, var, 0, *bodies), *_runs(places, fixed, var, bodies[1], *escapes)]
    gpu.copy_runs(*np.concatenate(runs, 1))

    filled = places[places["fixed_size"] > 0]
    gap_starts = np.append(fixed + filled["fixed_start"] + filled["fixed_size"], var + var_used)
    ends = fixed + outputs.room("fixed", fixed_end), var + outputs.room("var", var_end)
    gap_ends = np.append(fixed + filled["fixed_start"][1:], ends)
    gpu.copy_runs(gap_starts, np.zeros_like(gap_starts), gap_ends - gap_starts)

    probes = probe(gpu, mantissa, mantissa_size(source)), probe(gpu, var, var_used)
    gpu.upload(make_header(source, flags, capacity, fixed_used, var_used, *probes, directory), fixed)


def _runs(places: Array, fixed: int, var: int, offsets: Any, addresses: Array, sizes: Array) -> list[Array]:
    """The copies that put a piece of each segment, from `offsets` on, in its place."""
    room = places["fixed_size"] - offsets
    fits = np.clip(room, 0, sizes)
    return [
        np.stack([fixed + places["fixed_start"] + offsets, addresses, fits]),
        np.stack([var + places["var_start"] + np.maximum(-room, 0), addresses + fits, sizes - fits]),
    ]
